"""Each feature's effect on a row's probability, in log odds.

Where the probability's logit is linear in the sums of the leaves, these are its exact Shapley
values. A stage that bends it scales all of a row's effects by one factor, so that they still add
up, and keep their signs and their order.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from calibration import calibrators
from calibration.calibrators import Calibrator
from calibration.calibrators.base import Prediction
from calibration.calibrators.correction import Correction
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.logits import logit, sigmoid
from calibration.model.heads import ForestHead
from calibration.model.parts import lacking
from calibration.model.scorer import Scorer, Values, features_behind

NEAREST = 1e-9  # to 0 or 1, that a probability is taken to lie
_STEP = 1e-4  # over which a stage's slope is measured
_LINEAR = 1e-9  # a stage that strays no further from its slope counts as a straight line


class Effects(NamedTuple):
    """`by_feature` is used features x rows. With `base_logit` it adds up to each row's logit."""

    by_feature: np.ndarray
    base_logit: float


def require_covers(scorer: Scorer) -> None:
    if scorer.forest_head.leaf_cover is None:
        raise lacking("the covers that reasons need")


def effects(scorer: Scorer, values: Values, n_rows: int) -> Effects:
    """A row's effects do not depend on the other rows, to the last bit."""
    of_rows = scorer.predictions(values, n_rows)
    expected = calibrators.through(scorer.stages, _expected(scorer.forest_head))
    changes = [
        _logit(now.score) - _logit(base.score) for now, base in zip(of_rows, expected, strict=True)
    ]
    found = _of_first_stage(scorer, values, of_rows[0], expected[0], changes[1])
    for number, stage in enumerate(scorer.stages[1:], 1):
        if isinstance(stage, Correction):
            place = [feature.name for feature in scorer.used].index(stage.feature.name)
            found[place] += stage.shifts_of(of_rows[number]) - stage.mean
            slope = 1.0
        else:
            slope = _slope(partial(_after, stage), _logit(expected[number].score))
        found = _scaled(found, changes[number + 1], slope)
    return Effects(found, _logit(expected[-1].score).item())


def _of_first_stage(
    scorer: Scorer, values: Values, rows: Prediction, expected: Prediction, wanted: np.ndarray
) -> np.ndarray:
    """`wanted` is what each row's effects must add up to."""
    stage, head = scorer.stages[0], scorer.forest_head
    forest, inputs = head.forest, scorer.for_head(values)
    places = {feature: place for place, feature in enumerate(scorer.used)}

    def shapley_values(of_leaves: np.ndarray) -> np.ndarray:
        by_input = head.shapley.effects(of_leaves, [*inputs.values()], len(wanted))
        by_feature = np.zeros((len(places), len(wanted)))
        for owners, of_input in zip(map(features_behind, inputs), by_input, strict=True):
            for owner in owners:
                by_feature[places[owner]] += of_input / len(owners)
        return by_feature

    def of_score(change: np.ndarray) -> np.ndarray:
        """The effects that pass through the forest's score, and add up to this change."""
        slope = _slope(
            lambda at: stage.apply(replace(expected, score=forest.score(at))),
            _expected_sum(head, forest.leaf_value),
        )
        return _scaled(shapley_values(forest.leaf_value), change, slope)

    weight = cast(np.ndarray, head.leaf_weight)
    if isinstance(stage, LeafRegression):
        found = shapley_values(stage.slope * weight)
    elif isinstance(stage, Blend) and forest.link == "sigmoid" and stage.padding < 1e-12:
        found = shapley_values(stage.score_slope * forest.leaf_value + stage.leaf_slope * weight)
    elif isinstance(stage, Blend):
        change = logit(rows.score, stage.padding) - logit(expected.score, stage.padding)
        found = of_score(stage.score_slope * change) + shapley_values(stage.leaf_slope * weight)
    else:
        return of_score(wanted)
    return _scaled(found, wanted, 1.0)  # which changes only rows nearer to 0 or 1 than NEAREST


def _expected(head: ForestHead) -> Prediction:
    """One row that holds the reference population's mean sums."""
    weight = head.leaf_weight
    leaf_logit = np.zeros(1) if weight is None else _expected_sum(head, weight)
    return Prediction(head.forest.score(_expected_sum(head, head.forest.leaf_value)), leaf_logit)


def _expected_sum(head: ForestHead, of_leaves: np.ndarray) -> np.ndarray:
    # A dot product's last bit would depend on the number of threads.
    return (cast(np.ndarray, head.leaf_cover) * of_leaves).sum(keepdims=True)


def _after(stage: Calibrator, logits: np.ndarray) -> np.ndarray:
    return stage.apply(Prediction(sigmoid(logits), np.zeros(len(logits))))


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
