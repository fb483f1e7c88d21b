"""A model's head turns its inputs into a score: a forest does, or another system's column.

`reads` has the places of the inputs that a head needs, and `predict` takes those, in that order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from calibration.calibrators.base import Prediction
from calibration.errors import InputError, shown
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.forest.shapley import Shapley
from calibration.logits import sigmoid


@dataclass(frozen=True)
class ScoreColumn:
    """Another system's scores in place of a forest.

    Scores that lay in [0, 1] at calibration pass unchanged, and `spread` is None. Others are
    standardised and read as logits. Where there are `knots`, a score is first put on the line that
    joins their `levels`. A missing score gives a missing probability.
    """

    centre: float = 0.0
    spread: float | None = None
    knots: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    reads = (0,)
    leaf_weight = None

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.levels) or not (np.diff(self.knots) > 0).all():
            raise ValueError("the score column's knots do not rise, or lack their levels")

    def logits(self, values: np.ndarray) -> np.ndarray:
        if self.knots:
            inside = np.minimum(np.maximum(values, self.knots[0]), self.knots[-1])
            values = np.interp(inside, self.knots, self.levels)
        return (values - self.centre) / (self.spread or 1.0)

    def predict(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> Prediction:
        ((feature, given),) = inputs.items()
        values = given.astype(np.float64)
        if self.spread:
            values = sigmoid(self.logits(values))
        elif len(outside := values[(values < 0) | (values > 1)]):
            raise InputError(
                f"Score column {shown(feature.name)} lay in [0, 1] when this model was calibrated, "
                f"but now holds {outside[0]:g}.\n"
                "Check the feed, or calibrate again on the new scale."
            )
        return Prediction(values, np.zeros(n_rows))


@dataclass(frozen=True, eq=False)
class ForestHead:
    """`leaf_cover` is the share of the training population in each leaf."""

    forest: Forest
    leaf_weight: np.ndarray | None = None
    leaf_cover: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what is cached: each process builds its own."""
        return ForestHead, (self.forest, self.leaf_weight, self.leaf_cover)

    @cached_property
    def reads(self) -> Sequence[int]:
        return self.forest.used_features().tolist()

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.forest, self.leaf_weight)

    @cached_property
    def shapley(self) -> Shapley:
        assert self.leaf_cover is not None
        return Shapley(self.forest, self.leaf_cover)

    def predict(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> Prediction:
        values, weights = self._runner.sums([*inputs.values()], n_rows)
        return Prediction(self.forest.score(values), weights)

    def leaves(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> np.ndarray:
        """Rows x trees, in the library's own numbers."""
        return self.forest.leaf_number.take(self._runner.leaves([*inputs.values()], n_rows))

    def mirrored(self) -> "ForestHead":
        """For the other class."""
        weight = None if self.leaf_weight is None else -self.leaf_weight
        return ForestHead(self.forest.for_other_class(), weight, self.leaf_cover)


Head: TypeAlias = ForestHead | ScoreColumn
