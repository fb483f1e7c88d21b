"""Trace a scikit-learn pipeline's steps, to learn which column lies behind each of its outputs.

What the steps compute is never copied here: folding asks the pipeline itself.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils.validation import check_array

from calibration.importers.pipeline import refuse_step

_SCALERS = (StandardScaler, MinMaxScaler, RobustScaler)
_ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
_KNOWN = (Pipeline, ColumnTransformer, SimpleImputer, *_SCALERS, *_ENCODERS)


class Lineage(NamedTuple):
    """`is_coded` once an encoder or an indicator has replaced the column's own values."""

    column: int
    is_scaled: bool = False
    is_coded: bool = False
    is_filled: bool = False  # by an imputer, so that it is never NaN


class Trace:
    """Tracing also lets each encoder take an unseen value, so give it a copy of the pipeline."""

    def __init__(self) -> None:
        self.categories: defaultdict[int, list[Any]] = defaultdict(list)  # that an encoder knows
        self.missing_marks: defaultdict[int, list[Any]] = defaultdict(list)  # such as -1 or "?"
        self.for_missing: dict[int, Any] = {}  # the mark of an imputer that fails on NaN
        self.as_objects: set[int] = set()  # the columns that an encoder met as Python objects

    def through(self, step: Any, inputs: list[Lineage], name: str) -> list[Lineage]:
        kind = type(step)
        if step in (None, "passthrough") or (
            kind is FunctionTransformer and _changes_nothing(step)
        ):
            return inputs
        if kind is Pipeline:
            for inner_name, inner in step.steps:
                inputs = self.through(inner, inputs, inner_name)
            return inputs
        if kind is ColumnTransformer:
            return [
                origin
                for inner_name, inner, _ in step.transformers_
                if inner != "drop" and (places := step._transformer_to_input_indices[inner_name])
                for origin in self.through(inner, [inputs[place] for place in places], inner_name)
            ]
        if kind in _SCALERS:
            return [origin._replace(is_scaled=True) for origin in inputs]
        if kind is SimpleImputer:
            return self._imputed(step, inputs, name)
        if kind in _ENCODERS:
            return self._encoded(step, inputs, name)
        raise _refuse(step, name)

    def _imputed(self, step: SimpleImputer, inputs: list[Lineage], name: str) -> list[Lineage]:
        mark = step.missing_values
        if pd.isna(mark) and mark is not None:
            inputs = [origin._replace(is_filled=True) for origin in inputs]
        else:
            for origin in self._as_given(step, inputs, name):
                self.missing_marks[origin.column].append(mark)
                if not origin.is_filled:
                    self.for_missing.setdefault(origin.column, mark)
        marked = step.indicator_.features_ if step.add_indicator else []
        names = getattr(step, "feature_names_in_", [f"x{n}" for n in range(len(inputs))])
        outputs = step.get_feature_names_out()
        kept = set(outputs[: len(outputs) - len(marked)])  # a column with no value is dropped
        return [
            *(origin for origin, its_name in zip(inputs, names, strict=True) if its_name in kept),
            *(inputs[place]._replace(is_coded=True) for place in marked),
        ]

    def _encoded(self, step: Any, inputs: list[Lineage], name: str) -> list[Lineage]:
        self._as_given(step, inputs, name)
        for origin, categories in zip(inputs, step.categories_, strict=True):
            if not origin.is_coded:
                self.categories[origin.column] += pd.Series(
                    categories, dtype=categories.dtype
                ).tolist()
                if categories.dtype == object:
                    self.as_objects.add(origin.column)
        is_one_hot = isinstance(step, OneHotEncoder)
        is_strict = getattr(step, "handle_unknown", None) == "error"
        if is_strict and is_one_hot:
            step.handle_unknown = "ignore"
        elif is_strict:
            with_nan = step.dtype if np.dtype(step.dtype).kind == "f" else np.float64
            step.set_params(
                handle_unknown="use_encoded_value", unknown_value=np.nan, dtype=with_nan
            )
        widths = step._n_features_outs if is_one_hot else [1] * len(inputs)
        return [
            origin._replace(is_coded=True)
            for origin, width in zip(inputs, widths, strict=True)
            for _ in range(width)
        ]

    def _as_given(self, step: Any, inputs: list[Lineage], name: str) -> list[Lineage]:
        """A step that looks for exact values must meet the column's own, or a code."""
        if any(origin.is_scaled and not origin.is_coded for origin in inputs):
            raise _refuse(step, name, ", which follows a scaler")
        return [origin for origin in inputs if not origin.is_coded]


def _changes_nothing(step: FunctionTransformer) -> bool:
    """scikit-learn makes these for `passthrough`, and inside its histogram booster."""
    return step.func is None or getattr(step.func, "func", None) is check_array


def _refuse(step: Any, name: str, why: str = "") -> Exception:
    return refuse_step(
        f"{name!r}, a {type(step).__name__}{why}", [kind.__name__ for kind in _KNOWN]
    )
