"""A correction by segment: a shift of the logit for each value of one column."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibration.calibrators.base import Prediction
from calibration.features import Feature
from calibration.logits import inside, logit, sigmoid


@dataclass(frozen=True)
class Correction:
    """`feature` reads the column as categories, whatever the forest reads it as.

    `shifts` has one entry for each of them, and then one for a missing value. An unseen value gets
    none. `mean` is the population's, which reasons are measured from.
    """

    feature: Feature
    shifts: tuple[float, ...]
    mean: float
    kind: Literal["correction"] = "correction"

    reads_leaves = False

    def __post_init__(self) -> None:
        is_category = self.feature.kind == "category" and self.feature.keeps_unseen
        if not is_category or len(self.shifts) != len(self.feature.categories) + 1:
            raise ValueError("a correction needs one shift for each category")

    def shifts_of(self, prediction: Prediction) -> np.ndarray:
        if prediction.inputs is None:
            return np.array([self.mean])
        codes = prediction.inputs[self.feature]  # an unseen value's is -1
        places = np.where(np.isnan(codes), len(self.shifts) - 1, codes)
        return np.take_along_axis(np.array([*self.shifts, 0.0]), places.astype(np.int64), 0)

    def apply(self, prediction: Prediction) -> np.ndarray:
        return shifted(prediction.score, self.shifts_of(prediction))

    def mirrored(self) -> Self:
        return replace(self, shifts=tuple(-shift for shift in self.shifts), mean=-self.mean)


def shifted(probability: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """With no shift, a probability keeps its last bit."""
    return np.where(shifts == 0, probability, inside(sigmoid(logit(probability) + shifts)))
