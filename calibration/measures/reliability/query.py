"""What a report asks of a table, and a batch of rows as the report's curves see them.

With two classes, each column of predictions gives one curve. With several, it gives a curve for
each class against the rest, one for the probability of the likeliest class and whether that came
true, and one for the probability of the row's own class.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from calibration.measures import labels
from calibration.measures.reliability.timed import Timing
from calibration.measures.states import factorize
from calibration.measures.unit_sample import UnitSample
from calibration.names import class_columns
from calibration.outcome import Outcome
from calibration.spelling import SEPARATOR

_LEAST_DISAGREEMENT = 0.001  # so that a row on which the columns agree may still be sampled


class Fault(IntEnum):
    """Why a row cannot count. Where several apply, it is the last of them."""

    ZERO_WEIGHT = 1
    NULL_WEIGHT = 2
    NULL_PREDICTION = 3
    BAD_WEIGHT = 4
    OUT_OF_RANGE = 5


@dataclass(frozen=True)
class Query:
    """What to evaluate.

    Attributes:
        columns: By the report's name for each prediction, the table's column, or each class's.
        judged: The names that get a verdict. Each later one is compared with the first.
        by: The table's columns of each segmentation.
        over: The column of periods, which also stands alone in `by`.
        timing: How the rows are parted by their time. Its segments are in `by` too.
        marks: The table's column of `SeenMarks`, by the name of each model that has one.
        turned: The table's columns that predict the other class, and so count as 1 minus that.
        grade_bounds: The inner bounds of the grades, by each name that has some.
        keeps_sample: Whether the scan keeps a `UnitSample`. Ids and comparisons need one.
    """

    columns: Mapping[str, Sequence[str]]
    judged: Sequence[str]
    outcome: Outcome
    by: Sequence[tuple[str, ...]] = ()
    over: str | None = None
    timing: Timing | None = None
    marks: Mapping[str, str] = field(default_factory=dict)
    turned: frozenset[str] = frozenset()
    grade_bounds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    keeps_sample: bool = False

    @property
    def segment_columns(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.by for name in names))

    def class_curves(self, name: str) -> list[str]:
        """Name a prediction's curves of each class against the rest. Two classes have one."""
        if self.outcome.judges_several:
            return class_columns(self.outcome.classes, name)
        return [name]

    def own_class_curve(self, name: str) -> str:
        """Name the curve that gives a prediction's log loss."""
        return name + SEPARATOR if self.outcome.judges_several else name

    @property
    def read_curves(self) -> dict[str, str]:
        """The table's column, by the name of each curve that is read straight from one."""
        curves: dict[str, str] = {}
        for name, columns in self.columns.items():
            curves.update(zip(self.class_curves(name), columns, strict=True))
        return curves


