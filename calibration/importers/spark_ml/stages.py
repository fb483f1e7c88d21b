"""Restate a Spark ML pipeline's feature stages in NumPy, as functions of the user's own columns.

Where Spark would fail on a value or drop its row, these act as with `handleInvalid=keep`. They do
their arithmetic in Spark's own order, so that they round alike.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calibration.errors import InputError, shown
from calibration.importers.pipeline import refuse_step

Stage = Any  # a fitted stage of pyspark.ml, whose classes are known here only by their names
_Function = Callable[[np.ndarray], np.ndarray]

_PACKAGES = ("org.apache.spark.ml.", "pyspark.ml.", "xgboost.spark.")
_SCALERS = ("StandardScalerModel", "RobustScalerModel", "MinMaxScalerModel", "MaxAbsScalerModel")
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
    *_SCALERS,
    "PipelineModel",
    *_CLASSIFIERS,
)
_IGNORED = ("IndexToString",)  # which names the predicted class, and changes no probability


class _Column(NamedTuple):
    """A column inside the pipeline, as a vector of entries. A number is a vector of one.

    `compute` takes the entries of its `inputs` side by side, as rows x entries, and gives its own.
    `is_invalid` marks those input entries at which Spark would fail or drop the row. A column with
    no inputs is a feature.
    """

    sources: list[int]  # the feature behind each entry
    inputs: Sequence["_Column"] = ()
    compute: _Function = np.asarray
    is_invalid: _Function | None = None


def checked_kind(class_name: str) -> str:
    """Give the name of a stage's class without its package, or refuse a class that is not known."""
    kind = class_name.rpartition(".")[2]
    if kind not in _KNOWN + _IGNORED or not class_name.startswith(_PACKAGES):
        raise refuse_step(kind, _KNOWN)
    return kind


