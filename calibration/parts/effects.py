"""Each feature's effect on a row's probability, in log odds.

Where the probability's logit is linear in the sums of the leaves, these are its exact Shapley
values. A stage that bends it scales all of a row's effects by one factor, so that they still add
up, and keep their signs and their order.

A class's log odds against the rest depend on every class's sums. There, each sum's Shapley values
are weighed by the mean gradient along the straight line from the expected sums to the row's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from calibration import calibrators
from calibration.calibrators import Calibrator
from calibration.calibrators.base import Prediction
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.correction import Correction, shifted_classes
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.logits import by_class, logit, over_classes, sigmoid, softmax_gradient
from calibration.parts import lacking
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer, Values, features_behind

NEAREST = 1e-9  # to 0 or 1, that a probability is taken to lie
_QUADRATURE = np.polynomial.legendre.leggauss(6)
_STEP = 1e-4  # over which a stage's slope is measured
_LINEAR = 1e-9  # a stage that strays no further from its slope counts as a straight line


class Effects(NamedTuple):
    """`by_feature` is used features x rows. With `base_logit` it adds up to each row's logit."""

    by_feature: np.ndarray
    base_logit: float | np.ndarray


def require_covers(scorer: Scorer) -> None:
    if scorer.forest_head.leaf_cover is None:
        raise lacking("the covers that reasons need")


def effects(scorer: Scorer, values: Values, n_rows: int, positive: int | None = None) -> Effects:
    """A row's effects do not depend on the other rows, to the last bit.

    Of several classes, they are those on the `positive` one, or else on the row's likeliest.
    """
    if scorer.classes:
        return _on_a_class(scorer, values, n_rows, positive)
    of_rows = scorer.predictions(values, n_rows)
    expected = calibrators.through(scorer.stages, _expected(scorer.forest_head))
    changes = [
        _logit(now.score) - _logit(base.score) for now, base in zip(of_rows, expected, strict=True)
    ]
    found = _of_first_stage(scorer, values, of_rows[0], expected[0], changes[1])
    for number, stage in enumerate(scorer.stages[1:], 1):
        if isinstance(stage, Correction):
            slopes = stage.slopes_of(of_rows[number])
            of_slope = (slopes - stage.slope) * _logit(expected[number].score)  # for unseen values
            found = found * slopes
            found[_place_of(stage, scorer)] += stage.shifts_of(of_rows[number]) - stage.mean
            found[_place_of(stage, scorer)] += of_slope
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
    forest, shapley_values = head.forest, partial(_shapley_values, scorer, values, len(wanted))

    def of_score(change: np.ndarray) -> np.ndarray:
        """The effects that pass through the forest's score, and add up to this change."""
        slope = _slope(
            lambda at: stage.apply(replace(expected, score=forest.score(at))),
            head.expected_sums[0],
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


def _shapley_values(
    scorer: Scorer, values: Values, n_rows: int, of_leaves: np.ndarray, output: int = 0
) -> np.ndarray:
    """Used features x rows. Features share the effect of an input that is derived from them."""
    inputs, places = scorer.for_head(values), {one: n for n, one in enumerate(scorer.used)}
    by_input = scorer.forest_head.shapley_values(of_leaves, output, [*inputs.values()], n_rows)
    by_feature = np.zeros((len(places), n_rows))
    for owners, of_input in zip(map(features_behind, inputs), by_input, strict=True):
        for owner in owners:
            by_feature[places[owner]] += of_input / len(owners)
    return by_feature


def _place_of(correction: Correction, scorer: Scorer) -> int:
    return [feature.name for feature in scorer.used].index(correction.feature.name)


def _expected(head: ForestHead) -> Prediction:
    values, weights = head.expected_sums
    return Prediction(head.forest.score(values), weights)


def _on_a_class(scorer: Scorer, values: Values, n_rows: int, positive: int | None) -> Effects:
    head = scorer.forest_head
    sums = head.sums(scorer.for_head(values), n_rows)
    first = Prediction(head.forest.score(sums[0]), sums[1], inputs=values)
    probability = calibrators.through(scorer.stages, first)[-1].score
    chosen = probability.argmax(axis=0) if positive is None else np.full(n_rows, positive)

    means = [by_class(correction.mean) for correction in scorer.corrections]
    starts = [*head.expected_sums, *means]
    ends = [*sums, *(correction.shifts_of(first) for correction in scorer.corrections)]
    is_chosen, gradients = np.arange(len(probability))[:, None] == chosen, np.zeros(np.shape(ends))
    for point, weight in zip(*_QUADRATURE, strict=True):
        between = [a + (b - a) * (point + 1) / 2 for a, b in zip(starts, ends, strict=True)]
        gradients += weight / 2 * _gradients(scorer, between, is_chosen, first)

    found = np.zeros((len(scorer.used), n_rows))
    weights = [] if head.leaf_weight is None else [head.leaf_weight]
    for of_leaves, by_output in zip([head.forest.leaf_value, *weights], gradients, strict=False):
        for output, gradient in enumerate(by_output):
            found += gradient * _shapley_values(scorer, values, n_rows, of_leaves, output)
    for n, correction in enumerate(scorer.corrections, 2):
        found[_place_of(correction, scorer)] += over_classes(gradients[n] * (ends[n] - starts[n]))

    base = _logit(calibrators.through(scorer.stages, _expected(head))[-1].score[chosen, 0])
    error = _logit(probability[chosen, np.arange(n_rows)]) - base - reduce(np.add, found, 0 * base)
    size = reduce(np.add, np.abs(found), 0 * base)
    return Effects(found + np.abs(found) * error / np.where(size > 0, size, 1.0), base)


def _gradients(
    scorer: Scorer, at: Sequence[np.ndarray], is_chosen: np.ndarray, rows: Prediction
) -> np.ndarray:
    """Of the chosen classes' log odds, in the sums of values and of weights and in the shifts."""
    forest, (values, weights, *shifts) = scorer.forest_head.forest, at
    scores = [forest.score(values)]
    for stage in scorer.stages:
        if isinstance(stage, Correction):
            scores.append(shifted_classes(scores[-1], shifts.pop(0), stage.slopes_of(rows)))
        else:
            scores.append(stage.apply(Prediction(scores[-1], weights)))

    gradient = np.where(is_chosen, 1 / scores[-1], -1 / over_classes(scores[-1] * ~is_chosen))
    of_shifts: list[np.ndarray] = []
    for stage in reversed(scorer.stages):
        of_logits = softmax_gradient(scores.pop(), gradient)
        if isinstance(stage, ClassScaling):
            gradient, of_weights = stage.gradients(Prediction(scores[-1], weights), of_logits)
        elif isinstance(stage, Correction):
            gradient = stage.slopes_of(rows) * of_logits / scores[-1]
            of_shifts.insert(0, of_logits)
    if forest.link == "softmax":
        gradient = softmax_gradient(scores[0], gradient)
    elif forest.link == "sigmoid":
        gradient = gradient * scores[0] * (1 - scores[0])
    return np.array([gradient, of_weights, *of_shifts])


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
