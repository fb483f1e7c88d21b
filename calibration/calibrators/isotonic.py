"""`isotonic`: the best rising step function of the score (Zadrozny and Elkan 2002)."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from calibration.calibrators.base import HeldOutRows, Method, Prediction, UnfitError
from calibration.logits import clip


@dataclass(frozen=True)
class Isotonic(Method):
    """A rising step function. Straight lines join the steps, and the end steps stay level."""

    scores: tuple[float, ...]
    rates: tuple[float, ...]
    kind: Literal["isotonic"] = "isotonic"

    least_rows = 3
    in_auto = False

    def __post_init__(self) -> None:
        if not 0 < len(self.scores) == len(self.rates):
            raise ValueError("an isotonic calibrator needs one rate for each score")

    @classmethod
    def fit(cls, rows: HeldOutRows) -> Self:
        """Fit a weighted isotonic regression. Raise `UnfitError` if it has only one step."""
        from scipy.optimize import isotonic_regression  # executors need no scipy

        scores, tie = np.unique(rows.score[0], return_inverse=True)
        weight = np.bincount(tie, rows.weight)
        positive = np.bincount(tie, rows.weight * rows.label[0])
        steps = isotonic_regression(positive / weight, weights=weight)
        first, last = steps.blocks[:-1], steps.blocks[1:] - 1
        if len(first) < 2:
            raise UnfitError("higher scores are not positive more often in these rows")

        # An end step of one class is no proof of certainty: grant it half a row of the other.
        rates = steps.x[first]
        half_a_row = 0.5 / (steps.weights / rows.weight.min() + 1)
        if rates[0] <= 0:
            rates[0] = min(half_a_row[0], rates[1] / 2)
        if rates[-1] >= 1:
            rates[-1] = 1 - min(half_a_row[-1], (1 - rates[-2]) / 2)
        corners, step = np.unique(np.concatenate([first, last]), return_index=True)
        return cls(tuple(scores[corners].tolist()), tuple(np.tile(rates, 2)[step].tolist()))

    def apply(self, prediction: Prediction) -> np.ndarray:
        return clip(np.interp(prediction.score, self.scores, self.rates))

    def mirrored(self) -> Self:
        scores = tuple(1 - score for score in reversed(self.scores))
        return type(self)(scores, tuple(1 - rate for rate in reversed(self.rates)))
