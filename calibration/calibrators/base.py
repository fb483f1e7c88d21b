"""What a calibrator reads, what it is fitted on, and what training must know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np

from calibration.features import Feature
from calibration.logits import PerOutput, all_classes

# Some rows as numbers, by feature. Training adds the inputs that it has looked up, by their number.
Values: TypeAlias = Mapping[Feature | int, np.ndarray]


class UnfitError(Exception):
    """These rows cannot support this method. The message says why."""


@dataclass(frozen=True)
class Prediction:
    """The input of one stage, which is a calibrator or a correction. The arrays are `(K, n)`.

    `score` is what the stage calibrates: the head's score, or the output of the stage before.
    `leaf_logit` is the sum of the leaves' fitted weights, and `refresh_logit` that of a refresh's.
    Each means something only to a stage that reads it. `values` has the rows' features, and is
    None for the one made-up row that stands for the population.
    """

    score: np.ndarray
    leaf_logit: np.ndarray
    refresh_logit: np.ndarray | float = field(default=0.0, kw_only=True)
    values: Values | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class HeldOutRows(Prediction):
    """Predictions for rows that the forest has not seen, weighted back to the population.

    `label` is `(K, n)` booleans. `sampling_offset` must be added to the logits of a forest that
    was trained on downsampled classes (He et al. 2014).
    """

    label: np.ndarray
    weight: np.ndarray
    sampling_offset: PerOutput = 0.0

    def take(self, rows: np.ndarray) -> Self:
        """Select rows, by a mask or by their indices."""
        return replace(
            self,
            score=self.score[:, rows],
            leaf_logit=self.leaf_logit[:, rows],
            label=self.label[:, rows],
            weight=self.weight[rows],
        )

    def padding(self) -> float:
        """Give the padding for `logit`: half-way from 0 or 1 to the nearest other score.

        A forest of votes often scores exactly 0 or 1, and as logits of 35 those rows would dominate
        any fit. Where no score is 0 or 1, the padding is negligible.
        """
        scores = all_classes(self.score)
        if scores.all():
            return 1e-15
        nearest = scores[scores > 0].min(initial=1.0)
        return float(np.clip(nearest / 2, 1e-15, 0.005))


class Method:
    """A calibrator for two classes: a frozen dataclass with a `kind`, `fit` and `apply`.

    `fit(rows)` is a class method, and may raise `UnfitError`. `apply(prediction)` gives `(1, n)`
    probabilities. It is also traced for ONNX, so it may use only what exporting/tracing.py knows.
    """

    least_rows: ClassVar[int]  # of the rarer class
    simpler: ClassVar[str] = "platt"  # the method to fall back to
    in_auto: ClassVar[bool] = True
    reads_leaves: ClassVar[bool] = False
    n_outputs: ClassVar[int] = 1

    def mirrored(self) -> Self:
        """Give the same calibrator for the other class: from the score 1 - s, it gives 1 - p.

        This serves any method that is linear in logits, and has an `intercept`.
        """
        return replace(self, intercept=-self.intercept)  # type: ignore[type-var, attr-defined]
