"""The columns that scoring can add: what a kind must do, and the simple kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from calibration.features import Feature
from calibration.names import class_columns
from calibration.parts import ModelParts
from calibration.parts.seen import SeenRows
from calibration.parts.spread import Slicing
from calibration.scoring.rows import ScoredBatch
from calibration.settings.grades import Grades

if TYPE_CHECKING:
    from calibration.scoring.requested import ColumnOptions


class Texts(NamedTuple):
    """A column of text, as each row's index among a few `choices`."""

    choices: Sequence[str]
    indices: np.ndarray
    is_null: np.ndarray


Computed: TypeAlias = np.ndarray | Texts | pa.Array  # in a NumPy array, NaN stands for null


def to_arrow(column: Computed) -> pa.Array:
    """Convert a computed column to an Arrow array, with null for NaN."""
    if isinstance(column, Texts):
        indices = pa.array(column.indices, mask=column.is_null)
        return pa.array(column.choices, pa.string()).take(indices)
    if isinstance(column, np.ndarray):
        return pa.array(column, from_pandas=True)
    return column


def to_numpy(column: Computed) -> np.ndarray:
    """Convert a computed column to a writable array. A null is NaN, or None among texts."""
    if isinstance(column, Texts):
        choices_and_null = np.array([*column.choices, None], object)
        return choices_and_null[np.where(column.is_null, -1, column.indices)]
    if isinstance(column, np.ndarray):
        return column
    return column.to_numpy(zero_copy_only=False, writable=True)


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Turn each row of a matrix into one of Arrow's lists."""
    starts = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(starts, matrix.ravel())


class AddedColumns(ABC):
    """One kind of output, for one model. It is made on the driver, and sent to the workers."""

    values_a_row = 1  # so that a worker can size its batches
    reads: Sequence[Feature] = ()  # beside the features that the model uses

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        """Make these columns for a model, or give None if the options do not ask for them.

        Raise `InputError` if the model cannot give them.
        """
        return None

    @abstractmethod
    def types(self) -> dict[str, str]:
        """Give the columns' names, before any prefix, and their types in Spark."""

    @abstractmethod
    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        """Give the columns for one batch, in the order of `types`."""


class Predictions(AddedColumns):
    """`score` and `probability`. Several classes add `prediction`, and each one's probability."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self.values_a_row = len(self.types()) - 1

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self:
        return cls(model.scorer.classes)

    def types(self) -> dict[str, str]:
        numbers = dict.fromkeys(["score", "probability", *class_columns(self._classes)], "double")
        if not self._classes:
            return numbers
        return {"prediction": "string"} | numbers

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        predicted = batch.predicted
        if not self._classes:
            return [predicted.score, predicted.probability]
        prediction = Texts(self._classes, predicted.likeliest, np.isnan(predicted.probability))
        probability = predicted.probability.copy()  # else it may share a class's memory
        return [prediction, predicted.score, probability, *predicted.probabilities]


class Grade(AddedColumns):
    """`grade`: the name of the range that holds the probability."""

    def __init__(self, grades: Grades) -> None:
        self._grades = grades

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        if options.grades is None:
            return None
        return cls(model.grades(options.grades))

    def types(self) -> dict[str, str]:
        return {"grade": "string"}

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        probability = batch.predicted.probability
        return [Texts(self._grades.names, self._grades.indices(probability), np.isnan(probability))]


class Leaves(AddedColumns):
    """`leaves`: the leaf that a row reaches in each tree."""

    def __init__(self, n_trees: int) -> None:
        self.values_a_row = n_trees

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        if not options.leaves:
            return None
        return cls(model.scorer.forest_head.forest.n_trees)

    def types(self) -> dict[str, str]:
        return {"leaves": "array<int>"}

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        return [as_lists(batch.scorer.leaves(batch.values, batch.rows.n_rows))]


class ClassScores(Predictions):
    """What `evaluate` adds for itself: the score of each of several classes."""

    def types(self) -> dict[str, str]:
        return dict.fromkeys(class_columns(self._classes, "score"), "double")

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        return list(batch.predicted.scores[: len(self._classes)])


class SeenMarks(AddedColumns):
    """What `evaluate` adds for itself: the `mark` by which parts/seen.py knows a training row."""

    def __init__(self, seen: SeenRows, features: Sequence[Feature]) -> None:
        self._seen = seen
        self.reads = [features[index] for index in seen.places]

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        seen = model.record.seen
        if not (seen.forest or seen.leaves):
            return None
        return cls(seen, model.scorer.features)

    def types(self) -> dict[str, str]:
        return {"mark": "bigint"}

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        return [self._seen.marks([batch.rows.numbers(feature) for feature in self.reads])]


class Slices(AddedColumns):
    """What `evaluate --search` adds for itself: a list with each feature's slice of the row.

    Slices are numbered consecutively across the features, so that no two share a number.
    """

    def __init__(self, slicings: Sequence[Slicing]) -> None:
        self.slicings = slicings
        self.values_a_row = len(slicings)
        self.reads = [slicing.feature for slicing in slicings]

    def types(self) -> dict[str, str]:
        return {"slices": "array<int>"}

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        firsts = np.cumsum([0, *(slicing.size for slicing in self.slicings[:-1])], dtype=np.int32)
        slices = [slicing.slices(batch.rows.numbers(slicing.feature)) for slicing in self.slicings]
        return [as_lists(np.array(slices).T + firsts)]
