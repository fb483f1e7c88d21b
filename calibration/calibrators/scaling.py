"""`none`, `shift`, `platt` and `beta`: logistic regressions on the score, with 0 to 3 numbers."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators import logistic
from calibration.calibrators.base import HeldOutRows, Method, Prediction
from calibration.logits import clip, logit, sigmoid


@dataclass(frozen=True)
class Uncalibrated(Method):
    """The score itself. `correction` is the offset, in log odds, for downsampled classes."""

    correction: float
    kind: Literal["none"] = "none"

    least_rows = 0

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        assert not isinstance(rows.sampling_offset, tuple)
        return cls(rows.sampling_offset)

    def apply(self, prediction: Prediction) -> np.ndarray:
        if not self.correction:
            return prediction.score.copy()
        return clip(sigmoid(logit(prediction.score) + self.correction))

    def mirrored(self) -> Self:
        return type(self)(-self.correction)


@dataclass(frozen=True)
class Shift(Method):
    """One number that makes the mean probability the observed rate. It needs few labels."""

    intercept: float
    padding: float
    kind: Literal["shift"] = "shift"

    least_rows = 1

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        padding = rows.padding()
        offset = logit(rows.score, padding)
        _, intercept = logistic.fit([], rows.label[0], rows.weight, offset[0])
        return cls(intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return clip(sigmoid(logit(prediction.score, self.padding) + self.intercept))


@dataclass(frozen=True)
class Platt(Method):
    """A logistic regression on the score's logit (Platt 1999).

    On the logit, a slope of 1 changes nothing. A fit on the score itself would harm a good one.
    """

    slope: float
    intercept: float
    padding: float
    kind: Literal["platt"] = "platt"

    least_rows = 10
    simpler = "shift"

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        padding = rows.padding()
        slope, intercept = logistic.fit_monotone(logit(rows.score, padding), rows)
        return cls(slope, intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return clip(sigmoid(self.slope * logit(prediction.score, self.padding) + self.intercept))


@dataclass(frozen=True)
class Beta(Method):
    """A logistic regression with a slope for each tail: on log(score) and -log(1 - score)."""

    low_slope: float
    high_slope: float
    intercept: float
    padding: float
    kind: Literal["beta"] = "beta"

    least_rows = 20

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        padding = rows.padding()
        low, high, intercept = logistic.fit_monotone(np.vstack(_tails(rows.score, padding)), rows)
        return cls(low, high, intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        low, high = _tails(prediction.score, self.padding)
        return clip(sigmoid(self.low_slope * low + self.high_slope * high + self.intercept))

    def mirrored(self) -> Self:
        return type(self)(self.high_slope, self.low_slope, -self.intercept, self.padding)


def _tails(score: np.ndarray, padding: float) -> list[np.ndarray]:
    """Give the two inputs of beta calibration: log(score) and -log(1 - score)."""
    return [np.log(score + padding), -np.log(1.0 - score + padding)]
