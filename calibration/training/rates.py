"""Rates and counts for categories with many values, and which of them a model gets.

A rate that included a row's own label would tell the forest that label (Prokhorenkova et al. 2018).
So the rows are dealt into groups, an id's rows together, and each gets the rates of the others.
Where the folds are stretches of time, those are the groups, and the gap beside each is left out.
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
from calibration.parts.lookups import Lookup
from calibration.parts.lookups.rates import Rates, RateTable, keys_of, slots_of
from calibration.training import growing
from calibration.training.design import Design
from calibration.training.growers.base import ForestCandidates
from calibration.training.stretches import LEAST_TRAINED, Stretches

_GROUPS = 10
# A rate is pulled towards the prior by this many rows, or by as many as hold this many rare events.
_PRIOR_ROWS, _PRIOR_EVENTS = 2.0, 0.25
_MANY = 50  # values, above which the forest sees a category's rates and not the category
_MOST_PAIRED = 12  # features
_MOST_PAIRS = 24
_MOST_PAIR_CELLS = 8_000_000  # pairs x rows
_SIGNIFICANT = 2.5  # standard errors
_LEAST_GAIN = 0.002
# These have an entry for each feature, and would not cover the rates.
_BY_FEATURE = ("interaction_constraints", "feature_contri", "feature_weights", "max_bin_by_feature")
_log = logging.getLogger("leafcal")


class KeyCounts:
    """Computes the target encoding of one category, or a pair, from the sample's rows."""

    def __init__(self, design: Design, places: Sequence[int]) -> None:
        self.places, self._design = tuple(places), design
        keys = keys_of([slots_of(design.encoded(design.features[index])) for index in places])
        distinct, number, rows = np.unique(keys, return_inverse=True, return_counts=True)
        kept = commonest(rows, limits.RATED_PAIRS if len(places) > 1 else len(rows))
        kept = kept[distinct[kept] >= 0]
        renumbered = np.full(len(distinct), len(kept), dtype=np.int32)
        renumbered[kept] = np.arange(len(kept))
        self._keys, self._size = distinct[kept], len(kept) + 1
        self.number = renumbered[number]  # of each row's key; one past the last where it has none
        self._group = (design.draw % np.uint64(_GROUPS)).astype(np.int8)

    def table(self) -> RateTable:
        """Give the table that the model keeps, from all rows."""
        inputs = self._inputs(
            self._weight(), lambda term: np.bincount(self.number, term, self._size)
        )
        return RateTable(self.places, self._keys, np.array([*inputs])[:, :-1])

    def out_of_fold(self, held: np.ndarray | None = None) -> np.ndarray:
        """Give (K + 1) x rows of rates and counts, each row's from the other groups' rows.

        The labels of the rows that `held` marks are not used at all.
        """
        stretches = self._design.stretches
        if stretches is None:
            return self._from_other_units(held)
        is_used = np.ones(len(self.number), bool) if held is None else ~held
        return self._from_other_stretches(stretches, is_used)

    def _from_other_stretches(self, stretches: Stretches, is_used: np.ndarray) -> np.ndarray:
        """Give each used row the rates of the used rows apart from its stretch, and others all."""
        inputs = self._from_rows(is_used, is_used)[:, self.number]
        for in_stretch, apart in zip(stretches.held, stretches.apart, strict=True):
            rows, source = in_stretch & is_used, apart & is_used
            if not rows.any():
                continue
            if source.sum() < LEAST_TRAINED * is_used.sum():
                # A fold of one stretch would learn nothing of rates. Its test is still a fair one.
                inputs[:, rows] = self._from_other_units(~is_used)[:, rows]
            else:
                inputs[:, rows] = self._from_rows(source, is_used)[:, self.number[rows]]
        return inputs

    def _from_rows(self, source: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """Give inputs x keys from the `source` rows, with counts on the scale of the `whole`."""
        weight = self._weight()
        by_key = self._inputs(
            weight * source, lambda term: np.bincount(self.number, term, self._size)
        )
        inputs = np.array([*by_key])
        inputs[-1] *= weight[whole].sum() / weight[source].sum()
        return inputs

    def _from_other_units(self, held: np.ndarray | None) -> np.ndarray:
        """Give each row the rates of the other groups of units, without any `held` rows."""
        weight, group = self._weight(), self._group
        if held is not None:  # these rows form a group of no weight, and so get the full rates
            weight = weight * ~held
            group = np.where(held, _GROUPS, group)
        cell = group.astype(np.int64) * self._size + self.number

        def of_other_groups(term: np.ndarray) -> np.ndarray:
            sums = np.bincount(cell, term, (_GROUPS + 1) * self._size).reshape(-1, self._size)
            return sums.sum(axis=0) - sums

        return np.array([by_cell.take(cell) for by_cell in self._inputs(weight, of_other_groups)])

    def _inputs(
        self, weight: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Give each output's rate minus the prior, and then the count of rows, by key.

        `total` adds up a number for each row by key. Its last entry is for the rows with no key.
        """
        rows, has_key = total(weight), np.arange(self._size) < len(self._keys)
        for label in self._design.label:
            yield np.where(has_key, _rate_minus_prior(rows, total(weight * label)), 0).astype(
                np.float32
            )
        yield np.where(has_key, rows, 0).astype(np.float32)

    def _weight(self) -> np.ndarray:
        """Weigh the rows as the forest does. The calibrator corrects for a thinned sample."""
        weight = self._design.rows.weight
        return np.ones(len(self.number)) if weight is None else weight


def _rate_minus_prior(rows: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Give each key's smoothed rate of positives, minus the overall rate."""
    prior = (positives.sum(axis=-1, keepdims=True) + 0.5) / (rows.sum(axis=-1, keepdims=True) + 1)
    pull = np.maximum(_PRIOR_ROWS, _PRIOR_EVENTS / np.minimum(prior, 1 - prior))
    return (positives - rows * prior) / (rows + pull)


def can_take_rates(candidates: ForestCandidates) -> bool:
    """Whether the forest's settings leave room for more inputs than the features."""
    settings = candidates.estimators[0].get_params()
    return all(settings.get(name) is None for name in _BY_FEATURE)


def mark_rated(features: Sequence[Feature]) -> list[Feature]:
    """Set `keeps_unseen` on the categories with many values, which marks them to get rates."""
    return [replace(feature, keeps_unseen=len(feature.categories) > _MANY) for feature in features]


def with_rates(design: Design, candidates: ForestCandidates) -> tuple[Design, Rates | None]:
    """Replace the categories that `mark_rated` marked with those of their rates that help.

    Give the new design, and the tables for the model. The old matrix is changed in place.
    """
    rated = [index for index, feature in enumerate(design.features) if feature.keeps_unseen]
    if not rated:
        return design, None
    _log.info("Trying rates for the categories with many values")
    set_aside = {design.features[index]: design.rows.matrix[:, index].copy() for index in rated}
    design.rows.matrix[:, rated] = 0
    design = replace(design, set_aside=set_aside)
    base_rate = np.average(design.label, -1, design.weight, keepdims=True)
    chosen = _significant_tables([KeyCounts(design, [index]) for index in rated], design, base_rate)
    if design.folds:
        chosen += _helpful_pairs(design, chosen, candidates)
    if not chosen:
        return design, None
    return _with_inputs(design, chosen), Rates(tuple(counts.table() for counts in chosen))


def _with_inputs(design: Design, tables: Sequence[KeyCounts]) -> Design:
    """Give the design with these tables' inputs: for the whole sample, and for each fold."""
    if not tables:
        return design

    def inputs(held: np.ndarray | None) -> np.ndarray:
        return np.vstack([counts.out_of_fold(held) for counts in tables])

    by_fold = [inputs(~design.apart_from(number)) for number in range(len(design.folds))]
    return design.with_rate_inputs(inputs(None), by_fold)


def as_known(design: Design, lookup: Lookup | None, known: np.ndarray) -> Design:
    """Give the design with the rates that the labels of the marked rows alone would give it."""
    if not design.fold_inputs:
        return design
    assert isinstance(lookup, Rates)
    tables = [KeyCounts(design, table.places) for table in lookup.tables]
    return design.with_rate_inputs(np.vstack([counts.out_of_fold(~known) for counts in tables]))


def _helpful_pairs(
    design: Design, singles: list[KeyCounts], candidates: ForestCandidates
) -> list[KeyCounts]:
    """Give the pairs of categories whose rates lower the out-of-fold loss. This grows forests."""
    sizes = np.array([len(feature.categories) for feature in design.features])
    largest = np.argsort(-sizes, kind="stable")[:_MOST_PAIRED]
    paired = sorted(largest[sizes[largest] > 1].tolist())
    rated = {index for index in paired if design.features[index].keeps_unseen}
    tried = [pair for pair in combinations(paired, 2) if rated.intersection(pair)]
    if not tried:
        return []

    def trial(tables: list[KeyCounts]) -> np.ndarray:
        logits = growing.held_out_logits(candidates, _with_inputs(design, tables))
        return logistic.rescaled(logits, design.label, design.weight)

    probability = trial(singles)
    most = int(np.clip(_MOST_PAIR_CELLS // design.label.size, 4, _MOST_PAIRS))
    pairs = _significant_tables((KeyCounts(design, pair) for pair in tried), design, probability)[
        :most
    ]
    loss_to_beat = design.losses(probability).sum() * (1 - _LEAST_GAIN)
    if pairs and design.losses(trial(singles + pairs)).sum() < loss_to_beat:
        return pairs
    return []


def _significant_tables(
    tables: Iterable[KeyCounts], design: Design, probability: np.ndarray
) -> list[KeyCounts]:
    """Keep the tables whose rate or count correlates with the residuals, the strongest first."""
    residual = design.weight * (design.label - probability)
    variance = design.weight**2 * probability * (1 - probability)

    def score_test(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each output's score statistic for these values, and its variance under the null."""
        values = np.broadcast_to(values, variance.shape)
        centred = values - np.average(values, 1, variance, keepdims=True)
        return (centred * residual).sum(axis=1), (centred**2 * variance).sum(axis=1) + 1e-12

    strengths = {}  # in standard errors
    for counts in tables:
        inputs = counts.out_of_fold().astype(np.float64)
        lead, noise = score_test(inputs[:-1])
        by_rate = lead.sum() / np.sqrt(noise.sum())
        lead, noise = score_test(np.log1p(inputs[-1]))
        by_count = np.abs(lead / np.sqrt(noise)).max() - np.sqrt(np.log(len(variance)))
        if max(by_rate, by_count) > _SIGNIFICANT:
            strengths[counts] = max(by_rate, by_count)
    return sorted(strengths, key=lambda counts: -strengths[counts])
