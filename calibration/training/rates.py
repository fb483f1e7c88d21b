"""Rates and counts for categories with many values, and which of them a model gets.

A rate that included a row's own label would tell the forest that label (Prokhorenkova et al. 2018).
So the rows are dealt into groups, an id's rows together, and each gets the rates of the others.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from calibration import limits
from calibration.calibrators import logistic
from calibration.features import Feature
from calibration.features.infer import commonest
from calibration.logits import row_losses
from calibration.parts.lookups.rates import Rates, RateTable, keys_of, slots_of
from calibration.training import growing
from calibration.training.design import Design
from calibration.training.growers.base import ForestCandidates

_GROUPS = 10
# A rate is pulled towards the prior by this many rows, or by as many as hold this many rare events.
_PRIOR_ROWS, _PRIOR_EVENTS = 2.0, 0.25
_MANY = 50  # values, above which the forest sees a category's rates and not the category
_MOST_PAIRED = 12  # features
_MOST_PAIRS = 24
_MOST_PAIR_CELLS = 8_000_000  # pairs x rows
_TELLING = 2.5  # standard errors
_LEAST_GAIN = 0.002
# These have an entry for each feature, and would not cover the rates.
_BY_FEATURE = ("interaction_constraints", "feature_contri", "feature_weights", "max_bin_by_feature")
_log = logging.getLogger("leafcal")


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
        self._keys, self._size = distinct[kept], len(kept) + 1
        self.number = renumbered[number]  # of each row's key; one past the last where it has none
        self._group = (design.draw % np.uint64(_GROUPS)).astype(np.int8)

    def table(self) -> RateTable:
        inputs = self._inputs(
            self._weight(), lambda term: np.bincount(self.number, term, self._size)
        )
        return RateTable(self.places, self._keys, np.array([*inputs])[:, :-1])

    def out_of_fold(self, held: np.ndarray | None = None) -> np.ndarray:
        """Inputs x rows. No `held` row's label reaches them, and those rows get full rates."""
        weight = self._weight() if held is None else self._weight() * ~held
        group = self._group if held is None else np.where(held, _GROUPS, self._group)
        cell = group.astype(np.int64) * self._size + self.number

        def of_other_groups(term: np.ndarray) -> np.ndarray:
            sums = np.bincount(cell, term, (_GROUPS + 1) * self._size).reshape(-1, self._size)
            return sums.sum(axis=0) - sums

        return np.array([one.take(cell) for one in self._inputs(weight, of_other_groups)])

    def _inputs(
        self, weight: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Each rate, and the count. A `total`'s last axis ends with the rows that have no key."""
        rows, has_key = total(weight), np.arange(self._size) < len(self._keys)
        for label in self._design.label:
            yield np.where(has_key, _lead(rows, total(weight * label)), 0).astype(np.float32)
        yield np.where(has_key, rows, 0).astype(np.float32)

    def _weight(self) -> np.ndarray:
        """As the forest weighs the rows. The calibrator corrects for a thinned sample."""
        weight = self._design.rows.weight
        return np.ones(len(self.number)) if weight is None else weight


def _lead(rows: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """How far each key's rate lies from the prior."""
    prior = (positives.sum(axis=-1, keepdims=True) + 0.5) / (rows.sum(axis=-1, keepdims=True) + 1)
    pull = np.maximum(_PRIOR_ROWS, _PRIOR_EVENTS / np.minimum(prior, 1 - prior))
    return (positives - rows * prior) / (rows + pull)


def can_take_rates(candidates: ForestCandidates) -> bool:
    settings = candidates.estimators[0].get_params()
    return all(settings.get(name) is None for name in _BY_FEATURE)


def prepared(features: Sequence[Feature]) -> list[Feature]:
    """Where only rates read a category, an unseen value need not pass for a missing one."""
    return [replace(one, keeps_unseen=len(one.categories) > _MANY) for one in features]


def with_rates(
    design: Design, candidates: ForestCandidates, folds: list[np.ndarray]
) -> tuple[Design, Rates | None]:
    """`design` has `prepared` features."""
    rated = [place for place, feature in enumerate(design.features) if feature.keeps_unseen]
    if not rated:
        return design, None
    _log.info("Trying rates for the categories with many values")
    design = _with_columns_set_aside(design)
    singles = [Counts(design, [place]) for place in rated]
    base_rate = np.average(design.label, -1, design.weight, keepdims=True) + 0 * design.weight
    chosen = _telling(singles, design, base_rate)
    if folds:
        chosen += _helpful_pairs(design, chosen, candidates, folds)
    if not chosen:
        return design, None
    return _with_inputs(design, chosen, folds), Rates(tuple(counts.table() for counts in chosen))


def _with_columns_set_aside(design: Design) -> Design:
    aside = {one: design.encoded(one).copy() for one in design.features if one.keeps_unseen}
    design.rows.matrix[:, [feature.keeps_unseen for feature in design.features]] = 0
    return replace(design, set_aside=aside)


def _with_inputs(design: Design, tables: Sequence[Counts], folds: list[np.ndarray]) -> Design:
    if not tables:
        return design
    whole, *by_fold = (
        np.vstack([one.out_of_fold(held) for one in tables]) for held in (None, *folds)
    )
    return design.with_rate_inputs(whole, by_fold)


def _helpful_pairs(
    design: Design, singles: list[Counts], candidates: ForestCandidates, folds: list[np.ndarray]
) -> list[Counts]:
    """The pairs that foretell a trial forest's errors, if a second forest then does better."""
    sizes = {
        place: len(one.categories)
        for place, one in enumerate(design.features)
        if len(one.categories) > 1
    }
    paired = sorted(sorted(sizes, key=lambda place: -sizes[place])[:_MOST_PAIRED])
    rated = {place for place in paired if design.features[place].keeps_unseen}
    places = [pair for pair in combinations(paired, 2) if rated.intersection(pair)]
    if not places:
        return []

    def trial(tables: list[Counts]) -> tuple[np.ndarray, float]:
        logits = growing.held_out_logits(candidates, _with_inputs(design, tables, folds), folds)
        probability = logistic.rescaled(logits, design.label, design.weight)
        return probability, float(design.weight @ row_losses(probability, design.label))

    probability, loss = trial(singles)
    most = int(np.clip(_MOST_PAIR_CELLS // design.label.size, 4, _MOST_PAIRS))
    pairs = _telling((Counts(design, pair) for pair in places), design, probability)[:most]
    return pairs if pairs and trial(singles + pairs)[1] < loss * (1 - _LEAST_GAIN) else []


def _telling(tables: Iterable[Counts], design: Design, probability: np.ndarray) -> list[Counts]:
    """Those whose rate or count goes with what these probabilities miss, the clearest first."""
    residual = design.weight * (design.label - probability)
    variance = design.weight**2 * probability * (1 - probability)

    def strength(counts: Counts) -> float:
        inputs = counts.out_of_fold().astype(np.float64)
        found, spreads = [], []
        for values in (inputs[:-1], np.log1p(inputs[-1:]) + 0 * variance):
            values = values - np.average(values, 1, variance, keepdims=True)
            found.append((values * residual).sum(axis=1))
            spreads.append((values**2 * variance).sum(axis=1) + 1e-12)
        of_count = np.abs(found[1] / np.sqrt(spreads[1])).max() - np.sqrt(np.log(len(variance)))
        return max(found[0].sum() / np.sqrt(spreads[0].sum()), of_count)

    strengths = [(found, counts) for counts in tables if (found := strength(counts)) > _TELLING]
    return [counts for _, counts in sorted(strengths, key=lambda pair: -pair[0])]