class Stages:
    """A pipeline's stages, traced back from its classifier to the table's columns."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = list(_flattened(stages))
        classifiers = [stage for stage in self._stages if type(stage).__name__ in _CLASSIFIERS]
        if len(classifiers) != 1:
            raise InputError(
                f"The pipeline holds {len(classifiers)} forests, and leafcal calibrates one."
            )
        self.classifier = classifiers[0]
        self.columns: list[str] = []  # the table's columns that become features
        self.labels: dict[str, tuple[str, ...]] = {}  # the categories of those that are indexed
        self.types: dict[str, pa.DataType] = {}  # filled in by the caller, once there is a table
        self.special: defaultdict[int, list[float]] = defaultdict(list)  # see `Domain`; by feature
        self._number_columns: set[str] = set()
        self._traced = [self.classifier]

        names = feature_columns(self.classifier) or [self.classifier.getFeaturesCol()]
        inputs = [self._trace(name, self.classifier) for name in names]
        self.sources = _sources(inputs)  # the feature behind each of the classifier's inputs
        self._vector = _Column(self.sources, inputs)
        self.needed = [stage for stage in self._stages if stage in self._traced]

    def has_mixed_column(self) -> bool:
        """Whether some column is read both as a number and as a category."""
        return not self._number_columns.isdisjoint(self.labels)

    def class_labels(self) -> Sequence[str]:
        """List the classes' names if an indexer made the label, and else none."""
        stage, position = self._writer(self.classifier.getLabelCol(), self.classifier)
        return stage.labelsArray[position] if hasattr(stage, "labelsArray") else ()

    def other_columns(self) -> dict[str, object]:
        """Give a valid value for each column that a needed stage reads, but that is no feature."""
        values = {}
        for stage in self.needed[:-1]:
            for position, name in enumerate(_column_names(stage, "input")):
                writer, _ = self._writer(name, stage)
                if writer is None and name not in self.columns:
                    is_indexer = hasattr(stage, "labelsArray")
                    values[name] = stage.labelsArray[position][0] if is_indexer else 0.0
        return values

    def run(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the classifier's inputs from rows x features, and mark the invalid values."""
        is_invalid = np.zeros(matrix.shape, dtype=bool)

        def evaluate(column: _Column) -> np.ndarray:
            """Compute a column as rows x entries, and mark in `is_invalid` what Spark refuses."""
            if not column.inputs:
                return matrix[:, column.sources]
            entries = np.hstack(list(map(evaluate, column.inputs)))
            if column.is_invalid:
                rows, positions = np.nonzero(column.is_invalid(entries))
                is_invalid[rows, np.take(_sources(column.inputs), positions)] = True
            return column.compute(entries)

        return evaluate(self._vector), is_invalid

    def _writer(self, name: str, reader: Stage) -> tuple[Stage, int]:
        """Find the last stage before `reader` that writes a column, and which of its outputs it is.

        The stage is None for a column of the table. An imputer may write the column that it reads.
        """
        for stage in reversed(self._stages[: self._stages.index(reader)]):
            outputs = _column_names(stage, "output")
            if name in outputs:
                return stage, outputs.index(name)
        return None, 0

    def _feature(self, name: str) -> _Column:
        """Take one of the table's own columns as a feature."""
        if name not in self.columns:
            self.columns.append(name)
        return _Column([self.columns.index(name)])

    def _trace(self, name: str, reader: Stage) -> _Column:
        """Work out how the column that a stage reads is computed from the features."""
        stage, position = self._writer(name, reader)
        if stage is None:
            self._number_columns.add(name)
            return self._feature(name)
        self._traced.append(stage)
        kind = type(stage).__name__
        input_names = _column_names(stage, "input")
        is_strict = stage.hasParam("handleInvalid") and stage.getHandleInvalid() != "keep"
        if kind == "VectorAssembler":
            inputs = [self._trace(input_name, stage) for input_name in input_names]
            return _Column(_sources(inputs), inputs, is_invalid=np.isnan if is_strict else None)
        input_name = input_names[position]
        if kind == "StringIndexerModel" and self._writer(input_name, stage)[0] is None:
            return self._indexed(input_name, stage.labelsArray[position], is_strict)
        column = self._trace(input_name, stage)
        if kind in _SCALERS:
            shift, scale, offset = _scaling(stage, kind)
            return _Column(
                column.sources, [column], lambda values: (values - shift) * scale + offset
            )
        if kind == "VectorIndexerModel":
            return self._vector_indexed(column, stage.categoryMaps, is_strict)
        if kind == "OneHotEncoderModel":
            return self._one_hot(
                column, stage.categorySizes[position], stage.getDropLast(), is_strict
            )
        if kind == "ImputerModel":
            return self._imputed(column, input_name, stage)
        raise refuse_step(f"{kind}, where it reads {shown(input_name)} from another step", _KNOWN)

    def _indexed(self, name: str, labels: Sequence[str], is_strict: bool) -> _Column:
        """Restate a StringIndexer, which gives an unseen or missing value the last index."""
        categories = self.labels.setdefault(name, tuple(labels))  # another may have come first
        unseen = len(labels)
        index_of = {label: index for index, label in enumerate(labels)}
        by_code = np.array([index_of.get(text, unseen) for text in categories] + [unseen], float)

        def compute(codes: np.ndarray) -> np.ndarray:
            return by_code[np.nan_to_num(codes, nan=-1).astype(int)]

        def is_invalid(codes: np.ndarray) -> np.ndarray:
            return is_strict & (compute(codes) == unseen)

        feature = self._feature(name)
        return _Column(feature.sources, [feature], compute, is_invalid)

    def _vector_indexed(
        self, column: _Column, maps: dict[int, dict[float, int]], is_strict: bool
    ) -> _Column:
        """Restate a VectorIndexer, whose `maps` number the known values of some of the entries."""
        unseen = np.full(len(column.sources), np.nan)
        for entry, index_of in maps.items():
            self.special[column.sources[entry]] += index_of
            unseen[entry] = len(index_of)

        def compute(values: np.ndarray) -> np.ndarray:
            indexed = values.copy()
            for entry, index_of in maps.items():
                indexed[:, entry] = [
                    index_of.get(value, len(index_of)) for value in values[:, entry]
                ]
            return indexed

        def is_invalid(values: np.ndarray) -> np.ndarray:
            return is_strict & (compute(values) == unseen)

        return _Column(column.sources, [column], compute, is_invalid)

    def _one_hot(self, column: _Column, size: int, drops_last: bool, is_strict: bool) -> _Column:
        """Restate a OneHotEncoder of `size` codes. A lenient one has one more, for all others."""
        codes = np.arange(size, dtype=float)
        self.special[column.sources[0]] += codes.tolist()
        width = size + (not is_strict) - drops_last

        def compute(values: np.ndarray) -> np.ndarray:
            is_set = np.where(np.isin(values, codes), values, size) == np.arange(width)
            return is_set.astype(np.float64)

        def is_invalid(values: np.ndarray) -> np.ndarray:
            return ~np.isin(values, codes) & (is_strict | (values % 1 != 0))

        return _Column(column.sources * width, [column], compute, is_invalid)

    def _imputed(self, column: _Column, name: str, imputer: Stage) -> _Column:
        """Restate an Imputer, which fills in the nulls and its own mark in the column `name`."""
        mark = imputer.getMissingValue()
        if not np.isnan(mark):
            self.special[column.sources[0]].append(mark)
        surrogate = imputer.surrogateDF.first()[name]

        def compute(values: np.ndarray) -> np.ndarray:
            # Spark casts the surrogate to the column's own type.
            column_type = self.types.get(name, pa.float64())
            filler = surrogate
            if pa.types.is_integer(column_type):
                filler = np.trunc(surrogate)
            elif column_type == pa.float32():
                filler = float(np.float32(surrogate))
            # In Spark a NaN stays unless it is the mark. leafcal cannot tell it from a null.
            return np.where(np.isnan(values) | (values == mark), filler, values)

        return _Column(column.sources, [column], compute)


def feature_columns(classifier: Stage) -> list[str]:
    """List the columns that xgboost.spark's classifier reads in place of one vector, if any."""
    if hasattr(classifier, "features_cols"):
        return classifier.getOrDefault("features_cols")
    return []


def _flattened(stages: Sequence[Stage]) -> Iterator[Stage]:
    """List the stages, with those of nested pipelines in their place, and refuse unknown ones."""
    for stage in stages:
        if checked_kind(f"{type(stage).__module__}.{type(stage).__name__}") == "PipelineModel":
            yield from _flattened(stage.stages)
        else:
            yield stage


def _column_names(stage: Stage, side: str) -> list[str]:
    """List the columns on a stage's `side`, which is "input" or "output"."""
    plural = f"{side}Cols"
    if stage.hasParam(plural) and stage.isSet(plural):
        return stage.getOrDefault(plural)
    return [stage.getOrDefault(f"{side}Col")]


def _sources(columns: Sequence[_Column]) -> list[int]:
    """List the feature behind each entry of some columns, side by side."""
    return [source for column in columns for source in column.sources]


def _scaling(stage: Stage, kind: str) -> tuple[np.ndarray | float, ...]:
    """Give a scaler's shift, scale and offset: it computes `(value - shift) * scale + offset`."""
    if kind == "MaxAbsScalerModel":
        largest = stage.maxAbs.toArray()
        return 0.0, 1 / np.where(largest == 0, 1.0, largest), 0.0
    if kind == "MinMaxScalerModel":
        low, high = stage.getMin(), stage.getMax()
        least = stage.originalMin.toArray()
        scale = _divided(high - low, stage.originalMax.toArray() - least)
        return least, scale, np.where(scale == 0, (low + high) / 2, low)
    if kind == "StandardScalerModel":
        centre, spread = stage.mean, stage.std
        centres, scales = stage.getWithMean(), stage.getWithStd()
    else:
        centre, spread = stage.median, stage.range
        centres, scales = stage.getWithCentering(), stage.getWithScaling()
    shift = centre.toArray() if centres else 0.0
    factor = _divided(1.0, spread.toArray()) if scales else 1.0
    return shift, factor, 0.0


def _divided(numerator: float, spread: np.ndarray) -> np.ndarray:
    """Divide by each entry's spread, and give 0 for an entry that never varied."""
    return numerator / np.where(spread == 0, np.inf, spread)
