"""Import a fitted Spark ML pipeline.

stages.py restates its feature stages in NumPy, and trees.py converts its forest. What needs the JVM
or a session is handed in by `calibration.classic.spark_ml`.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features import Feature, as_arrow
from calibration.importers.base import Columns, ImportedForest, Json, as_scores, refusal
from calibration.importers.folding import Domain, Preprocessing
from calibration.importers.pipeline import PipelineImporter
from calibration.importers.spark_ml.stages import Stage, Stages
from calibration.importers.spark_ml.trees import convert_classifier


class SparkPipeline(PipelineImporter):
    """Imports the stages of a fitted `PipelineModel`.

    `read_trees` gives the nodes of each tree of one of Spark's own forests. `predict` has Spark
    run some stages on a table, and gives the last one's probabilities as rows x classes.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        read_trees: Callable[[Stage], list[list[Json]]],
        predict: Callable[[Sequence[Stage], pa.Table], np.ndarray],
    ) -> None:
        self._stages = Stages(stages)
        self._spark_predict = predict
        labels = self._stages.class_labels()
        trees = convert_classifier(self._stages.classifier, len(labels), read_trees)
        super().__init__(trees, labels or range(max(trees.forest.n_outputs, 2)))
        self.known_columns = self._stages.columns
        if len(self._stages.sources) != trees.n_features or self._stages.has_mixed_column():
            raise refusal(
                "The pipeline reads a column that is a vector already, or one both as a number and "
                "as a category."
            )

    def features(self, sampled: Columns) -> Sequence[Feature]:
        features = []
        for column, name in zip(self.known_columns, sampled, strict=True):
            self._stages.types[column] = sampled[name].type
            feature = Feature(name, "number")
            if column in self._stages.labels:
                labels = self._stages.labels[column]
                feature = Feature(name, "category", labels, keeps_unseen=True, exact_case=True)
            features.append(feature)
        return features

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        stages = self._stages
        domains = []
        for index, column in enumerate(self.known_columns):
            if column in stages.labels:
                domains.append(Domain(len(stages.labels[column])))
            else:
                dtype = np.float32 if stages.types[column] == pa.float32() else np.float64
                domains.append(Domain(special=stages.special[index], dtype=dtype))
        steps = Preprocessing(lambda matrix: stages.run(matrix)[0], stages.sources, domains)
        return self._fold(features, self.trees.forest, steps, matrix)

    def _make_acceptable(self, matrix: np.ndarray) -> np.ndarray:
        for values, column in zip(matrix.T, self.known_columns, strict=True):
            column_type = self._stages.types[column]
            if pa.types.is_integer(column_type) and column not in self._stages.labels:
                largest = 2.0 ** min(column_type.bit_width - 1, 53) - 1
                values[:] = np.ceil(values).clip(-largest, largest)
        _, is_invalid = self._stages.run(matrix)
        first_valid = matrix[is_invalid.argmin(axis=0), np.arange(matrix.shape[1])]
        return np.where(is_invalid, first_valid, matrix)

    def _predict(self, matrix: np.ndarray) -> np.ndarray:
        return self._ask_spark(list(map(self._as_column, self.known_columns, matrix.T)))

    def _as_column(self, column: str, values: np.ndarray) -> pa.Array:
        """Turn leafcal's numbers or codes into a column of the type that the stages are given."""
        if column in self._stages.labels:
            texts = pa.array([*self._stages.labels[column], "\0unseen"])
            codes = np.nan_to_num(values).astype(int) % len(texts)
            return texts.take(pa.array(codes, mask=np.isnan(values)))
        numbers = pa.array(values, from_pandas=True)
        column_type = self._stages.types[column]
        if pa.types.is_signed_integer(column_type) or column_type == pa.float32():
            return numbers.cast(column_type)
        return numbers

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        matrix = np.column_stack([feature.read(rows[feature.name]) for feature in features])
        _, is_invalid = self._stages.run(matrix.astype(np.float64))
        if is_invalid.any():
            raise ValueError("a stage would fail on some of their values, or drop the rows")
        # pandas widens whole numbers that have gaps, so each column gets its own type back.
        columns = []
        for feature, column_type in zip(features, self._stages.types.values(), strict=True):
            plain_type = getattr(column_type, "value_type", column_type)
            columns.append(as_arrow(rows[feature.name]).cast(plain_type))
        return self._ask_spark(columns)

    def _ask_spark(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """Have Spark's own stages score a column for each feature, and give `(K, n)` scores."""
        table = pa.table(columns, self.known_columns)
        for name, value in self._stages.other_columns().items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        probabilities = self._spark_predict(self._stages.needed, table)
        return as_scores(probabilities[:, : len(self.classes)])
