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

from calibration.errors import InputError, first_line, option, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.forest.folding import Preprocessing, with_zero_as_missing
from calibration.training import exactness, libraries
from calibration.training.adopting.fitted import classes_of, refuse_positions
from calibration.training.adopting.pipeline import OfPipeline
from calibration.training.adopting.sklearn_steps import Origin, Trace
from calibration.training.adopting.wrappers import unwrapped
from calibration.values.spelling import spell

_CHECKED_ROWS = 1000


def has_steps(model: Any) -> bool:
    return isinstance(model, Pipeline) or getattr(model, "_preprocessor", None) is not None


class OfSklearnPipeline(OfPipeline):
    def __init__(self, model: Any) -> None:
        steps, self._last = [], model
        while isinstance(self._last, Pipeline):
            steps += deepcopy(self._last.steps[:-1])
            self._last = unwrapped(self._last.steps[-1][1])
        library = libraries.of_estimator(self._last)
        self.classes = classes_of(self._last)
        self._steps = [(name, step) for name, step in steps if step not in (None, "passthrough")]
        self._own_encoder, bare = _without_encoder(self._last)
        self._inner = library.convert(bare)
        self.kind = self._inner.kind
        self.tolerance = self._inner.tolerance
        self.notes = self._inner.notes
        self.may_be_monotone = self._inner.monotone is None or any(self._inner.monotone)

        first = self._steps[0][1] if self._steps else self._last
        self._names = getattr(first, "feature_names_in_", None)
        self._n_columns = getattr(first, "n_features_in_", 0)
        self._trace, origins = Trace(), [Origin(column) for column in range(self._n_columns)]
        for name, step in (*self._steps, *self._own_encoder):
            origins = self._trace.through(step, origins, name)
        self._read = sorted({origin.column for origin in origins})  # the columns that are features
        self._sources = [self._read.index(origin.column) for origin in origins]
        self._numbers = {origin.column for origin in origins if not origin.is_coded}
        self._narrow: set[int] = set()
        self.known_columns = [] if self._names is None else [self._names[n] for n in self._read]

    def columns(self, offered: Sequence[str]) -> list[str]:
        if self._names is None and len(offered) != self._n_columns:
            raise refuse_positions(self._n_columns, offered)
        return list(self.known_columns) or [offered[column] for column in self._read]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        found = []
        for column, (name, values) in zip(self._read, sampled.items(), strict=True):
            if values.type == pa.float32():
                self._narrow.add(column)  # scikit-learn then computes in single precision
            if (
                len({value is None for value in self._trace.categories[column] if pd.isna(value)})
                > 1
            ):
                raise InputError(
                    f"The pipeline tells None from NaN in {shown(name)}, and a table has one kind "
                    "of missing value.\nFit it on a column that holds only one of the two."
                )
            texts = tuple(
                value if isinstance(value, str) else spell(value) for value in self._known(column)
            )
            is_category = self._is_category(column)
            found.append(
                Feature(name, "category", texts, keeps_unseen=True)
                if is_category
                else Feature(name, "number")
            )
        return found

    def _is_category(self, column: int) -> bool:
        return bool(self._trace.categories[column]) and column not in self._numbers

    def _known(self, column: int) -> list[Any]:
        """The values that some step looks for in a column."""
        values = (*self._trace.categories[column], *self._trace.missing_marks[column])
        return list(dict.fromkeys(value for value in values if not pd.isna(value)))

    def _parts(self, matrix: np.ndarray) -> tuple[Forest, Preprocessing]:
        real = matrix[:_CHECKED_ROWS]
        exactness.check(self._inner, self._transform(real))
        forest = self._inner.forest
        if self.kind == "xgboost" and sparse.issparse(self._through(self._steps, real)):
            forest = with_zero_as_missing(forest)
        sizes = [len(self._known(n)) if self._is_category(n) else None for n in self._read]
        special = {
            place: self._known(n) for place, n in enumerate(self._read) if sizes[place] is None
        }
        narrow = [self._read.index(column) for column in self._narrow]
        return forest, Preprocessing(self._transform, self._sources, sizes, special, narrow)

    def _accepted(self, rows: np.ndarray) -> np.ndarray:
        if not self._inner.takes_missing:
            row, place = np.nonzero(np.isnan(self._transform(rows)))
            rows[row, np.array(self._sources)[place]] = 0
        return rows

    def _own_scores(self, rows: np.ndarray) -> np.ndarray:
        with _running():
            return self._last.predict_proba(self._through(self._steps, rows))[:, 1]

    def _transform(self, rows: np.ndarray) -> np.ndarray:
        found = self._through([*self._steps, *self._own_encoder], rows)
        with _running():
            return np.asarray(
                found.toarray() if sparse.issparse(found) else found, dtype=np.float64
            )

    def _through(self, steps: Sequence[tuple[str, Any]], rows: np.ndarray) -> Any:
        """A column that no input comes from is filled with a value that the steps take."""
        given = dict(
            zip(self._read, rows.clip(-exactness.LARGEST, exactness.LARGEST).T, strict=True)
        )
        with _running():
            table: Any = pd.DataFrame(
                {
                    n: self._as_given(n, given.get(n, np.zeros(len(rows))))
                    for n in range(self._n_columns)
                }
            )
            table = table.to_numpy() if self._names is None else table.set_axis(self._names, axis=1)
            for _, step in steps:
                table = step.transform(table)
        return table

    def _as_given(self, column: int, values: np.ndarray) -> np.ndarray:
        """From leafcal's numbers back to values that the pipeline could be given."""
        if not self._is_category(column):
            return values.astype(np.float32) if column in self._narrow else values
        known = self._known(column)
        are_numbers = all(isinstance(value, int | float) for value in known)
        missing = None if any(value is None for value in self._trace.categories[column]) else np.nan
        unseen = 2 * max(map(abs, known), default=0) + 2 if are_numbers else "\0unseen"
        # Doubles would round a long whole number.
        fits_doubles = are_numbers and missing is not None and all(abs(v) < 2**52 for v in known)
        choices = np.array([*known, missing, unseen], dtype=float if fits_doubles else object)
        return choices[np.nan_to_num(values, nan=-2).astype(np.int64)]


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
