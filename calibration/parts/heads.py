"""A model's head turns its inputs into `(K, n)` scores: a forest does, or other systems' columns.

`reads` has the indices of the inputs that a head needs, and `predict` takes those, in that order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from calibration.calibrators import TwoClasses
from calibration.calibrators.base import Prediction
from calibration.errors import InputError, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.forest.shapley import Shapley
from calibration.logits import sigmoid, sum_in_order

InputColumns: TypeAlias = Sequence[np.ndarray]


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
    n_outputs = 1
    leaf_weight = refresh_weight = None

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.levels) or not (np.diff(self.knots) > 0).all():
            raise ValueError("the score column's knots do not rise, or lack their levels")
        are_scores = all(0 <= score <= 1 for score in self.code_scores)
        if len(self.codes) != len(self.code_scores) or not are_scores:
            raise ValueError("the score column's codes lack their scores")

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Put a column that holds no probabilities on the scale of logits."""
        if self.knots:
            clipped = np.clip(values, self.knots[0], self.knots[-1])
            values = np.interp(clipped, self.knots, self.levels)
        return (values - self.centre) / (self.spread or 1.0)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Give `(1, n)` scores. Only a column of probabilities can give some outside [0, 1]."""
        scores = values
        if self.spread:
            scores = sigmoid(self.logits(values))
        for code, score in zip(self.codes, self.code_scores, strict=True):
            scores = np.where(values == code, score, scores)
        if self.falls:
            scores = 1.0 - scores
        return np.expand_dims(scores, 0)

    def predict(self, features: Sequence[Feature], inputs: InputColumns, n_rows: int) -> Prediction:
        """Give the scores of the column. `features` name the inputs, for the error message.

        Raise `InputError` if a column that held probabilities now has a value outside [0, 1].
        """
        (values,) = inputs
        scores = self.scores(values.astype(np.float64))
        outside = values[(scores[0] < 0) | (scores[0] > 1)]
        if len(outside):
            raise InputError(
                f"Score column {shown(features[0].name)} lay in [0, 1] when this model was "
                f"calibrated, but now holds {outside[0]:g}.\n"
                "Check the feed, or calibrate again on the new scale."
            )
        return Prediction(scores, np.zeros_like(scores))

    def mirrored(self) -> "ScoreColumn":
        """Give the same column for the other class."""
        return replace(self, falls=not self.falls)


@dataclass(frozen=True)
class ClassColumn:
    """A column of one class's scores, and its calibrator for that class against the rest."""

    column: ScoreColumn
    calibrator: TwoClasses


@dataclass(frozen=True)
class ScoreColumns:
    """A column of scores for each of several classes, in the features' order.

    One class may have None. It gets what the others leave, and at least `least_share`.
    """

    classes: tuple[ClassColumn | None, ...]
    least_share: float

    leaf_weight = refresh_weight = None

    def __post_init__(self) -> None:
        if self.classes.count(None) > 1:
            raise ValueError("several classes lack a score column")

    @property
    def columns(self) -> list[ClassColumn]:
        return [column for column in self.classes if column]

    @property
    def reads(self) -> Sequence[int]:
        return range(len(self.columns))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def predict(self, features: Sequence[Feature], inputs: InputColumns, n_rows: int) -> Prediction:
        """Give each class's calibrated column, as classes x rows. They need not add up to 1."""
        by_column = [
            column.column.predict([feature], [values], n_rows)
            for column, feature, values in zip(self.columns, features, inputs, strict=False)
        ]
        return self.joined(by_column)

    def joined(self, by_column: Sequence[Prediction]) -> Prediction:
        """Calibrate each class's column, and stack the results as classes x rows.

        A row that is missing in any column is NaN in all.
        """
        pairs = zip(self.columns, by_column, strict=True)
        scores = [column.calibrator.apply(prediction) for column, prediction in pairs]
        if None in self.classes:
            rest = np.maximum(1.0 - sum_in_order(scores), self.least_share)
            scores.insert(self.classes.index(None), rest)
        is_missing = np.isnan(sum_in_order([prediction.score for prediction in by_column]))
        joined = np.where(is_missing, np.nan, np.concatenate(scores))
        return Prediction(joined, joined)


