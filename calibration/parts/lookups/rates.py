"""Rates and counts for categories with many values, and for pairs of categories.

Each table gives the forest a rate, or one for each of several classes, and a count. These inputs
are numbered on from the model's features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from calibration.features.feature import UNSEEN

MISSING_SLOT, PAIR_STRIDE = 0, 2**24  # a category's slot is its code plus 1
NO_KEY = -1


@dataclass(frozen=True, eq=False)
class RateTable:
    """For each key: how far its rate of positives lies from the prior, and how many rows it had.

    Both are 0 for a key that the table lacks. `places` are those of its one or two features.
    """

    places: tuple[int, ...]
    keys: np.ndarray
    inputs: np.ndarray  # inputs x keys, of float32

    def __getstate__(self) -> dict[str, object]:
        return {"places": self.places, "keys": self.keys, "inputs": self.inputs}

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.hstack([self.inputs, np.zeros((len(self.inputs), 1))])

    def look_up(self, slots: Sequence[np.ndarray]) -> np.ndarray:
        """Inputs x rows, from the slots of its features."""
        return self._padded.take(self._index.get_indexer(keys_of(slots)), axis=1)


def slots_of(codes: np.ndarray) -> np.ndarray:
    """A missing value has a rate of its own, and an unseen one has none."""
    slots = np.where(np.isnan(codes), MISSING_SLOT, codes + 1).astype(np.int64)
    slots[codes == UNSEEN] = NO_KEY
    return slots


def keys_of(slots: Sequence[np.ndarray]) -> np.ndarray:
    """Negative where a slot is `NO_KEY`."""
    return slots[0] if len(slots) == 1 else (slots[0] * PAIR_STRIDE) | slots[1]