class CurveRows(NamedTuple):
    """Each row's prediction and label in one curve. Of several classes, the label is a flag."""

    name: str
    prediction: np.ndarray
    label: pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Rows:
    """A batch of labelled rows.

    The `table` has the `label` as the user wrote it, and `prediction:COLUMN`, `segment:COLUMN`
    and `mark:MODEL` for the query's. It has `weight` and `unit` if the outcome does, and `time`
    if the query has a timing.
    """

    query: Query
    table: pa.Table

    def filter(self, is_kept: np.ndarray) -> Self:
        return self if is_kept.all() else type(self)(self.query, self.table.filter(is_kept))

    @cached_property
    def weight(self) -> np.ndarray:
        if self.query.outcome.weight is None:
            return np.ones(len(self.table))
        return np.asarray(self.table["weight"])

    def prediction(self, column: str) -> np.ndarray:
        """Give one of the table's columns of predictions, with NaN where one is missing."""
        values = np.asarray(self.table[f"prediction:{column}"])
        return 1.0 - values if column in self.query.turned else values

    def predictions(self, name: str) -> np.ndarray:
        """Give what the report calls `name`, in the shape (K, rows). K is 1 for two classes."""
        return np.array([self.prediction(column) for column in self.query.columns[name]])

    @cached_property
    def class_index(self) -> np.ndarray:
        """Each row's index among several classes, or -1 where its label is none of them."""
        index, values = factorize(self.table["label"])
        classes = [labels.class_index(value, self.query.outcome) for value in values]
        return np.array(classes, np.int64)[index]

    def is_fitted(self, model: str) -> np.ndarray:
        """Say which rows are no later than a model's last fit. With no time, none is."""
        timing = self.query.timing
        if timing is None or model not in timing.fitted_until:
            return np.zeros(len(self.table), bool)
        return np.asarray(self.table["time"]) <= timing.fitted_until[model]

    def has_label(self) -> np.ndarray:
        """Say which rows have a label. Which of two classes it names is settled after the scan."""
        if self.query.outcome.judges_several:
            return self.class_index >= 0
        index, values = factorize(self.table["label"])
        is_absent = [labels.is_absent(value, self.query.outcome) for value in values]
        return ~np.array(is_absent, bool)[index]

    def faults(self) -> np.ndarray:
        """Give each row's `Fault`, or 0. A row that lacks one prediction is left out for all."""
        faults = np.zeros(len(self.table), np.int8)
        predictions = [self.prediction(column) for column in self.query.read_curves.values()]
        if self.query.outcome.weight:
            faults[self.weight == 0] = Fault.ZERO_WEIGHT
            faults[np.isnan(self.weight)] = Fault.NULL_WEIGHT
        for prediction in predictions:
            faults[np.isnan(prediction)] = Fault.NULL_PREDICTION
        if self.query.outcome.weight:
            faults[labels.is_bad_weight(self.weight)] = Fault.BAD_WEIGHT
        for prediction in predictions:
            faults[is_outside(prediction)] = Fault.OUT_OF_RANGE
        return faults

    def curves(self) -> Iterator[CurveRows]:
        """Give the rows under each curve in turn. They must have no fault."""
        query = self.query
        if not query.outcome.judges_several:
            for name, column in query.read_curves.items():
                yield CurveRows(name, self.prediction(column), self.table["label"])
            return
        own = self.class_index
        for name in query.columns:
            predictions = self.predictions(name)
            for index, curve in enumerate(query.class_curves(name)):
                yield CurveRows(curve, predictions[index], pa.array(own == index))
            is_right = predictions.argmax(axis=0) == own
            yield CurveRows(name, predictions.max(axis=0), pa.array(is_right))
            of_own = predictions[own, np.arange(len(own))]
            yield CurveRows(query.own_class_curve(name), of_own, pa.repeat(True, len(own)))

    def sample(self) -> UnitSample:
        """Give the state that keeps some of these rows, with their whole units.

        Heavy rows, and those on which the compared columns disagree, make up most of a variance.
        So they are the likeliest to be kept.
        """
        first, *later = self.query.judged
        importance = self.weight
        if later:
            gaps = [np.abs(self.predictions(name) - self.predictions(first)) for name in later]
            importance = importance * (np.max(gaps, axis=(0, 1)) + _LEAST_DISAGREEMENT)
        table = self.table.drop_columns([f"mark:{model}" for model in self.query.marks])
        if not self.query.outcome.units:
            table = table.append_column("unit", pa.nulls(len(table), pa.int64()))
        segments = [f"segment:{name}" for name in self.query.segment_columns]
        return UnitSample.of(table, segments, importance)


def is_outside(prediction: np.ndarray) -> np.ndarray:
    """Say which predictions are no probabilities."""
    return (prediction < 0) | (prediction > 1)


def codes_of(label: pa.Array | pa.ChunkedArray, codes: Mapping[object, int]) -> np.ndarray:
    """Give each label's code, or -1 where it has none."""
    index, values = factorize(label)
    return np.array([codes.get(value, -1) for value in values], np.int64)[index]
