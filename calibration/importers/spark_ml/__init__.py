"""Keep a fitted Spark ML pipeline."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml import PipelineModel
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from calibration import extras
from calibration.classic.session import active
from calibration.importers.spark_ml.stages import Stages, check_name
from calibration.errors import InputError
from calibration.features import Feature, as_arrow
from calibration.forest.arrays import Forest
from calibration.importers.base import as_scores
from calibration.importers.folding import Preprocessing
from calibration.importers.pipeline import PipelineImporter
from calibration.outages import is_outage
from calibration.spark import compat
from calibration.spark.columns import named
from calibration.spark.failures import short_cause
from calibration.tables.location import literal

_SEARCHES = (".CrossValidatorModel", ".TrainValidationSplitModel")


def _classes(session: SparkSession, folders: str) -> list[str]:
    stages = session.read.option("pathGlobFilter", "part-*").json(f"{folders}/metadata")
    return [str(name) for (name,) in stages.select("class").collect()]


def _load(session: SparkSession, folder: str) -> Any:
    """The stages' classes are checked first, as Spark would import whichever the folder names."""
    try:
        level = literal(folder)
        classes = _classes(session, level)
        if any(name.endswith(_SEARCHES) for name in classes):
            return _load(session, f"{folder}/bestModel")
        kinds = [*map(check_name, classes)]
        if kinds == ["SparkXGBClassifierModel"]:
            extras.require("xgboost", extra="xgboost")
            return import_module("xgboost.spark").SparkXGBClassifierModel.load(folder)
        while "PipelineModel" in kinds:
            level = f"{level}/stages/*"
            kinds = [*map(check_name, _classes(session, level))]
        return PipelineModel.load(folder)
    except (PySparkException, Py4JJavaError, KeyError, NotImplementedError) as error:
        if is_outage(error):
            raise
        raise InputError(
            f"{folder} is not a saved Spark ML PipelineModel: {short_cause(error)}\n"
            "Give the folder that a fitted pipeline's save wrote."
        ) from None


class SparkPipeline(PipelineImporter):
    def __init__(self, model: Any) -> None:
        """`model` may be the URI of a saved pipeline."""
        session = active("Running a Spark ML pipeline")
        model = _load(session, model) if isinstance(model, str) else model
        model = getattr(model, "bestModel", model)  # of a search
        if hasattr(model, "features_cols") and model.getOrDefault("features_cols"):
            model = PipelineModel([model])
        if not isinstance(model, PipelineModel):
            raise InputError(
                f"This is a {type(model).__name__}, and leafcal takes a fitted PipelineModel.\n"
                "Give the whole pipeline, with the VectorAssembler that names its columns."
            )
        self._session, self._stages = session, Stages(model.stages)
        n_classes = len(self._stages.classes)
        self.kind, self._forest, self.leaf_sizes = self._stages.forest.convert(n_classes)
        self.n_outputs, self.tolerance = self._forest.n_outputs, self._stages.forest.tolerance
        self.may_be_monotone = self.kind == "xgboost"
        self.classes, self.known_columns = self._stages.classes, self._stages.columns

    def columns(self, offered: Sequence[str]) -> list[str]:
        return list(self.known_columns)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        labels = self._stages.labels
        self._stages.types = dict(
            zip(self.known_columns, (column.type for column in sampled.values()), strict=True)
        )
        return [
            Feature(name, "category", labels[known], keeps_unseen=True, exact_case=True)
            if known in labels
            else Feature(name, "number")
            for name, known in zip(sampled, self.known_columns, strict=True)
        ]

    def _parts(self, matrix: np.ndarray, given: pd.DataFrame) -> tuple[Forest, Preprocessing]:
        stages, names = self._stages, list(self.known_columns)
        sizes = [len(stages.labels[name]) if name in stages.labels else None for name in names]
        special = {
            place: stages.special[name]
            for place, name in enumerate(names)
            if name in stages.special and sizes[place] is None
        }
        narrow = {
            place: np.float32
            for place, name in enumerate(names)
            if stages.types[name] == pa.float32()
        }
        return self._forest, Preprocessing(
            lambda rows: stages.run(rows)[0], stages.sources, sizes, special, narrow
        )

    def _accepted(self, rows: np.ndarray) -> np.ndarray:
        for place, name in enumerate(self.known_columns):
            if (
                pa.types.is_integer(kind := self._stages.types[name])
                and name not in self._stages.labels
            ):
                most = 2.0 ** min(kind.bit_width - 1, 53) - 1
                rows[:, place] = np.ceil(rows[:, place]).clip(-most, most)
        fails = self._stages.run(rows)[1]
        return np.where(fails, rows[fails.argmin(axis=0), np.arange(rows.shape[1])], rows)

    def _scores_of_made_up(self, rows: np.ndarray) -> np.ndarray:
        named_values = zip(self.known_columns, rows.T, strict=True)
        return self._transform([self._as_given(name, values) for name, values in named_values])

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        """pandas widens whole numbers that have gaps, so each column gets its own type back."""
        numbers = np.column_stack([feature.read(rows[feature.name]) for feature in features])
        if self._stages.run(numbers.astype(np.float64))[1].any():
            raise ValueError("a stage would fail on some of their values, or drop the rows")
        types = (getattr(kind, "value_type", kind) for kind in self._stages.types.values())
        columns = (as_arrow(rows[feature.name]) for feature in features)
        return self._transform([one.cast(kind) for one, kind in zip(columns, types, strict=True)])

    def _transform(self, columns: Sequence[pa.Array]) -> np.ndarray:
        frame = compat.from_arrow(self._session, pa.table(columns, list(self.known_columns)))
        frame = frame.withColumns(
            {name: F.lit(value) for name, value in self._stages.unread.items()}
        )
        for stage in self._stages.needed:
            frame = stage.transform(frame)
        probability = vector_to_array(named(self._stages.classifier.getProbabilityCol()))
        found = compat.to_arrow(frame.select(probability)).column(0).to_pylist()
        return as_scores(np.array(found)[:, : len(self.classes)])

    def _as_given(self, name: str, values: np.ndarray) -> pa.Array:
        if name in self._stages.labels:
            choices = pa.array([*self._stages.labels[name], "\0unseen"])
            return choices.take(
                pa.array(np.nan_to_num(values).astype(int) % len(choices), mask=np.isnan(values))
            )
        kind, numbers = self._stages.types[name], pa.array(values, from_pandas=True)
        return (
            numbers.cast(kind)
            if pa.types.is_signed_integer(kind) or kind == pa.float32()
            else numbers
        )
