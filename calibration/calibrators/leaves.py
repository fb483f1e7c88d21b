"""`leaf_lr` and `blend`: last stages over a regression on the leaves (He et al. 2014).

The regression's weights live beside the forest's leaves, and the kernel adds them up.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators import logistic
from calibration.calibrators.base import HeldOutRows, Method, Prediction
from calibration.logits import clip, logit, sigmoid


@dataclass(frozen=True)
class LeafRegression(Method):
    """A slope and an intercept on the leaf regression's logit."""

    slope: float
    intercept: float
    kind: Literal["leaf_lr"] = "leaf_lr"

    least_rows = 30
    reads_leaves = True

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        slope, intercept = logistic.fit_monotone(rows.leaf_logit, rows)
        return cls(slope, intercept)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return clip(sigmoid(self.slope * prediction.leaf_logit + self.intercept))


@dataclass(frozen=True)
class Blend(Method):
    """A logistic regression on two logits: the forest's and the leaf regression's."""

    score_slope: float
    leaf_slope: float
    intercept: float
    padding: float
    kind: Literal["blend"] = "blend"

    least_rows = 30
    reads_leaves = True

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        padding = rows.padding()
        logits = np.vstack([logit(rows.score, padding), rows.leaf_logit])
        score_slope, leaf_slope, intercept = logistic.fit_monotone(logits, rows)
        return cls(score_slope, leaf_slope, intercept, padding)

    def apply(self, prediction: Prediction) -> np.ndarray:
        from_score = self.score_slope * logit(prediction.score, self.padding)
        return clip(sigmoid(from_score + self.leaf_slope * prediction.leaf_logit + self.intercept))
