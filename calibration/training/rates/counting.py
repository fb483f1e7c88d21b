"""One table of rates, and its inputs for the sample's own rows.

A rate that included a row's own label would tell the forest that label (Prokhorenkova et al. 2018).
So the rows are dealt into groups, an id's rows together, and each gets the rates of the others.
"""

from collections.abc import Sequence

import numpy as np

from calibration import limits
from calibration.features.infer import commonest
from calibration.model.rates import INPUTS_A_TABLE, RateTable, keys_of, slots_of
from calibration.training.design import Design

_GROUPS = 10
# A rate is pulled towards the prior by this many rows, or by as many as hold this many rare events.
_PRIOR_ROWS, _PRIOR_EVENTS = 2.0, 0.25


class Counts:
    """The keys of one feature or of a pair, in the sample."""

    def __init__(self, design: Design, places: Sequence[int]) -> None:
        self.places, self._design = tuple(places), design
        keys = keys_of([slots_of(design.encoded(design.features[place])) for place in places])
        distinct, number, rows = np.unique(keys, return_inverse=True, return_counts=True)
        kept = commonest(rows, limits.RATED_PAIRS if len(places) > 1 else len(rows))
        kept = kept[distinct[kept] >= 0]
        renumbered = np.full(len(distinct), len(kept), dtype=np.int32)
        renumbered[kept] = np.arange(len(kept))
        self._keys = distinct[kept]
        self.number = renumbered[number]  # of each row's key; one past the last where it has none
        self._group = (design.draw % np.uint64(_GROUPS)).astype(np.int8)

    def table(self) -> RateTable:
        weight, label = self._weight(), self._design.label
        sums = (
            np.bincount(self.number, term, len(self._keys) + 1) for term in (weight, weight * label)
        )
        return RateTable(self.places, self._keys, _inputs(*sums)[:, :-1])

    def out_of_fold(self, held: np.ndarray | None = None) -> np.ndarray:
        """Inputs x rows. No `held` row's label reaches them, and those rows get full rates."""
        weight = self._weight() if held is None else self._weight() * ~held
        group = self._group if held is None else np.where(held, _GROUPS, self._group)
        size = len(self._keys) + 1
        cell = group.astype(np.int64) * size + self.number
        by_group = [
            np.bincount(cell, term, (_GROUPS + 1) * size).reshape(-1, size)
            for term in (weight, weight * self._design.label)
        ]
        others = [sums.sum(axis=0) - sums for sums in by_group]
        return _inputs(*others).reshape(INPUTS_A_TABLE, -1).take(cell, axis=1)

    def _weight(self) -> np.ndarray:
        """As the forest weighs the rows. The calibrator corrects for a thinned sample."""
        weight = self._design.rows.weight
        return np.ones(len(self.number)) if weight is None else weight


def _inputs(rows: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """From sums whose last axis is the keys, ending with the rows that have none."""
    prior = (positives.sum(axis=-1, keepdims=True) + 0.5) / (rows.sum(axis=-1, keepdims=True) + 1)
    pull = np.maximum(_PRIOR_ROWS, _PRIOR_EVENTS / np.minimum(prior, 1 - prior))
    inputs = np.array([(positives - rows * prior) / (rows + pull), rows], dtype=np.float32)
    inputs[..., -1] = 0
    return inputs
