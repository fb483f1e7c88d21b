"""What a calibrator reads, what it is fitted on, and what training must know of it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np


class UnfitError(Exception):
    """These rows cannot support this method. The message says why."""


@dataclass(frozen=True)
class Outputs:
    """For each row, the forest's score and the sum of its leaves' fitted weights."""

    score: np.ndarray
    leaf_logit: np.ndarray


@dataclass(frozen=True)
class HeldOutRows(Outputs):
    """Outputs on rows that the forest has not seen, weighted back to the population.

    `correction` is what the logit lacks if the forest saw a thinned sample (He et al. 2014).
    """

    label: np.ndarray
    weight: np.ndarray
    correction: float = 0.0

    def take(self, rows: np.ndarray) -> Self:
        arrays = ("score", "leaf_logit", "label", "weight")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def padding(self) -> float:
        """How far a score of exactly 0 or 1 is taken to lie inside: half-way to the next score.

        A forest of votes gives such scores often, and as logits of 35 they would rule any fit.
        """
        distance = np.minimum(self.score, 1.0 - self.score)
        if distance.all():
            return 1e-15
        return float(np.clip(distance[distance > 0].min(initial=1.0) / 2, 1e-15, 0.005))


class Method:
    least_rows: ClassVar[int]  # of the rarer class
    simpler: ClassVar[str] = "platt"  # the method to fall back to
    in_auto: ClassVar[bool] = True
    reads_leaves: ClassVar[bool] = False

    def mirrored(self) -> Self:
        """The stage that gives 1 - p from the outputs of the forest for the other class."""
        stage: Any = self
        return replace(stage, intercept=-stage.intercept)
