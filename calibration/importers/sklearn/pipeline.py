"""Keep a fitted scikit-learn Pipeline, or a histogram booster that encodes its own categories."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.pipeline import Pipeline

from calibration import importers, names
from calibration.errors import InputError, first_line, option, shown
from calibration.features import Feature, take_columns
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.importers.base import as_scores, by_position, refuse_features
from calibration.importers.fitted import classes_of, unwrapped
from calibration.importers.folding import Preprocessing, with_missing
from calibration.importers.pipeline import PipelineImporter
from calibration.importers.sklearn.dtypes import GivenColumn, category_text
from calibration.importers.sklearn.steps import Lineage, Trace

_CHECKED_ROWS = 1000


def last_step(model: Any) -> Any:
    return last_step(unwrapped(model.steps[-1][1])) if isinstance(model, Pipeline) else model


def has_steps(model: Any) -> bool:
    return isinstance(model, Pipeline) or getattr(model, "_preprocessor", None) is not None


class SklearnPipeline(PipelineImporter):
    def __init__(self, model: Any, features: Sequence[str] = ()) -> None:
        steps, self._model, self._last = [], model, model
        while isinstance(self._last, Pipeline):
            steps += deepcopy(self._last.steps[:-1])
            self._last = unwrapped(self._last.steps[-1][1])
        importers.library_of(self._last)
        classes = classes_of(self._last)
        self._steps = [(name, step) for name, step in steps if _runs_at_scoring(step)]
        self._own_encoder, bare = _without_encoder(self._last)
        self._inner = self._convert(bare)
        self.kind, self.n_outputs = self._inner.kind, self._inner.forest.n_outputs
        self.classes, self.leaf_sizes = self._inner.of_outputs(classes), self._inner.leaf_sizes
        self.tolerance = self._inner.tolerance
        self.notes = self._inner.notes
        self.may_be_monotone = self._inner.monotone is None or any(self._inner.monotone)

        first = self._steps[0][1] if self._steps else self._last
        own_names = getattr(first, "feature_names_in_", None if self._steps else self._inner.names)
        self.has_names = own_names is not None
        if features and self.has_names:
            raise refuse_features()
        self._names = list(features if own_names is None else own_names)
        self._n_columns = getattr(first, "n_features_in_", 0) or len(self._names)
        self._trace, origins = Trace(), [Lineage(column) for column in range(self._n_columns)]
        for name, step in (*self._steps, *self._own_encoder):
            origins = self._trace.through(step, origins, name)
        if len(origins) > self._inner.n_features:
            raise InputError(
                f"The pipeline gives its forest {len(origins)} inputs, of which that has kept "
                f"{self._inner.n_features}, as after drop_unused_features.\nKeep them all, or "
                f"calibrate a column of the pipeline's scores, with {option('score-column')}."
            )
        self._origins = origins
        self._read = sorted({origin.column for origin in origins})  # the columns that are features
        self._sources = [self._read.index(origin.column) for origin in origins]
        self._passed_on: Mapping[int, Sequence[object]] = {}  # pandas categories, by input
        self._given: list[GivenColumn] = []  # known once there is a table
        self.known_columns = [self._names[n] for n in self._read] if self.has_names else features

    def columns(self, offered: Sequence[str]) -> list[str]:
        if not self.has_names:
            self._names, notes = by_position(self._n_columns, offered, self._names)
            self.notes = [*self.notes, *notes]
        return [self._names[column] for column in self._read]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        self._find_passed_on(sampled)
        found = []
        for column, (name, values) in zip(self._read, sampled.items(), strict=True):
            nulls = {value is None for value in self._trace.categories[column] if pd.isna(value)}
            if len(nulls) > 1:
                raise InputError(
                    f"The pipeline tells None from NaN in {shown(name)}, and a table has one kind "
                    "of missing value.\nFit it on a column that holds only one of the two."
                )
            if self._is_category(column):
                texts = tuple(category_text(value, values.type) for value in self._known(column))
                found.append(Feature(name, "category", texts, keeps_unseen=True, exact_case=True))
            else:
                found.append(Feature(name, "number"))
        return found

    def _find_passed_on(self, sampled: Mapping[str, pa.Array]) -> None:
        """LightGBM and XGBoost code a pandas category themselves, if it reaches them unchanged."""
        columns = list(sampled.items())
        inputs: dict[str, pa.Array] = {}
        for origin, source in zip(self._origins, self._sources, strict=True):
            name, values = columns[source]
            is_changed = origin.is_coded or origin.is_scaled
            inputs[f"{name}, input {len(inputs)}"] = (
                pa.nulls(1, pa.float64()) if is_changed else values
            )
        found = self._inner.categories(inputs)
        self._passed_on = found.values
        self.assumed_categories = [self._sources[place] for place in found.assumed]
        for place, known in found.values.items():
            self._trace.categories[self._origins[place].column] += known
            self._origins[place] = self._origins[place]._replace(is_coded=True)

    def _is_category(self, column: int) -> bool:
        as_number = any(origin.column == column and not origin.is_coded for origin in self._origins)
        return bool(self._trace.categories[column]) and not as_number

    def _known(self, column: int) -> list[Any]:
        """The values that some step looks for in a column."""
        values = (*self._trace.categories[column], *self._trace.missing_marks[column])
        return list(dict.fromkeys(value for value in values if not pd.isna(value)))

    def _given_column(self, column: int, rows: pd.DataFrame) -> GivenColumn:
        name, trace = self._names[column], self._trace
        dtype = take_columns(rows, [name], "feature")[0].dtype if names.has(rows, name) else float
        knows_none = any(value is None for value in trace.categories[column])
        missing = trace.for_missing.get(column, None if knows_none else np.nan)
        as_objects = column in trace.as_objects or missing is None or isinstance(missing, str)
        known = self._known(column) if self._is_category(column) else None
        return GivenColumn(pd.api.types.pandas_dtype(dtype), known, missing, as_objects)

    def _parts(self, matrix: np.ndarray, given: pd.DataFrame) -> tuple[Forest, Preprocessing]:
        steps, real = self._preprocessing(given), matrix[:_CHECKED_ROWS]
        exactness.check(self._inner, self._transform(real))
        forest = self._inner.forest
        if self.kind == "xgboost" and sparse.issparse(self._through(self._steps, real)):
            forest = with_missing(forest, 0.0)
        return forest, steps

    def _preprocessing(self, given: pd.DataFrame) -> Preprocessing:
        self._given = [self._given_column(column, given) for column in range(self._n_columns)]
        sizes, special, narrow = [], {}, {}
        for place, column in enumerate(self._read):
            known = self._known(column)
            sizes.append(len(known) if self._is_category(column) else None)
            if not self._is_category(column):
                special[place] = known
                if dtype := self._given[column].narrow_float:
                    narrow[place] = dtype
        return Preprocessing(self._transform, self._sources, sizes, special, narrow)

    def _accepted(self, rows: np.ndarray) -> np.ndarray:
        for place, column in enumerate(self._read):
            if self._given[column].is_narrow_whole:
                rows[:, place] = self._given[column].nearest(rows[:, place])
        if not self._inner.takes_missing:
            row, missing = np.nonzero(np.isnan(self._transform(rows)))
            rows[row, np.array(self._sources)[missing]] = 0
        return rows

    def _scores_of_made_up(self, rows: np.ndarray) -> np.ndarray:
        table = self._through(self._steps, rows)
        if sparse.issparse(table) and self.kind != "xgboost":
            table = table.toarray()  # scikit-learn's forests take NaN only so
        for place, known in self._passed_on.items():
            table.isetitem(place, _as_category(table.iloc[:, place], known))
        with _running():
            return as_scores(self._last.predict_proba(table)[:, self._inner.outputs])

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            predicted = self._model.predict_proba(self._own_table(rows))
        return as_scores(predicted[:, self._inner.outputs])

    def _own_table(self, rows: pd.DataFrame) -> Any:
        """A column that no input comes from may be absent, and is then made up."""
        columns = [
            take_columns(rows, [name], "feature")[0]
            if names.has(rows, name)
            else given.of(np.zeros(len(rows)))
            for name, given in zip(self._names, self._given, strict=True)
        ]
        return self._table(columns)

    def _transform(self, rows: np.ndarray) -> np.ndarray:
        """Each input is computed in the user's own types, wherever those can hold its value."""
        fits = [self._given[n].fits(values) for n, values in zip(self._read, rows.T, strict=True)]
        fit = np.column_stack(fits)[:, self._sources]
        found = self._inputs(rows, widened=False)
        return found if fit.all() else np.where(fit, found, self._inputs(rows, widened=True))

    def _inputs(self, rows: np.ndarray, *, widened: bool) -> np.ndarray:
        table = self._through([*self._steps, *self._own_encoder], rows, widened=widened)
        for place, known in self._passed_on.items():
            codes = _as_category(table.iloc[:, place], known).codes
            table.isetitem(place, np.where(codes < 0, np.nan, codes))
        with _running():
            if isinstance(table, pd.DataFrame):
                return np.asarray(table.to_numpy(np.float64, na_value=np.nan))
            return np.asarray(table.toarray() if sparse.issparse(table) else table, np.float64)

    def _through(
        self, steps: Sequence[tuple[str, Any]], rows: np.ndarray, *, widened: bool = False
    ) -> Any:
        """A column that no input comes from is filled with a value that the steps take."""
        numbers = dict(zip(self._read, rows.T, strict=True))
        with _running():
            table = self._table(
                [
                    given.of(numbers.get(column, np.zeros(len(rows))), widened=widened)
                    for column, given in enumerate(self._given)
                ]
            )
            for _, step in steps:
                table = step.transform(table)
        return table

    def _table(self, columns: Sequence[pd.Series]) -> Any:
        table = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
        return table.set_axis(self._names, axis=1) if self.has_names else table.to_numpy()


def _runs_at_scoring(step: Any) -> bool:
    """imbalanced-learn's samplers only choose the rows to fit on."""
    return step not in (None, "passthrough") and not hasattr(step, "fit_resample")


def _without_encoder(estimator: Any) -> tuple[list[tuple[str, Any]], Any]:
    """A histogram booster's own encoder as a step, and the booster that reads its output."""
    if not has_steps(estimator):
        return [], estimator
    bare = copy(estimator)
    bare._preprocessor = None
    bare.is_categorical_ = estimator._is_categorical_remapped
    vars(bare).pop("feature_names_in_", None)
    return [("categorical_features", estimator._preprocessor)], bare


@contextmanager
def _running() -> Iterator[None]:
    """Made-up rows hold unseen and extreme values, of which scikit-learn warns."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, TypeError) as error:
        raise InputError(
            f"leafcal cannot run this pipeline on the table's columns: {first_line(error)}\n"
            "Each column must reach the forest as numbers. Otherwise, calibrate a column of the "
            f"pipeline's scores, with {option('score-column')}."
        ) from error


def _as_category(values: pd.Series, known: Sequence[object]) -> pd.Categorical:
    """A value that is not known becomes missing."""
    return pd.Categorical(values).set_categories(known)
