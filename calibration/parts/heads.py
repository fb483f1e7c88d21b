"""A model's head turns its inputs into a score: a forest does, or another system's columns.

`reads` has the places of the inputs that a head needs, and `predict` takes those, in that order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias, cast

import numpy as np

from calibration.calibrators import TwoClasses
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

    `codes` are values such as 999999 that are no scores, and each stands for its entry of
    `code_scores`. Where the column `falls` with the label, the result is taken from 1.
    """

    centre: float = 0.0
    spread: float | None = None
    knots: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()
    code_scores: tuple[float, ...] = ()
    falls: bool = False

    reads = (0,)
    leaf_weight = None

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.levels) or not (np.diff(self.knots) > 0).all():
            raise ValueError("the score column's knots do not rise, or lack their levels")
        are_scores = all(0 <= score <= 1 for score in self.code_scores)
        if len(self.codes) != len(self.code_scores) or not are_scores:
            raise ValueError("the score column's codes lack their scores")

    def logits(self, values: np.ndarray) -> np.ndarray:
        if self.knots:
            inside = np.minimum(np.maximum(values, self.knots[0]), self.knots[-1])
            values = np.interp(inside, self.knots, self.levels)
        return (values - self.centre) / (self.spread or 1.0)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Give the scores, which lie outside [0, 1] only where a column of probabilities does."""
        scores = sigmoid(self.logits(values)) if self.spread else values
        for code, score in zip(self.codes, self.code_scores, strict=True):
            scores = np.where(values == code, score, scores)
        return 1.0 - scores if self.falls else scores

    def mirrored(self) -> "ScoreColumn":
        """Give the same column for the other class."""
        return replace(self, falls=not self.falls)

    def predict(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> Prediction:
        ((feature, given),) = inputs.items()
        values = self.scores(given.astype(np.float64))
        if len(outside := given[(values < 0) | (values > 1)]):
            raise InputError(
                f"Score column {shown(feature.name)} lay in [0, 1] when this model was calibrated, "
                f"but now holds {outside[0]:g}.\n"
                "Check the feed, or calibrate again on the new scale."
            )
        return Prediction(values, np.zeros(n_rows))


@dataclass(frozen=True)
class ClassColumn:
    """A column of one class's scores, and its calibrator for that class against the rest."""

    column: ScoreColumn
    calibrator: TwoClasses


@dataclass(frozen=True)
class ScoreColumns:
    """For each class in turn, the next feature's scores. One class may have None."""

    classes: tuple[ClassColumn | None, ...]
    least_share: float  # of the class that gets what the others leave

    leaf_weight = None

    @property
    def columns(self) -> list[ClassColumn]:
        return [one for one in self.classes if one]

    @property
    def reads(self) -> Sequence[int]:
        return range(len(self.columns))

    def predict(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> Prediction:
        pairs = zip(self.columns, inputs.items(), strict=True)
        return self.joined([one.column.predict(dict([given]), n_rows) for one, given in pairs])

    def joined(self, columns: Sequence[Prediction]) -> Prediction:
        pairs = zip(self.columns, columns, strict=True)
        scores = [one.calibrator.apply(given) for one, given in pairs]
        if None in self.classes:
            rest = np.maximum(1.0 - reduce(np.add, scores), self.least_share)
            scores.insert(self.classes.index(None), rest)
        is_missing = np.isnan(reduce(np.add, (one.score for one in columns)))
        found = np.where(is_missing, np.nan, np.stack(scores))
        return Prediction(found, found)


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
    def _shapley(self) -> list[Shapley]:
        """One for each class that has trees of its own, or else one for all."""
        assert self.leaf_cover is not None
        forest = self.forest
        if forest.tree_class is None:
            return [Shapley(forest, self.leaf_cover)]
        roots = (forest.roots[forest.tree_class == place] for place in range(forest.n_outputs))
        return [Shapley(replace(forest, roots=own), self.leaf_cover) for own in roots]

    def shapley_values(
        self, of_leaves: np.ndarray, output: int, inputs: Sequence[np.ndarray], n_rows: int
    ) -> np.ndarray:
        """Inputs x rows, for one output's sum of the leaves' values or weights."""
        if of_leaves.ndim > 1:
            of_leaves, output = np.ascontiguousarray(of_leaves[:, output]), 0
        return self._shapley[output].effects(of_leaves, inputs, n_rows)

    def sums(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        return self._runner.sums([*inputs.values()], n_rows)

    @cached_property
    def expected_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of one row that stands for the training population."""
        forest, cover = self.forest, cast(np.ndarray, self.leaf_cover)

        def mean(of_leaves: np.ndarray) -> np.ndarray:
            # A dot product's last bit would depend on the number of threads.
            if forest.tree_class is None:
                return (cover * of_leaves.T).sum(axis=-1, keepdims=True)
            return np.bincount(forest.leaf_class(), cover * of_leaves, forest.n_outputs)[:, None]

        values = mean(forest.leaf_value)
        return values, np.zeros_like(values) if self.leaf_weight is None else mean(self.leaf_weight)

    def predict(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> Prediction:
        values, weights = self.sums(inputs, n_rows)
        return Prediction(self.forest.score(values), weights)

    def leaves(self, inputs: Mapping[Any, np.ndarray], n_rows: int) -> np.ndarray:
        """Rows x trees, in the library's own numbers."""
        return self.forest.leaf_number.take(self._runner.leaves([*inputs.values()], n_rows))

    def mirrored(self) -> "ForestHead":
        """For the other class."""
        weight = None if self.leaf_weight is None else -self.leaf_weight
        return ForestHead(self.forest.for_other_class(), weight, self.leaf_cover)


Head: TypeAlias = ForestHead | ScoreColumn | ScoreColumns
