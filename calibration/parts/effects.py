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
from typing import NamedTuple

import numpy as np

from calibration.calibrators import Calibrator, apply_stages
from calibration.calibrators.base import Prediction, Values
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.correction import Correction
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.calibrators.refresh import Refresh
from calibration.logits import by_class, logit, sigmoid, softmax_gradient, sum_in_order
from calibration.parts.scorer import Scorer

NEAREST = 1e-9  # to 0 or 1, that a probability is taken to lie
_QUADRATURE = np.polynomial.legendre.leggauss(6)
_STEP = 1e-4  # over which a stage's slope is measured
_LINEAR = 1e-9  # a stage that strays no further from its slope counts as a straight line


class Effects(NamedTuple):
    """Used features x rows of effects. With `base_logit` they add up to each row's logit."""

    by_feature: np.ndarray
    base_logit: float | np.ndarray


def effects(scorer: Scorer, values: Values, n_rows: int, positive: int | None = None) -> Effects:
    """Compute each feature's effect on some rows, bit-identically in any batch.

    Of several classes, they are the effects on the `positive` one, or else on the row's likeliest.
    """
    explainer = _Explainer(scorer, values, n_rows)
    if scorer.classes:
        return explainer.by_gradients(positive)
    return explainer.by_scaling()


class _Explainer:
    """Some rows, and a made-up row that stands for the population, before and after each stage."""

    def __init__(self, scorer: Scorer, values: Values, n_rows: int) -> None:
        self._scorer, self._head, self._n_rows = scorer, scorer.forest_head, n_rows
        self._inputs = scorer.head_inputs(values)
        self._sums = self._head.sums(self._inputs, n_rows)
        self._rows = self._from_head(self._sums, values)
        self._population = self._from_head(self._head.expected_sums, None)
        # The head's scores, and then the probabilities after each stage.
        self._by_step = apply_stages(scorer.stages, self._rows)
        self._expected = apply_stages(scorer.stages, self._population)
        self._position = {feature.name: index for index, feature in enumerate(scorer.used)}

    def _from_head(self, sums: Sequence[np.ndarray], values: Values | None) -> Prediction:
        """Turn the sums of leaf values and of leaf weights into what the first stage reads."""
        return replace(self._head.from_sums(sums), values=values)

    def _shapley_values(self, by_leaf: np.ndarray, output: int = 0) -> np.ndarray:
        """Give used features x rows. Features share the effect of an input that comes from them."""
        by_input = self._head.shapley_values(by_leaf, output, self._inputs, self._n_rows)
        by_feature = np.zeros((len(self._position), self._n_rows))
        for number, effect in zip(self._head.reads, by_input, strict=True):
            sources = self._scorer.sources[number]
            for index in sources:
                name = self._scorer.features[index].name
                by_feature[self._position[name]] += effect / len(sources)
        return by_feature

    def by_scaling(self) -> Effects:
        """Explain two classes: scale the Shapley values through each stage in turn."""
        by_feature = self._after_first_stage()
        for step, stage in enumerate(self._scorer.stages[1:], 1):
            base = _logit(self._expected[step])
            if isinstance(stage, Correction):
                slopes = stage.row_slopes(self._rows)
                by_feature = by_feature * slopes
                segment_effect = by_feature[self._position[stage.feature.name]]
                segment_effect += stage.row_shifts(self._rows)[0] - stage.mean
                segment_effect += (slopes - stage.slope) * base[0]  # not 0 for unseen values
                slope = 1.0
            elif isinstance(stage, Refresh) and stage.reads_leaves:
                by_feature, slope = self._after_refresh(stage, step, by_feature), 1.0
            else:
                slope = _slope(partial(_apply_to_logits, stage), base)
            by_feature = _scaled(by_feature, self._change(step + 1), slope)
        return Effects(by_feature, _logit(self._expected[-1]).item())

    def _change(self, step: int) -> np.ndarray:
        """Give each row's logit minus the population's, as `(n,)`, after `step` stages."""
        return (_logit(self._by_step[step]) - _logit(self._expected[step]))[0]

    def _after_first_stage(self) -> np.ndarray:
        """Give used features x rows of effects on the logit after the first stage.

        They are exact Shapley values where that logit is linear in the leaves.
        """
        stage, forest, weight = self._scorer.stages[0], self._head.forest, self._head.leaf_weight
        if weight is None or not isinstance(stage, LeafRegression | Blend):
            return self._through_score(self._change(1))
        if isinstance(stage, LeafRegression):
            by_feature = self._shapley_values(stage.slope * weight)
        elif forest.link == "sigmoid" and stage.padding < 1e-12:
            by_leaf = stage.score_slope * forest.leaf_value + stage.leaf_slope * weight
            by_feature = self._shapley_values(by_leaf)
        else:
            base = logit(self._expected[0], stage.padding)
            (change,) = logit(self._by_step[0], stage.padding) - base
            by_feature = self._through_score(stage.score_slope * change)
            by_feature += self._shapley_values(stage.leaf_slope * weight)
        # This changes only the rows that are nearer to 0 or 1 than NEAREST.
        return _scaled(by_feature, self._change(1), 1.0)

    def _after_refresh(self, stage: Refresh, step: int, before: np.ndarray) -> np.ndarray:
        """Scale the effects `before` a refresh by its slope, and add those of its own leaves."""
        assert self._head.refresh_weight is not None
        base = logit(self._expected[step], stage.padding)
        (change,) = logit(self._by_step[step], stage.padding) - base
        scaled = _scaled(before, stage.slope * change, stage.slope)
        return np.asarray(scaled + self._shapley_values(self._head.refresh_weight))

    def _through_score(self, change: np.ndarray) -> np.ndarray:
        """Give the effects that pass through the forest's score, scaled to add up to `change`."""
        forest, stage = self._head.forest, self._scorer.stages[0]

        def probability_at(sums: np.ndarray) -> np.ndarray:
            return stage.apply(replace(self._population, score=forest.score(sums)))

        slope = _slope(probability_at, self._head.expected_sums[0])
        return _scaled(self._shapley_values(forest.leaf_value), change, slope)

    def by_gradients(self, positive: int | None) -> Effects:
        """Explain one of several classes, by gradients integrated from the population's row."""
        corrections, probability = self._scorer.corrections, self._by_step[-1]
        chosen = probability.argmax(axis=0)
        if positive is not None:
            chosen[:] = positive
        is_chosen = np.arange(len(probability))[:, None] == chosen

        # A point on the line is the sums of the leaves' numbers, and each correction's shifts.
        starts = [*self._head.expected_sums, *(by_class(stage.mean) for stage in corrections)]
        ends = [*self._sums, *(stage.row_shifts(self._rows) for stage in corrections)]
        gradients = np.zeros(np.shape(ends))
        for node, weight in zip(*_QUADRATURE, strict=True):
            point = [a + (b - a) * (node + 1) / 2 for a, b in zip(starts, ends, strict=True)]
            gradients += weight / 2 * self._gradients(point, is_chosen)

        by_feature = np.zeros((len(self._position), self._n_rows))
        for by_leaf, by_output in zip(self._head.leaf_numbers, gradients, strict=False):
            for output, gradient in enumerate(by_output):
                by_feature += gradient * self._shapley_values(by_leaf, output)
        for index, stage in enumerate(corrections, len(self._sums)):
            effect = sum_in_order(gradients[index] * (ends[index] - starts[index]))
            by_feature[self._position[stage.feature.name]] += effect

        # Share out the quadrature's error, so that the effects add up.
        base = _logit(self._expected[-1][chosen, 0])
        error = _logit(probability[chosen, np.arange(self._n_rows)]) - base - _total(by_feature)
        size = _total(np.abs(by_feature))
        return Effects(by_feature + np.abs(by_feature) * error / np.where(size > 0, size, 1), base)

    def _gradients(self, point: Sequence[np.ndarray], is_chosen: np.ndarray) -> np.ndarray:
        """Give the gradient of the chosen class's log odds at one point of the integration path.

        `point` and the result have a classes x rows array each for the sums of the head's
        `leaf_numbers`, and then for every correction's shifts.
        """
        forest, stages, rows = self._head.forest, self._scorer.stages, self._rows
        sums, shifts = point[: len(self._sums)], list(point[len(self._sums) :])
        from_head = self._head.from_sums(sums)
        scores = [from_head.score]
        for stage in stages:
            if isinstance(stage, Correction):
                scores.append(stage.shifted(scores[-1], shifts.pop(0), stage.row_slopes(rows)))
            else:
                scores.append(stage.apply(replace(from_head, score=scores[-1])))

        gradient = np.where(is_chosen, 1 / scores[-1], -1 / sum_in_order(scores[-1] * ~is_chosen))
        in_weights: list[np.ndarray] = []
        in_shifts: list[np.ndarray] = []
        for stage in reversed(stages):
            in_logits = softmax_gradient(scores.pop(), gradient)
            if isinstance(stage, ClassScaling):
                gradient, in_logits = stage.gradients(
                    replace(from_head, score=scores[-1]), in_logits
                )
            elif isinstance(stage, Refresh):
                gradient = stage.slope * in_logits / (scores[-1] + stage.padding)
            elif isinstance(stage, Correction):
                gradient = stage.row_slopes(rows) * in_logits / scores[-1]
                in_shifts.insert(0, in_logits)
            if stage.reads_leaves:
                in_weights.insert(0, in_logits)
        if forest.link == "softmax":
            gradient = softmax_gradient(scores[0], gradient)
        elif forest.link == "sigmoid":
            gradient = gradient * scores[0] * (1 - scores[0])
        return np.array([gradient, *in_weights, *in_shifts])


