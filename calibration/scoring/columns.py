"""The columns that scoring can add: what a kind must do, and the simple kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from calibration.calibrators.base import Values
from calibration.features import Feature
from calibration.names import class_columns
from calibration.parts import ModelParts
from calibration.parts.scorer import Predicted, Scorer
from calibration.parts.seen import SeenRows
from calibration.parts.spread import Slicing
from calibration.settings.grades import Grades

if TYPE_CHECKING:
    from calibration.settings.groups import ColumnOptions


@dataclass(frozen=True)
class Batch:
    """Some rows under one model. `column` gives a used feature's values as they came."""

    scorer: Scorer
    values: Values
    n_rows: int
    positive: int | None
    column: Callable[[Feature], pa.Array]

    @cached_property
    def predicted(self) -> Predicted:
        return self.scorer.predict(self.values, self.n_rows, self.positive)

    @property
    def probability(self) -> np.ndarray:
        return self.predicted.probability


class AddedColumns(ABC):
    """Made on the driver for one model, and sent to the workers."""

    values_a_row = 1  # so that a worker can size its batches
    reads: Sequence[Feature] = ()  # beside the features that the model uses

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        """None unless the options ask for these columns. Refuse a model that cannot give them."""
        return None

    @abstractmethod
    def types(self) -> dict[str, str]:
        """The columns' names, before any prefix, and their types in Spark."""

    @abstractmethod
    def compute(self, batch: Batch) -> list[pa.Array]: ...


def as_lists(matrix: np.ndarray) -> pa.Array:
    """A list for each row."""
    starts = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(starts, matrix.ravel())


class Predictions(AddedColumns):
    """`score` and `probability`, which every run adds; and those of several classes."""

    def __init__(self, types: dict[str, str]) -> None:
        self._types, self.values_a_row = types, len(types) - 1

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self:
        return cls(model.scorer.output_types)

    def types(self) -> dict[str, str]:
        return self._types

    def compute(self, batch: Batch) -> list[pa.Array]:
        """NaN, from a missing score column, becomes null."""
        found, classes = batch.predicted, batch.scorer.classes
        numbers = [found.score, found.probability, *found.probabilities[: len(classes)]]
        arrays = [pa.array(values, from_pandas=True) for values in numbers]
        if classes:
            places = pa.array(found.likeliest, mask=np.isnan(found.probability))
            arrays.insert(0, pa.array(classes, pa.string()).take(places))
        return arrays


class ClassScores(Predictions):
    """What `evaluate` adds for itself: the score of each of several classes."""

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self:
        return cls(dict.fromkeys(class_columns(model.scorer.classes, "score"), "double"))

    def compute(self, batch: Batch) -> list[pa.Array]:
        return [pa.array(values, from_pandas=True) for values in batch.predicted.scores]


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

    def compute(self, batch: Batch) -> list[pa.Array]:
        places = self._grades.places(batch.probability)
        names = pa.array(self._grades.names, pa.string())
        return [names.take(pa.array(places, mask=np.isnan(batch.probability)))]


class Leaves(AddedColumns):
    """`leaves`: the leaf that a row reaches in each tree."""

    def __init__(self, n_trees: int) -> None:
        self.values_a_row = n_trees

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        return cls(model.scorer.forest_head.forest.n_trees) if options.leaves else None

    def types(self) -> dict[str, str]:
        return {"leaves": "array<int>"}

    def compute(self, batch: Batch) -> list[pa.Array]:
        return [as_lists(batch.scorer.leaves(batch.values, len(batch.probability)))]


class SeenMarks(AddedColumns):
    """What `evaluate` adds for itself: the `mark` by which model/seen.py knows a training row."""

    def __init__(self, seen: SeenRows, features: Sequence[Feature]) -> None:
        self._seen, self.reads = seen, [features[place] for place in seen.places]

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        seen = model.record.seen
        return cls(seen, model.scorer.features) if seen.forest or seen.leaves else None

    def types(self) -> dict[str, str]:
        return {"mark": "bigint"}

    def compute(self, batch: Batch) -> list[pa.Array]:
        return [pa.array(self._seen.marks([batch.values[feature] for feature in self.reads]))]


class Slices(AddedColumns):
    """What `evaluate --search` adds for itself: the slice of each of a row's values.

    They are numbered on from one feature to the next.
    """

    def __init__(self, slicings: Sequence[Slicing]) -> None:
        self.slicings, self.values_a_row = slicings, len(slicings)
        self.reads = [slicing.feature for slicing in slicings]

    def types(self) -> dict[str, str]:
        return {"slices": "array<int>"}

    def compute(self, batch: Batch) -> list[pa.Array]:
        firsts = np.cumsum([0, *(slicing.size for slicing in self.slicings[:-1])], dtype=np.int32)
        by_feature = [one.slices(batch.values[one.feature]) for one in self.slicings]
        return [as_lists(np.array(by_feature).T + firsts)]