@dataclass(frozen=True, eq=False)
class ForestHead:
    """A forest, with what leafcal has fitted beside each leaf.

    `leaf_weight` comes from the regression on the leaves, and `refresh_weight` from the last
    refresh. `leaf_cover` is the share of the training population in each leaf, which reasons need.
    """

    forest: Forest
    leaf_weight: np.ndarray | None = None
    leaf_cover: np.ndarray | None = None
    refresh_weight: np.ndarray | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Leave out what is cached: each process builds its own."""
        return ForestHead, (self.forest, self.leaf_weight, self.leaf_cover, self.refresh_weight)

    @cached_property
    def reads(self) -> Sequence[int]:
        return self.forest.used_features().tolist()

    @property
    def n_outputs(self) -> int:
        return self.forest.n_outputs

    @property
    def leaf_numbers(self) -> list[np.ndarray]:
        """The arrays that are summed over a row's leaves: the values, and any fitted weights."""
        numbers = (self.forest.leaf_value, self.leaf_weight, self.refresh_weight)
        return [by_leaf for by_leaf in numbers if by_leaf is not None]

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.forest, *self.leaf_numbers[1:])

    def sums(self, inputs: InputColumns, n_rows: int) -> list[np.ndarray]:
        """Give the rows' `(K, n)` sums of each of the `leaf_numbers`."""
        return self._runner.sums(inputs, n_rows)

    def from_sums(self, sums: Sequence[np.ndarray]) -> Prediction:
        """Turn the sums of the `leaf_numbers` into what the stages read."""
        leaf_logit = sums[0] if self.leaf_weight is None else sums[1]
        return Prediction(self.forest.score(sums[0]), leaf_logit, refresh_logit=sums[-1])

    def predict(self, features: Sequence[Feature], inputs: InputColumns, n_rows: int) -> Prediction:
        """Run the forest, and give its `(K, n)` scores and sums of leaf weights."""
        return self.from_sums(self.sums(inputs, n_rows))

    def leaves(self, inputs: InputColumns, n_rows: int) -> np.ndarray:
        """Give the leaf that each row reaches, as rows x trees, in the library's own numbers."""
        return self.forest.leaf_number.take(self._runner.leaves(inputs, n_rows))

    def mirrored(self) -> "ForestHead":
        """Give the head for the other one of two classes."""
        weight = None if self.leaf_weight is None else -self.leaf_weight
        of_refresh = None if self.refresh_weight is None else -self.refresh_weight
        return ForestHead(self.forest.for_other_class(), weight, self.leaf_cover, of_refresh)

    @cached_property
    def _shapley(self) -> list[Shapley]:
        """The explainers: one for each class that has separate trees, or else one for all."""
        assert self.leaf_cover is not None
        forest = self.forest
        if forest.tree_class is None:
            return [Shapley(forest, self.leaf_cover)]
        by_class = [forest.roots[forest.tree_class == code] for code in range(forest.n_outputs)]
        return [Shapley(replace(forest, roots=roots), self.leaf_cover) for roots in by_class]

    def shapley_values(
        self, by_leaf: np.ndarray, output: int, inputs: InputColumns, n_rows: int
    ) -> np.ndarray:
        """Give inputs x rows of Shapley values, for one output's sum of the leaves' numbers."""
        if self.forest.tree_class is not None:
            return self._shapley[output].effects(by_leaf, inputs, n_rows)
        of_output = by_leaf.reshape(self.forest.n_leaves, -1)[:, output]
        return self._shapley[0].effects(np.ascontiguousarray(of_output), inputs, n_rows)

    @cached_property
    def expected_sums(self) -> list[np.ndarray]:
        """The `sums` of one made-up row that stands for the training population."""
        return [self._expected_sum(by_leaf) for by_leaf in self.leaf_numbers]

    def _expected_sum(self, by_leaf: np.ndarray) -> np.ndarray:
        """Give the population's mean sum of a number for each leaf, as `(K, 1)`."""
        # A dot product's last bit would depend on the number of threads.
        terms = self.leaf_cover * by_leaf.T
        if self.forest.tree_class is None:
            return terms.sum(axis=-1).reshape(-1, 1)
        return np.bincount(self.forest.leaf_class(), terms, self.n_outputs).reshape(-1, 1)


Head: TypeAlias = ForestHead | ScoreColumn | ScoreColumns
