"""The interface that each library's module fills in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from calibration.errors import counted
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.training.growers.base import (
    ForestCandidates,
    Rows,
)


class Categories(NamedTuple):
    """The values behind the codes, by the feature's place, and what was assumed to find them."""

    values: Mapping[int, Sequence[object]]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Converted:
    """A fitted model in the neutral form, and the library's own answers to check it by.

    `score` takes a matrix, or a frame of the user's own columns under the stored names.
    `categories` takes the features' columns, and gives the values behind those that are coded.
    `name_form` is what the library does to a column's name before it stores it. `monotone` has
    each feature's constraint, and is None where the model may have lost them.
    """

    kind: str
    forest: Forest
    score: Callable[[Any], np.ndarray]
    leaves: Callable[[np.ndarray], np.ndarray] | None  # None where the library does not tell them
    n_features: int
    names: Sequence[str] | None
    categories: Callable[[Mapping[str, pa.Array]], Categories]
    name_form: Callable[[str], str] = str
    tolerance: float = 1e-9
    takes_missing: bool = True
    monotone: Sequence[int] | None = ()
    notes: Sequence[str] = ()


class Library(Protocol):
    def candidates(
        self, kind: str, params: Mapping[str, Any], seed: int, n_rows: int
    ) -> ForestCandidates:
        """leafcal's defaults for a sample of this size, under the user's settings."""

    def as_given(self, estimator: Any, seed: int) -> ForestCandidates:
        """A user's estimator, as it is."""

    def fit(
        self, estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
    ) -> int | None:
        """Fit in place. Given rows to stop on and a patience, give the best number of rounds."""

    def convert(self, model: Any) -> Converted:
        """Read a fitted estimator or booster."""


MARGIN_NOTE = (
    "This forest gives a margin and not a probability, as with a loss of your own: its score is "
    "taken to be the sigmoid of the margin."
)


def left_out_notes(n_left_out: int, n_kept: int) -> list[str]:
    if not n_left_out:
        return []
    return [
        f"The forest records an early stop, so its first {counted(n_kept, 'tree')} are used and "
        f"the {n_left_out:,} after them are left out. To use all, clear its best_iteration."
    ]
