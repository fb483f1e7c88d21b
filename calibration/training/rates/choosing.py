"""Which rates a model gets. The folds decide, as pairs help on some tables and not on others."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from calibration.calibrators import logistic
from calibration.features import Feature
from calibration.logits import sigmoid
from calibration.model.rates import INPUTS_A_TABLE, RateTable
from calibration.training import growing
from calibration.training.design import Design
from calibration.training.libraries.base import ForestCandidates
from calibration.training.rates.counting import Counts

_MANY = 50  # values, above which the forest sees a category's rates and not the category
_MOST_PAIRED = 12  # features
_MOST_PAIRS = 24
_MOST_PAIR_CELLS = 8_000_000  # pairs x rows
_TELLING = 2.5  # standard errors
_LEAST_GAIN = 0.002
# These have an entry for each feature, and would not cover the rates.
_BY_FEATURE = ("interaction_constraints", "feature_contri", "feature_weights", "max_bin_by_feature")
_log = logging.getLogger("leafcal")


def can_take_rates(candidates: ForestCandidates) -> bool:
    settings = candidates.estimators[0].get_params()
    return all(settings.get(name) is None for name in _BY_FEATURE)


def prepared(features: Sequence[Feature]) -> list[Feature]:
    """Where only rates read a category, an unseen value need not pass for a missing one."""
    return [replace(one, keeps_unseen=len(one.categories) > _MANY) for one in features]


def with_rates(
    design: Design, candidates: ForestCandidates, folds: list[np.ndarray]
) -> tuple[Design, tuple[RateTable, ...]]:
    """`design` has `prepared` features."""
    sizes = [len(feature.categories) for feature in design.features]
    if max(sizes) <= _MANY:
        return design, ()
    _log.info("Trying rates for the categories with many values")
    design = _with_columns_set_aside(design)
    singles = [Counts(design, [place]) for place, size in enumerate(sizes) if size > _MANY]
    base_rate = np.full(len(design.label), np.average(design.label, weights=design.weight))
    chosen = _telling(singles, design, base_rate)
    if folds:
        chosen += _helpful_pairs(design, chosen, candidates, folds)
    return _with_inputs(design, chosen, folds), tuple(counts.table() for counts in chosen)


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
    places = [pair for pair in combinations(paired, 2) if max(map(sizes.__getitem__, pair)) > _MANY]
    if not places:
        return []

    def trial(tables: list[Counts]) -> tuple[np.ndarray, float]:
        logits = growing.held_out_logits(candidates, _with_inputs(design, tables, folds), folds)
        (slope,), intercept = logistic.fit([logits], design.label, design.weight)
        return sigmoid(slope * logits + intercept), logistic.rescaled_loss(
            logits, design.label, design.weight
        )

    probability, loss = trial(singles)
    most = int(np.clip(_MOST_PAIR_CELLS // len(design.label), 4, _MOST_PAIRS))
    pairs = _telling((Counts(design, pair) for pair in places), design, probability)[:most]
    return pairs if pairs and trial(singles + pairs)[1] < loss * (1 - _LEAST_GAIN) else []


def _telling(tables: Iterable[Counts], design: Design, probability: np.ndarray) -> list[Counts]:
    """Those whose rate or count goes with what these probabilities miss, the clearest first."""
    residual = design.weight * (design.label - probability)
    variance = design.weight**2 * probability * (1 - probability)

    def strength(counts: Counts) -> float:
        rate, count = counts.out_of_fold().astype(np.float64)
        found = np.zeros(INPUTS_A_TABLE)
        for place, values in enumerate((rate, np.log1p(count))):
            values = values - np.average(values, weights=variance)
            found[place] = values @ residual / np.sqrt(values**2 @ variance + 1e-12)
        return max(found[0], abs(found[1]))

    strengths = [(found, counts) for counts in tables if (found := strength(counts)) > _TELLING]
    return [counts for _, counts in sorted(strengths, key=lambda pair: -pair[0])]
