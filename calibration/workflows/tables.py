"""The tables that a workflow reads, and the engine that can read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import pandas as pd

from calibration import local
from calibration.errors import InputError
from calibration.frames import Engine

Frame = TypeVar("Frame")  # a Spark DataFrame or a pandas one


@dataclass(frozen=True)
class Tables:
    """`labels` holds labels that arrived later. `warnings` are about the files at `places`."""

    rows: Any
    labels: Any = None
    warnings: Sequence[str] = ()
    places: Sequence[str] = ()


def engine_of(table: Any) -> Engine:
    if isinstance(table, pd.DataFrame):
        return local
    if type(table).__module__.startswith("pyspark.sql") and type(table).__name__ == "DataFrame":
        engine: Engine = import_module("calibration.spark.engine")
        return engine
    raise InputError(f"Expected a Spark or pandas DataFrame, but got {type(table).__name__}.")
