"""A Spark ML pipeline's feature stages, as functions of the user's own columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calibration.importers.spark_ml import trees
from calibration.importers.spark_ml.scalers import SCALERS, Line
from calibration.errors import InputError, option, shown
from calibration.importers.pipeline import refuse_step

_CLASSIFIERS = (
    "GBTClassificationModel",
    "RandomForestClassificationModel",
    "SparkXGBClassifierModel",
)
_KNOWN = (
    "StringIndexerModel",
    "OneHotEncoderModel",
    "ImputerModel",
    "VectorAssembler",
    "VectorIndexerModel",
    *SCALERS,
    "PipelineModel",
    *_CLASSIFIERS,
)
_BESIDE = ("IndexToString",)  # which names the predicted class, and changes no probability
# From a column's numbers to a vector's entries, and to whether Spark would fail or drop the row.
_Compute = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class _Part(NamedTuple):
    """`width` entries of a vector, or one plain column, that come from one of the table's."""

    column: str
    compute: _Compute
    width: int = 1


def check_name(name: str) -> str:
    """Give a known class's own name, without its package."""
    kind = name.rpartition(".")[2]
    if kind not in (*_KNOWN, *_BESIDE) or not name.startswith(
        ("org.apache.spark.ml.", "pyspark.ml.", "xgboost.spark.")
    ):
        raise refuse_step(kind, _KNOWN)
    return kind


def _flattened(stages: Sequence[Any]) -> Iterator[Any]:
    for stage in stages:
        kind = check_name(f"{type(stage).__module__}.{type(stage).__name__}")
        yield from _flattened(stage.stages) if kind == "PipelineModel" else [stage]


