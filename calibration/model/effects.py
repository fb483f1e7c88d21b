"""Each feature's effect on a row's probability, in log odds.

Where the probability's logit is linear in the sums of the leaves, these are its exact Shapley
values. A stage that bends it scales all of a row's effects by one factor, so that they still add
up, and keep their signs and their order.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from calibration.calibrators import Calibrator
from calibration.calibrators.base import Outputs
from calibration.calibrators.correction import Correction, shifted
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.errors import InputError, shown
from calibration.logits import logit, sigmoid
from calibration.model.parts import lacking
from calibration.model.scorer import ScoreColumn, Scorer

NEAREST = 1e-9  # to 0 or 1, that a probability is taken to lie
_STEP = 1e-4  # over which a stage's slope is measured
_LINEAR = 1e-9  # a stage that strays no further from its slope counts as a straight line


class Effects(NamedTuple):
    """`by_feature` is used features x rows. With `base_logit` it adds up to each row's logit."""

    by_feature: np.ndarray
    base_logit: float


def require_covers(scorer: Scorer) -> None:
    if isinstance(scorer.source, ScoreColumn):
        raise InputError(
            f"This model calibrates the column {shown(scorer.features[0].name)}: it has no forest, "
            "and so no reasons.\nCalibrate the forest that made those scores instead."
        )
    if scorer.leaf_cover is None:
        raise lacking("the covers that reasons need")


def effects(scorer: Scorer, values: Sequence[np.ndarray], n_rows: int) -> Effects:
    """A row's effects do not depend on the other rows, to the last bit."""
    first, *later = scorer.stages
    outputs, expected = scorer.outputs(values, n_rows), _expected_outputs(scorer)
    now, base = (cast(Calibrator, first).apply(rows) for rows in (outputs, expected))
    found = _of_first_stage(scorer, values, outputs, expected, _logit(now) - _logit(base))
    for stage in later:
        if isinstance(stage, Correction):
            shifts = stage.shifts_of(values[scorer.readers.index(stage.feature)])
            found[scorer.used_place(stage.feature.name)] += shifts - stage.mean
            now, base, slope = shifted(now, shifts), shifted(base, np.array([stage.mean])), 1.0
        else:
            slope = _slope(partial(_after, stage), _logit(base))
            now, base = stage.apply(_only(now)), stage.apply(_only(base))
        found = _scaled(found, _logit(now) - _logit(base), slope)
    return Effects(found, _logit(base).item())


def _of_first_stage(
    scorer: Scorer,
    values: Sequence[np.ndarray],
    outputs: Outputs,
    expected: Outputs,
    wanted: np.ndarray,
) -> np.ndarray:
    """`wanted` is what each row's effects must add up to."""
    stage, forest = cast(Calibrator, scorer.stages[0]), scorer.forest
    expected_sum = _expected_sum(scorer, forest.leaf_value)

    def shapley_values(of_leaves: np.ndarray) -> np.ndarray:
        by_input = scorer.shapley.effects(of_leaves, scorer.forest_columns(values), len(wanted))
        by_feature = np.zeros((len(scorer.used), len(wanted)))
        for owners, of_input in zip(scorer.owners, by_input, strict=True):
            for owner in owners:
                by_feature[owner] += of_input / len(owners)
        return by_feature

    def of_score(change: np.ndarray) -> np.ndarray:
        """The effects that pass through the forest's score, and add up to this change."""
        slope = _slope(
            lambda at: stage.apply(replace(expected, score=forest.score(at))), expected_sum
        )
        return _scaled(shapley_values(forest.leaf_value), change, slope)

    weight = cast(np.ndarray, scorer.leaf_weight)
    if isinstance(stage, LeafRegression):
        found = shapley_values(stage.slope * weight)
    elif isinstance(stage, Blend) and forest.link == "sigmoid" and stage.padding < 1e-12:
        found = shapley_values(stage.score_slope * forest.leaf_value + stage.leaf_slope * weight)
    elif isinstance(stage, Blend):
        change = logit(outputs.score, stage.padding) - logit(expected.score, stage.padding)
        found = of_score(stage.score_slope * change) + shapley_values(stage.leaf_slope * weight)
    else:
        return of_score(wanted)
    return _scaled(found, wanted, 1.0)  # which changes only rows nearer to 0 or 1 than NEAREST


def _expected_outputs(scorer: Scorer) -> Outputs:
    """One row that holds the reference population's mean sums."""
    forest, weight = scorer.forest, scorer.leaf_weight
    leaf_logit = np.zeros(1) if weight is None else _expected_sum(scorer, weight)
    return Outputs(forest.score(_expected_sum(scorer, forest.leaf_value)), leaf_logit)


def _expected_sum(scorer: Scorer, of_leaves: np.ndarray) -> np.ndarray:
    # A dot product's last bit would depend on the number of threads.
    return (cast(np.ndarray, scorer.leaf_cover) * of_leaves).sum(keepdims=True)


def _only(score: np.ndarray) -> Outputs:
    return Outputs(score, np.zeros(len(score)))


def _after(stage: Calibrator, logits: np.ndarray) -> np.ndarray:
    return stage.apply(_only(sigmoid(logits)))


def _logit(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, NEAREST, 1 - NEAREST), 0.0)


def _slope(probability_at: Callable[[np.ndarray], np.ndarray], centre: np.ndarray) -> float:
    low, high = _logit(probability_at(centre + np.array([-_STEP, _STEP])))
    return (high - low) / (2 * _STEP)


def _scaled(found: np.ndarray, wanted: np.ndarray, slope: float) -> np.ndarray:
    """Make each row add up to `wanted`. The slope also serves a row whose effects cancel out."""
    total = reduce(np.add, found, np.zeros(len(wanted)))  # `sum` orders one row's terms otherwise
    is_bent = (np.abs(slope * total - wanted) > _LINEAR) & (total != 0)
    return found * np.divide(wanted, total, out=np.full(len(total), slope), where=is_bent)