def _apply_to_logits(stage: Calibrator, logits: np.ndarray) -> np.ndarray:
    """Run a calibrator on the scores that have these logits."""
    return stage.apply(Prediction(sigmoid(logits), np.zeros_like(logits)))


def _logit(probability: np.ndarray) -> np.ndarray:
    """Give log odds, with the probability clipped to `NEAREST` from 0 and 1."""
    return logit(np.clip(probability, NEAREST, 1 - NEAREST), 0.0)


def _slope(probability_at: Callable[[np.ndarray], np.ndarray], centre: np.ndarray) -> float:
    """Measure how fast a probability's logit rises with its argument, at a `(1, 1)` centre."""
    low, high = _logit(probability_at(centre + np.array([-_STEP, _STEP])))[0]
    return (high - low) / (2 * _STEP)


def _total(by_feature: np.ndarray) -> np.ndarray:
    """Add up each row's effects in a fixed order. A model may use no feature at all."""
    return reduce(np.add, by_feature, np.zeros(by_feature.shape[1]))


def _scaled(by_feature: np.ndarray, wanted: np.ndarray, slope: float) -> np.ndarray:
    """Scale features x rows of effects, so that each row's add up to its entry of `wanted`.

    A row is multiplied by `slope` where that gives the right total, or where its effects cancel.
    """
    total = _total(by_feature)
    is_bent = (np.abs(slope * total - wanted) > _LINEAR) & (total != 0)
    return by_feature * np.divide(wanted, total, out=np.full(len(total), slope), where=is_bent)
