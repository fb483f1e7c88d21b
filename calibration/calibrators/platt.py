"""`platt`: a logistic regression on the score's logit (Platt 1999)."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators import logistic
from calibration.calibrators.base import HeldOutRows, Method, Prediction
from calibration.logits import inside, logit, sigmoid


@dataclass(frozen=True)
class Platt(Method):
    """On the logit, slope 1 changes nothing; a fit on the score itself would harm a good one."""

    slope: float
    intercept: float
    padding: float
    kind: Literal["platt"] = "platt"

    least_rows = 10
    simpler = "shift"

    @classmethod
    def fit(cls, evidence: HeldOutRows) -> Self:
        padding = evidence.padding()
        (slope,), intercept = logistic.fit_rising(
            [logit(evidence.score, padding)], evidence.label, evidence.weight
        )
        return cls(slope, intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return inside(sigmoid(self.slope * logit(prediction.score, self.padding) + self.intercept))
