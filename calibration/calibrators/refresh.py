"""`refresh`: the stage that moves a model's probabilities towards its latest outcomes."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibration.calibrators.base import Prediction
from calibration.logits import by_class, clip, logit, sigmoid, softmax


@dataclass(frozen=True)
class Refresh:
    """A slope and an intercept for each output, on the logits of the stage before.

    Where it `reads_leaves`, it also adds the sum of the head's `refresh_weight`. Those are apart
    from a calibrator's leaf weights, so that the next refresh can take this one off again.
    """

    slope: float
    intercepts: tuple[float, ...]
    padding: float
    reads_leaves: bool
    kind: Literal["refresh"] = "refresh"

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    def apply(self, prediction: Prediction) -> np.ndarray:
        added = by_class(self.intercepts)
        if self.reads_leaves:
            added = added + prediction.refresh_logit
        if self.n_outputs == 1:
            return clip(sigmoid(self.slope * logit(prediction.score, self.padding) + added))
        return clip(softmax(self.slope * np.log(prediction.score + self.padding) + added))

    def mirrored(self) -> Self:
        """Give the same stage for the other one of two classes."""
        return replace(self, intercepts=(-self.intercepts[0],))
