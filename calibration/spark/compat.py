"""Where Spark 3.5 and 4, and classic sessions and Spark Connect, differ."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from calibration.extras import PYSPARK_DOUBTS_PANDAS


def is_classic(session: SparkSession) -> bool:
    return ".connect." not in type(session).__module__


def has_arrow_udf(session: SparkSession) -> bool:
    """Over Connect the server's version counts as well as the client's."""
    version = tuple(int(part) for part in session.version.split(".")[:2])
    return hasattr(F, "arrow_udf") and version >= (4, 1)


def place_in(lists: Column, value: Column) -> Column:
    """From 0. Spark 3.5's `F.array_position` can only look for a constant."""
    return F.call_function("array_position", lists, value) - 1


@contextmanager
def quietly() -> Iterator[None]:
    """Hide pyspark's doubt about pandas 3."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", PYSPARK_DOUBTS_PANDAS)
        yield


def from_arrow(session: SparkSession, table: pa.Table) -> DataFrame:
    """Spark 3.5 takes no Arrow table, and gets the rows from pandas."""
    inner: Any = session
    rows = table if hasattr(DataFrame, "toArrow") else table.to_pandas(integer_object_nulls=True)
    with quietly():
        return inner.createDataFrame(rows)


def to_arrow(frame: DataFrame) -> pa.Table:
    """Run a query whose result is known to be small."""
    inner: Any = frame
    with quietly():
        if hasattr(type(frame), "toArrow"):
            return frame.toArrow()
        if not is_classic(frame.sparkSession):
            return inner._to_table()[0]
        batches = inner._collect_as_arrow()
    return (
        pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()
    )


@contextmanager
def without_query_logs() -> Iterator[None]:
    """pyspark 4 logs a failed query as pages of JSON, even where the error is then dealt with."""
    with ExitStack() as filters:
        for name in ("SQL", "DataFrame") if find_spec("pyspark.logger") else ():
            logger = import_module("pyspark.logger").PySparkLogger.getLogger(
                f"{name}QueryContextLogger"
            )
            logger.addFilter(nothing := lambda _: False)
            filters.callback(logger.removeFilter, nothing)
        yield
