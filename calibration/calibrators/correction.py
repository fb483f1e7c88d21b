"""A correction by segment: a shift of the logit for each value of one column."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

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

    def shifts_of(self, codes: np.ndarray) -> np.ndarray:
        places = np.nan_to_num(codes, nan=len(self.shifts) - 1).astype(np.int64)
        return np.array([*self.shifts, 0.0])[places]  # an unseen value's code is -1

    def mirrored(self) -> Self:
        return replace(self, shifts=tuple(-shift for shift in self.shifts), mean=-self.mean)


def shifted(probability: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """With no shift, a probability keeps its last bit."""
    return np.where(shifts == 0, probability, inside(sigmoid(logit(probability) + shifts)))
