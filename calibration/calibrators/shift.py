"""`none` and `shift`: the score as it is, or with a constant added to its logit."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators import logistic
from calibration.calibrators.base import HeldOutRows, Method, Prediction
from calibration.logits import inside, logit, sigmoid


@dataclass(frozen=True)
class Uncalibrated(Method):
    """The score, corrected only for a thinned sample."""

    correction: float
    kind: Literal["none"] = "none"

    least_rows = 0

    @classmethod
    def fit(cls, evidence: HeldOutRows) -> Self:
        return cls(evidence.correction)

    def apply(self, prediction: Prediction) -> np.ndarray:
        if not self.correction:
            return prediction.score.copy()
        return inside(sigmoid(logit(prediction.score) + self.correction))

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
    def fit(cls, evidence: HeldOutRows) -> Self:
        padding = evidence.padding()
        offset = logit(evidence.score, padding)
        return cls(logistic.fit([], evidence.label, evidence.weight, offset)[1], padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return inside(sigmoid(logit(prediction.score, self.padding) + self.intercept))
