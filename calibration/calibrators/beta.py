"""`beta`: Platt with a slope of its own for each tail (Kull, Silva Filho and Flach 2017)."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators import logistic
from calibration.calibrators.base import HeldOutRows, Method, Prediction
from calibration.logits import inside, sigmoid


@dataclass(frozen=True)
class Beta(Method):
    low_slope: float
    high_slope: float
    intercept: float
    padding: float
    kind: Literal["beta"] = "beta"

    least_rows = 20

    @classmethod
    def fit(cls, evidence: HeldOutRows) -> Self:
        padding = evidence.padding()
        (low, high), intercept = logistic.fit_rising(
            _tails(evidence.score, padding), evidence.label, evidence.weight
        )
        return cls(low, high, intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        low, high = _tails(prediction.score, self.padding)
        return inside(sigmoid(self.low_slope * low + self.high_slope * high + self.intercept))

    def mirrored(self) -> Self:
        return type(self)(self.high_slope, self.low_slope, -self.intercept, self.padding)


def _tails(score: np.ndarray, padding: float) -> list[np.ndarray]:
    return [np.log(score + padding), -np.log(1.0 - score + padding)]
