"""A correction by segment: a shift of the logit for each value of one column."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibration.calibrators.base import Prediction
from calibration.features import Feature
from calibration.logits import by_class, inside, logit, sigmoid, softmax


@dataclass(frozen=True)
class Correction:
    """`feature` reads the column as categories, whatever the forest reads it as.

    `shifts` has one entry for each of them, and then one for a missing value. An unseen value gets
    none. `mean` is the population's, which reasons are measured from. With several classes there
    is a mean for each, and their shifts stand end to end.

    The logit is first multiplied by `slope`: the calibrator before had to hedge, as it did not know
    the segment. For an unseen value that is still right, so its logit stays as it is.
    """

    feature: Feature
    shifts: tuple[float, ...]
    mean: float | tuple[float, ...]
    slope: float = 1.0
    kind: Literal["correction"] = "correction"

    reads_leaves = False

    def __post_init__(self) -> None:
        is_category = self.feature.kind == "category" and self.feature.keeps_unseen
        if not is_category or len(self.shifts) != (len(self.feature.categories) + 1) * np.size(
            self.mean
        ):
            raise ValueError("a correction needs one shift for each category")

    @property
    def tables(self) -> np.ndarray:
        """The shifts, in a row for each mean."""
        return np.reshape(self.shifts, (np.size(self.mean), -1))

    def shifts_of(self, prediction: Prediction) -> np.ndarray:
        if prediction.inputs is None:
            return by_class(self.mean)
        codes = prediction.inputs[self.feature]  # an unseen value's is -1
        places = np.where(np.isnan(codes), len(self.feature.categories), codes).astype(np.int64)
        tables = np.pad(self.tables, ((0, 0), (0, 1)))
        found = [np.take_along_axis(table, places, 0) for table in tables]
        return np.stack(found) if found[1:] else found[0]

    def slopes_of(self, prediction: Prediction) -> np.ndarray | float:
        if prediction.inputs is None or self.slope == 1:
            return self.slope
        return np.where(prediction.inputs[self.feature] < 0, 1.0, self.slope)

    def apply(self, prediction: Prediction) -> np.ndarray:
        shift = shifted_classes if isinstance(self.mean, tuple) else shifted
        return shift(prediction.score, self.shifts_of(prediction), self.slopes_of(prediction))

    def mirrored(self) -> Self:
        assert not isinstance(self.mean, tuple)
        return replace(self, shifts=tuple(-shift for shift in self.shifts), mean=-self.mean)


def shifted(probability: np.ndarray, shifts: np.ndarray, slopes: np.ndarray | float) -> np.ndarray:
    """Correct the probabilities of two classes. With no shift or slope, one keeps its last bit."""
    before = logit(probability)
    after = slopes * before + shifts
    return np.where(after == before, probability, inside(sigmoid(after)))


def shifted_classes(
    probability: np.ndarray, shifts: np.ndarray, slopes: np.ndarray | float
) -> np.ndarray:
    return inside(softmax(slopes * np.log(probability) + shifts))