class Stages:
    """Where Spark would fail on a value or drop its row, these act as `handleInvalid=keep`."""

    def __init__(self, stages: Sequence[Any]) -> None:
        stages = list(_flattened(stages))
        classifiers = [stage for stage in stages if type(stage).__name__ in _CLASSIFIERS]
        if len(classifiers) != 1:
            raise InputError(
                f"The pipeline holds {len(classifiers)} forests, and leafcal calibrates one."
            )
        (self.classifier,) = classifiers
        self._stages = stages
        self.labels: dict[str, tuple[str, ...]] = {}  # of the columns that an indexer reads
        self.special: dict[str, list[float]] = {}
        self.types: dict[str, pa.DataType] = {}  # known once there is a table
        self._plain: set[str] = set()
        self._used = [self.classifier]

        self.forest = trees.of(self.classifier)
        parts = self._parts = [
            part for name in self.forest.columns for part in self._parts_of(name, self.classifier)
        ]
        self.columns = list(dict.fromkeys(part.column for part in parts))
        self.sources = [
            self.columns.index(part.column) for part in parts for _ in range(part.width)
        ]
        if len(self.sources) != self.forest.n_features or self._plain & self.labels.keys():
            raise InputError(
                "The pipeline reads a column that is a vector already, or one both as a number and "
                f"as a category.\nCalibrate a column of its scores, with {option('score-column')}."
            )
        self.needed = [stage for stage in stages if stage in self._used]
        self.unread = {name: value for name, value in self._inputs() if name not in self.columns}
        self.classes: Sequence[object] = range(self.forest.n_classes)
        if of_label := self._maker(self.classifier.getLabelCol(), self.classifier):
            indexer, place = of_label
            self.classes = (
                indexer.labelsArray[place] if hasattr(indexer, "labelsArray") else self.classes
            )

    def run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classifier's inputs; and rows x columns, where Spark would not have got so far."""
        entries, fails = [], np.zeros(rows.shape, dtype=bool)
        for part in self._parts:
            place = self.columns.index(part.column)
            values, failed = part.compute(rows[:, place])
            entries.append(values)
            fails[:, place] |= failed
        return np.column_stack(entries), fails

    def _inputs(self) -> Iterator[tuple[str, object]]:
        """The table's columns that the stages read, each with a value that they take."""
        for stage in self.needed[:-1]:
            for place, name in enumerate(_columns(stage, "input")):
                if not self._maker(name, stage):
                    yield (
                        name,
                        stage.labelsArray[place][0] if hasattr(stage, "labelsArray") else 0.0,
                    )

    def _maker(self, name: str, reader: Any) -> tuple[Any, int] | None:
        """The last stage before `reader` that writes a column, and which of its outputs that is.

        An imputer may write the very column that it reads.
        """
        for stage in reversed(self._stages[: self._stages.index(reader)]):
            if name in (outputs := _columns(stage, "output")):
                return stage, outputs.index(name)
        return None

    def _parts_of(self, name: str, reader: Any) -> list[_Part]:
        if not (maker := self._maker(name, reader)):
            self._plain.add(name)
            return [_Part(name, _as_it_is)]
        stage, place = maker
        self._used.append(stage)
        inputs, kind = _columns(stage, "input"), type(stage).__name__
        is_strict = stage.hasParam("handleInvalid") and stage.getHandleInvalid() != "keep"
        if kind == "VectorAssembler":
            parts = [part for inner in inputs for part in self._parts_of(inner, stage)]
            return [_then(part, partial(_assembled, is_strict), part.width) for part in parts]
        if kind == "StringIndexerModel" and not self._maker(inputs[place], stage):
            return [self._indexed(inputs[place], stage.labelsArray[place], is_strict)]
        parts = self._parts_of(inputs[place], stage)
        if kind in SCALERS:
            return _by_entry(parts, partial(_scaled, SCALERS[kind](stage)))
        if kind == "VectorIndexerModel":
            return self._vector_indexed(parts, stage.categoryMaps, is_strict)
        part = parts[0]
        if kind == "OneHotEncoderModel":
            size = stage.categorySizes[place]
            self.special.setdefault(part.column, []).extend(map(float, range(size)))
            width = size + (not is_strict) - stage.getDropLast()
            return [_then(part, partial(_one_hot, size, width, is_strict), width)]
        if kind == "ImputerModel":
            if not np.isnan(mark := stage.getMissingValue()):
                self.special.setdefault(part.column, []).append(mark)
            surrogate = stage.surrogateDF.first()[inputs[place]]
            return [_then(part, partial(self._imputed, inputs[place], mark, surrogate), 1)]
        raise refuse_step(
            f"{kind}, where it reads {shown(inputs[place])} from another step", _KNOWN
        )

    def _indexed(self, column: str, labels: Sequence[str], is_strict: bool) -> _Part:
        known = self.labels.setdefault(column, tuple(labels))
        index_of = {label: index for index, label in enumerate(labels)}
        by_code = np.array(
            [*(index_of.get(label, len(labels)) for label in known), len(labels)], float
        )

        def compute(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            index = by_code[np.nan_to_num(codes, nan=-1).astype(int)]
            return index, is_strict & (index == len(labels))

        return _Part(column, compute)

    def _vector_indexed(
        self, parts: list[_Part], maps: Mapping[int, Mapping[float, int]], is_strict: bool
    ) -> list[_Part]:
        columns = [part.column for part in parts for _ in range(part.width)]
        for entry, index_of in maps.items():
            self.special.setdefault(columns[entry], []).extend(index_of)

        def compute(entries: slice, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, fails = values.copy(), np.zeros(len(values), dtype=bool)
            for column, entry in zip(values.T, range(entries.start, entries.stop), strict=True):
                if index_of := maps.get(entry):
                    column[:] = [index_of.get(value, len(index_of)) for value in column.tolist()]
                    fails |= is_strict & (column == len(index_of))
            return values, fails

        return _by_entry(parts, compute)

    def _imputed(
        self, name: str, mark: float, surrogate: float, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Spark casts the surrogate to the column's own type."""
        kind = self.types.get(name, pa.float64())
        if pa.types.is_integer(kind):
            surrogate = np.trunc(surrogate)
        elif kind == pa.float32():
            surrogate = float(np.float32(surrogate))
        # A NaN stays unless it is the mark. leafcal cannot tell it from a null, which never stays.
        return _as_it_is(np.where(np.isnan(values) | (values == mark), surrogate, values))


def _columns(stage: Any, side: str) -> list[str]:
    many = f"{side}Cols"
    is_many = stage.hasParam(many) and stage.isSet(many)
    return stage.getOrDefault(many) if is_many else [stage.getOrDefault(f"{side}Col")]


def _then(part: _Part, step: _Compute, width: int) -> _Part:
    def compute(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, failed = part.compute(values)
        values, failed_now = step(values)
        return values, failed | failed_now

    return _Part(part.column, compute, width)


def _by_entry(
    parts: list[_Part], step: Callable[[slice, np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> list[_Part]:
    """A stage that reads a vector. `step` takes a part's places in it, and rows x those entries."""

    def on_part(entries: slice, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return step(entries, values.reshape(len(values), entries.stop - entries.start))

    ends = accumulate(part.width for part in parts)
    return [
        _then(part, partial(on_part, slice(end - part.width, end)), part.width)
        for part, end in zip(parts, ends, strict=True)
    ]


def _scaled(line: Line, entries: slice, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shift, scale, offset = (term[entries] for term in line)
    return _as_it_is((values - shift) * scale + offset)


def _as_it_is(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values, np.zeros(len(values), dtype=bool)


def _assembled(is_strict: bool, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values, is_strict & np.isnan(values).reshape(len(values), -1).any(axis=1)


def _one_hot(
    size: int, width: int, is_strict: bool, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_known = np.isin(values, np.arange(size))
    entries = np.where(is_known, values, size)[:, None] == np.arange(width)
    return entries.astype(np.float64), ~is_known & (is_strict | (values % 1 != 0))
