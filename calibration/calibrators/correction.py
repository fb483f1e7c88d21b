"""A correction by segment: a shift of the logit for each value of one column."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibration.calibrators.base import Prediction
from calibration.features import Feature
from calibration.logits import PerOutput, by_class, clip, logit, sigmoid, softmax


@dataclass(frozen=True)
class Correction:
    """A stage that multiplies the logit by `slope`, and adds the shift of the row's segment.

    `feature` reads the column as categories, whatever the forest reads it as. For each output in
    turn, `shifts` has an entry for each category and then one for a missing value. `mean` is the
    population's mean shift, which reasons are measured from.

    The slope is there because the calibrator before had to hedge, as it did not know the segment.
    For an unseen value that is still right, so its logit stays as it is.
    """

    feature: Feature
    shifts: tuple[float, ...]
    mean: PerOutput
    slope: float = 1.0
    kind: Literal["correction"] = "correction"

    reads_leaves = False

    def __post_init__(self) -> None:
        is_category = self.feature.kind == "category" and self.feature.keeps_unseen
        n_segments = len(self.feature.categories) + 1
        if not is_category or len(self.shifts) != n_segments * self.n_outputs:
            raise ValueError("a correction needs one shift for each category")

    @property
    def n_outputs(self) -> int:
        return np.size(self.mean)

    @property
    def tables(self) -> np.ndarray:
        """The shifts as outputs x segments."""
        return np.reshape(self.shifts, (self.n_outputs, -1))

    def row_shifts(self, prediction: Prediction) -> np.ndarray:
        """Give the shift of each row's segment, as `(K, n)`, or the mean shift as `(K, 1)`."""
        if prediction.values is None:
            return by_class(self.mean)
        codes = prediction.values[self.feature]
        segments = np.where(np.isnan(codes), len(self.feature.categories), codes).astype(np.int64)
        tables = np.pad(self.tables, ((0, 0), (0, 1)))  # an unseen value's code of -1 finds this 0
        return np.stack([np.take_along_axis(table, segments, 0) for table in tables])

    def row_slopes(self, prediction: Prediction) -> np.ndarray | float:
        """Give the `(n,)` slopes, which are 1 for an unseen segment, or one number for all rows."""
        if prediction.values is None or self.slope == 1:
            return self.slope
        return np.where(prediction.values[self.feature] < 0, 1.0, self.slope)

    def apply(self, prediction: Prediction) -> np.ndarray:
        shifts = self.row_shifts(prediction)
        return self.shifted(prediction.score, shifts, self.row_slopes(prediction))

    def shifted(
        self, probability: np.ndarray, shifts: np.ndarray, slopes: np.ndarray | float
    ) -> np.ndarray:
        """Give the `(K, n)` probabilities whose logits are `slopes * logit + shifts`.

        With two classes, a row of slope 1 and shift 0 comes back bit-identical.
        """
        if self.n_outputs > 1:
            return clip(softmax(slopes * np.log(probability) + shifts))
        before = logit(probability)
        after = slopes * before + shifts
        return np.where(after == before, probability, clip(sigmoid(after)))

    def mirrored(self) -> Self:
        """Give the correction for the other one of two classes."""
        assert not isinstance(self.mean, tuple)
        return replace(self, shifts=tuple(-shift for shift in self.shifts), mean=-self.mean)
