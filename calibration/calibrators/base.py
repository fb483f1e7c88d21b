"""What a calibrator reads, what it is fitted on, and what training must know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np


class UnfitError(Exception):
    """These rows cannot support this method. The message says why."""


@dataclass(frozen=True)
class Prediction:
    """What a stage reads for each row. `score` is the head's, or the stage's before it.

    `leaf_logit` is the sum of the leaves' fitted weights. `inputs` has the rows' own numbers by
    feature, and is None for the one made-up row that stands for the population.
    """

    score: np.ndarray
    leaf_logit: np.ndarray
    inputs: Mapping[Any, np.ndarray] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class HeldOutRows(Prediction):
    """Predictions for rows that the forest has not seen, weighted back to the population.

    `correction` is what the logit lacks if the forest saw a thinned sample (He et al. 2014).
    With several classes it has a number for each, and `label` is classes x rows, as `score` is.
    """

    label: np.ndarray
    weight: np.ndarray
    correction: Any = 0.0

    def take(self, rows: np.ndarray) -> Self:
        arrays = ("score", "leaf_logit", "label", "weight")
        return replace(self, **{name: getattr(self, name)[..., rows] for name in arrays})

    def padding(self) -> float:
        """How far a score of exactly 0 or 1 is taken to lie inside: half-way to the next score.

        A forest of votes gives such scores often, and as logits of 35 they would rule any fit.
        """
        distance = self.score if self.score.ndim > 1 else np.minimum(self.score, 1.0 - self.score)
        if distance.all():
            return 1e-15
        return float(np.clip(distance[distance > 0].min(initial=1.0) / 2, 1e-15, 0.005))


class Method:
    least_rows: ClassVar[int]  # of the rarer class
    simpler: ClassVar[str] = "platt"  # the method to fall back to
    in_auto: ClassVar[bool] = True
    reads_leaves: ClassVar[bool] = False

    def mirrored(self) -> Self:
        """The stage that gives 1 - p from the sums of the forest for the other class."""
        stage: Any = self
        return replace(stage, intercept=-stage.intercept)
