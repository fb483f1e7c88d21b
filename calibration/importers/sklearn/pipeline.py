"""Import a fitted scikit-learn Pipeline, or a histogram booster that encodes its own categories.

A pipeline takes *columns*, and gives its forest *inputs*. The columns that some input comes from
become leafcal's features. The pipeline is asked about the others too, with made-up values.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from calibration import names
from calibration.errors import InputError, first_line, shown
from calibration.features import Feature, take_columns
from calibration.importers import exactness
from calibration.importers.base import (
    Columns,
    Converted,
    ImportedForest,
    Table,
    as_scores,
    refusal,
    refuse_features,
)
from calibration.importers.fitted import unwrapped
from calibration.importers.folding import Domain, Preprocessing, with_missing
from calibration.importers.pipeline import PipelineImporter
from calibration.importers.sklearn.dtypes import GivenColumn, category_text
from calibration.importers.sklearn.steps import Lineage, Trace

_CHECKED_ROWS = 1000
_Steps = list[tuple[str, BaseEstimator]]


class PipelineParts(NamedTuple):
    """A model taken apart. For a forest alone, all three estimators are the model itself."""

    whole: BaseEstimator
    steps: _Steps  # copies of those that run at scoring, before `forest`
    forest: BaseEstimator
    own_encoder: _Steps  # the step inside a histogram booster that has categories
    bare_forest: BaseEstimator  # the forest without that step


def split_pipeline(model: BaseEstimator) -> PipelineParts:
    """Take a model apart into its preprocessing and its forest, through any nested pipelines."""
    steps = []
    forest = model
    while isinstance(forest, Pipeline):
        for name, step in deepcopy(forest.steps[:-1]):
            is_sampler = hasattr(step, "fit_resample")  # imbalanced-learn's only act at training
            if step not in (None, "passthrough") and not is_sampler:
                steps.append((name, step))
        forest = unwrapped(forest.steps[-1][1])
    encoder = getattr(forest, "_preprocessor", None)
    if encoder is None:
        return PipelineParts(model, steps, forest, [], forest)
    bare = copy(forest)
    bare._preprocessor = None
    bare.is_categorical_ = forest._is_categorical_remapped
    vars(bare).pop("feature_names_in_", None)
    return PipelineParts(model, steps, forest, [("categorical_features", encoder)], bare)


class SklearnPipeline(PipelineImporter):
    """Imports a scikit-learn pipeline, by running its own steps on values of leafcal's choice."""

    trees: Converted
    # By input: the values of a pandas category that the forest codes itself. `features` finds them.
    _forest_categories: Mapping[int, Sequence[object]] = {}
    _given: list[GivenColumn]  # for each column, once `convert` has seen the table

    def __init__(
        self,
        parts: PipelineParts,
        converted: Converted,
        classes: Sequence[object],
        features: Sequence[str],
    ) -> None:
        first, stored_names = parts.forest, converted.names
        if parts.steps:
            first, stored_names = parts.steps[0][1], None
        stored_names = getattr(first, "feature_names_in_", stored_names)
        super().__init__(converted, classes, has_names=stored_names is not None)
        if features and self.has_names:
            raise refuse_features()
        self._parts = parts
        self._names = list(features if stored_names is None else stored_names)  # of the columns
        self._n_columns = getattr(first, "n_features_in_", 0) or len(self._names)

        self._trace = Trace()
        self._inputs = [Lineage(column) for column in range(self._n_columns)]
        for name, step in parts.steps + parts.own_encoder:
            self._inputs = self._trace.follow(step, name, self._inputs)
        if len(self._inputs) > converted.n_features:
            raise refusal(
                f"The pipeline gives its forest {len(self._inputs)} inputs, of which that has kept "
                f"{converted.n_features}, as after drop_unused_features.",
                "Keep them all",
            )
        self._feature_columns = sorted({lineage.column for lineage in self._inputs})
        self._sources = [self._feature_columns.index(lineage.column) for lineage in self._inputs]
        self.known_columns = self._feature_names() if self.has_names else features

    def _feature_names(self) -> list[str]:
        """Name the pipeline's columns that some input of the forest comes from."""
        return [self._names[column] for column in self._feature_columns]

    def columns(self, offered: Sequence[str]) -> list[str]:
        if not self.has_names:
            self._names = self._columns_by_position(self._n_columns, offered)
        return self._feature_names()

    def features(self, sampled: Columns) -> Sequence[Feature]:
        self._trace_forest(sampled)
        features = []
        for column, name in zip(self._feature_columns, sampled, strict=True):
            nulls = {value is None for value in self._trace.categories[column] if pd.isna(value)}
            if len(nulls) > 1:
                raise InputError(
                    f"The pipeline tells None from NaN in {shown(name)}, and a table has one kind "
                    "of missing value.\nFit it on a column that holds only one of the two."
                )
            feature = Feature(name, "number")
            categories = self._categories(column)
            if categories is not None:
                texts = tuple(category_text(value, sampled[name].type) for value in categories)
                feature = Feature(name, "category", texts, keeps_unseen=True, exact_case=True)
            features.append(feature)
        return features

    def _trace_forest(self, sampled: Columns) -> None:
        """Add to the trace the pandas categories that reach LightGBM or XGBoost unchanged."""
        feature_names = list(sampled)
        inputs = {}
        for index, lineage in enumerate(self._inputs):
            name = feature_names[self._sources[index]]
            values = sampled[name]
            if lineage.is_coded or lineage.is_scaled:
                values = pa.nulls(1, pa.float64())
            inputs[f"{name}, input {index}"] = values
        self._forest_categories, assumed = self.trees.categories(inputs)
        self._assumed_categories = [self._sources[index] for index in assumed]
        for index, categories in self._forest_categories.items():
            self._mark_as_category(index, categories)

    def _mark_as_category(self, index: int, categories: Sequence[object]) -> None:
        """Note that the forest itself codes one of its inputs, and knows these values of it."""
        lineage = self._inputs[index]
        self._trace.categories[lineage.column] += categories
        self._inputs[index] = lineage._replace(is_coded=True)

    def _categories(self, column: int) -> list[object] | None:
        """List a column's categories, or give None if it has none or is also read as a number."""
        is_number = any(
            lineage.column == column and not lineage.is_coded for lineage in self._inputs
        )
        if is_number or not self._trace.categories[column]:
            return None
        return self._trace.known_values(column)

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        steps = self._preprocessing(rows)
        sample = matrix[:_CHECKED_ROWS]
        exactness.check(self.trees, self._transform(sample))
        inner = self.trees.forest
        if self.kind == "xgboost" and sparse.issparse(self._run(self._parts.steps, sample)):
            inner = with_missing(inner, 0.0)
        return self._fold(features, inner, steps, matrix)

    def _preprocessing(self, rows: pd.DataFrame) -> Preprocessing:
        """Learn the columns' types from the user's rows, and describe the steps for folding."""
        self._given = [self._given_column(column, rows) for column in range(self._n_columns)]
        domains = []
        for column in self._feature_columns:
            given = self._given[column]
            if given.categories is None:
                special = cast(list[float], self._trace.known_values(column))
                domains.append(Domain(special=special, dtype=given.float_type))
            else:
                domains.append(Domain(len(given.categories)))
        return Preprocessing(self._transform, self._sources, domains)

    def _given_column(self, column: int, rows: pd.DataFrame) -> GivenColumn:
        """Describe a column by its type in the user's rows, and by what the steps look for."""
        dtype = np.dtype(float)
        if names.has(rows, self._names[column]):
            dtype = take_columns(rows, [self._names[column]], "feature")[0].dtype
        knows_none = any(value is None for value in self._trace.categories[column])
        missing = self._trace.mark_for_nan.get(column, None if knows_none else np.nan)
        as_objects = column in self._trace.object_columns or isinstance(missing, str | None)
        return GivenColumn(dtype, self._categories(column), missing, as_objects)

    def _make_acceptable(self, matrix: np.ndarray) -> np.ndarray:
        for values, column in zip(matrix.T, self._feature_columns, strict=True):
            if self._given[column].is_narrow_integer:
                values[:] = self._given[column].nearest_integers(values)
        if not self.trees.takes_missing:
            rows, inputs = np.nonzero(np.isnan(self._transform(matrix)))
            matrix[rows, np.take(self._sources, inputs)] = 0
        return matrix

    def _predict(self, matrix: np.ndarray) -> np.ndarray:
        table = self._run(self._parts.steps, matrix)
        if sparse.issparse(table) and self.kind != "xgboost":
            table = table.toarray()  # scikit-learn's forests take NaN only so
        with _running_pipeline():
            return as_scores(self._parts.forest.predict_proba(table), self.trees.scored_classes)

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            probabilities = self._parts.whole.predict_proba(self._table_of_rows(rows))
        return as_scores(probabilities, self.trees.scored_classes)

    def _table_of_rows(self, rows: pd.DataFrame) -> Table:
        """Arrange the user's rows for the pipeline. A column that is no feature may be absent."""
        columns = []
        for name, given in zip(self._names, self._given, strict=True):
            if names.has(rows, name):
                columns += take_columns(rows, [name], "feature")
            else:
                columns.append(given.series(np.zeros(len(rows))))
        return self._table(columns)

    def _transform(self, matrix: np.ndarray) -> np.ndarray:
        """Compute rows x inputs, each in the user's own types wherever those can hold its value."""
        features = zip(self._feature_columns, matrix.T, strict=True)
        is_held = np.column_stack(
            [self._given[column].can_hold(values) for column, values in features]
        )
        inputs = self._input_matrix(matrix, widened=False)
        if is_held.all():
            return inputs
        return np.where(is_held[:, self._sources], inputs, self._input_matrix(matrix, widened=True))

    def _input_matrix(self, matrix: np.ndarray, *, widened: bool) -> np.ndarray:
        """Run all steps, and give their output as doubles, with a category as its codes."""
        table = self._run(self._parts.steps + self._parts.own_encoder, matrix, widened=widened)
        for index in self._forest_categories:
            codes = table.iloc[:, index].cat.codes
            table.isetitem(index, np.where(codes < 0, np.nan, codes))
        with _running_pipeline():
            if isinstance(table, pd.DataFrame):
                return table.to_numpy(np.float64, na_value=np.nan)
            if sparse.issparse(table):
                table = table.toarray()
            return np.asarray(table, np.float64)

    def _run(self, steps: _Steps, matrix: np.ndarray, *, widened: bool = False) -> Any:
        """Run steps on rows of leafcal's numbers. `widened` is as in `GivenColumn.series`.

        The result is whatever the last step gives: a frame, a matrix or a sparse matrix.
        """
        numbers = np.zeros((self._n_columns, len(matrix)))
        numbers[self._feature_columns] = matrix.T
        with _running_pipeline():
            columns = zip(self._given, numbers, strict=True)
            table: Any = self._table(
                [given.series(values, widened=widened) for given, values in columns]
            )
            for _, step in steps:
                table = step.transform(table)
        # A value that the forest does not know becomes missing.
        for index, categories in self._forest_categories.items():
            table.isetitem(index, pd.Categorical(table.iloc[:, index]).set_categories(categories))
        return table

    def _table(self, columns: Sequence[pd.Series]) -> Table:
        """Join columns into what the pipeline was fitted on: a frame with names, or a matrix."""
        table = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
        if self.has_names:
            return table.set_axis(self._names, axis=1)
        return table.to_numpy()


@contextmanager
def _running_pipeline() -> Iterator[None]:
    """Turn a pipeline's errors into a refusal, and hide its warnings of made-up values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, TypeError) as error:
        raise refusal(
            f"leafcal cannot run this pipeline on the table's columns: {first_line(error)}",
            "Let each column reach the forest as numbers",
        ) from error
