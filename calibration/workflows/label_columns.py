"""Turn the label arguments that `train`, `calibrate` and `evaluate` share into a labelled table."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pandas as pd

from calibration import local
from calibration.engine import Engine, Join
from calibration.errors import InputError, option, shown
from calibration.model import Model
from calibration.values import labels, names
from calibration.values.labels import Target
from calibration.values.names import OneOrMany
from calibration.values.spelling import spell

_FILLS = {"exclude": labels.UNLABELLED, "negative": labels.ASSUMED_NEGATIVE}


def engine_of(table: Any) -> Engine:
    if isinstance(table, pd.DataFrame):
        return local
    if type(table).__module__.startswith("pyspark.sql") and type(table).__name__ == "DataFrame":
        engine: Engine = import_module("calibration.spark.engine")
        return engine
    raise InputError(f"Expected a Spark or pandas DataFrame, but got {type(table).__name__}.")


@dataclass(frozen=True)
class Labelling:
    """The label arguments as a user gave them."""

    label: str | None = None
    positive: object = None
    weight: str | None = None
    id: OneOrMany = None
    label_input: Any = None
    on: OneOrMany = None
    unlabelled: str = "exclude"

    def __post_init__(self) -> None:
        if self.unlabelled not in _FILLS:
            raise InputError(
                f"unlabelled is {shown(self.unlabelled)}.\nChoose exclude or negative."
            )
        if self.label_input is None and (names.as_list(self.on) or self.unlabelled != "exclude"):
            raise InputError(
                f"{option('on')} and {option('unlabelled')} say how labels are joined: "
                f"give {option('label-input')}."
            )

    def keys(self, model: Model | None) -> list[tuple[str, str]]:
        """The join's keys, as (the rows' column, the labels' column)."""
        if self.label_input is None:
            return []
        ids = names.as_list(self.id) or (model._record.ids if model else ())
        pairs = [own.partition("=") for own in names.as_list(self.on)]
        keys = [(left, right or left) for left, _, right in pairs] or [(own, own) for own in ids]
        if not keys:
            raise InputError(
                f"Say which columns join the labels to the rows, with {option('on')} or "
                f"{option('id')}."
            )
        return keys

    def label_name(self, model: Model | None) -> str:
        if self.label is None and model is None:
            raise InputError(f"Say which column holds the label, with {option('label')}.")
        return self.label if self.label is not None else model._record.label  # type: ignore[union-attr]

    def apply(self, table: Any, model: Model | None) -> tuple[Any, Target]:
        """Join the labels if they come apart, and find the columns. A model fills in the gaps."""
        engine = engine_of(table)
        if self.label_input is not None:
            if engine_of(self.label_input) is not engine:
                raise InputError("The rows and label_input must both be Spark, or both pandas.")
            table = engine.join_labels(table, self.label_input, self._join(engine, table, model))
        columns = engine.column_names(table)
        label = names.find(columns, self.label_name(model), "label")
        ids = names.as_list(self.id)
        if not ids and model and all(names.has(columns, own) for own in model._record.ids):
            ids = list(model._record.ids)
        positive = None if self.positive is None else spell(self.positive)
        if positive is None and model and names.has([model._record.label], label):
            positive = model._record.positive
        return table, Target(
            label=label,
            positive=positive,
            weight=None if self.weight is None else names.find(columns, self.weight, "weight"),
            ids=tuple(names.find_all(columns, ids, "id")),
            positive_hint=model._record.positive if model else None,
        )

    def _join(self, engine: Engine, table: Any, model: Model | None) -> Join:
        ours, theirs = engine.column_names(table), engine.column_names(self.label_input)
        row_keys, label_keys = zip(*self.keys(model), strict=True)
        carried = [self.label_name(model)]
        if self.weight is not None and not names.has(ours, self.weight):
            carried.append(self.weight)
        try:
            found = (
                names.find_all(theirs, label_keys, "key"),
                names.find_all(theirs, carried, "label"),
            )
        except InputError as error:
            raise InputError(str(error).replace("The table", "The label table", 1)) from None
        return Join(names.find_all(ours, row_keys, "key"), *found, _FILLS[self.unlabelled])
