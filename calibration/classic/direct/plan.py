"""Whether the direct route can be taken, and which worker reads what.

It is taken only where pyarrow is known to see the same rows and values as Spark.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from calibration import names
from calibration.classic.direct import store_access
from calibration.errors import shown
from calibration.features.columns import family
from calibration.storage.buckets import Buckets, S3Bucket, store_of
from calibration.classic.direct.in_workers import FileSlice
from calibration.tables.read.footers import Footer, one_of_each_schema
from calibration.tables.read.source import InputTable, NotDirectError, ParquetFiles

_TESTED = (
    T.BooleanType,
    T.NumericType,
    T.StringType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)
_TIME_SETTINGS = {
    "spark.sql.parquet.datetimeRebaseModeInRead": "corrected",
    "spark.sql.parquet.int96RebaseModeInRead": "corrected",
    "spark.sql.parquet.int96TimestampConversion": "false",
}
_ROWS_A_TASK = 4_000_000
_ROWS_A_FILE = 10_000  # what opening a file costs, in rows


@dataclass(frozen=True)
class ReadPlan:
    files: ParquetFiles
    kept: Sequence[str]
    types: dict[str, pa.DataType]
    buckets: Buckets


def plan(
    source: InputTable, features: list[str], kept: Sequence[str], *, is_asked_for: bool
) -> ReadPlan:
    session, schema = source.frame.sparkSession, source.frame.schema
    for name in (*features, *kept):
        if not isinstance(kind := schema[name].dataType, _TESTED):
            raise NotDirectError(f"column {shown(name)} has the type {kind.simpleString()}")
    types = {name: _arrow_type(schema[name].dataType) for name in (*features, *kept)}
    files = source.parquet(types)
    if any(map(pa.types.is_temporal, types.values())):
        _require_one_calendar(session, files.footers)
    for footer in one_of_each_schema(files.footers):
        _require_plain_columns(footer, types)
    buckets: dict[str, S3Bucket] = {}
    for footer in {store_of(footer.path): footer for footer in files.footers}.values():
        buckets |= store_access.buckets_for(
            session, footer.path, footer.size, is_asked_for=is_asked_for
        )
    return ReadPlan(files, kept, types, buckets)


def _arrow_type(kind: T.DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if kind == T.TimestampType() else to_arrow_type(kind)


def _require_one_calendar(session: SparkSession, footers: Sequence[Footer]) -> None:
    for setting, plain in _TIME_SETTINGS.items():
        if str(session.conf.get(setting)).lower() != plain:
            raise NotDirectError(f"{setting} has Spark alter or refuse some times")
    if legacy := [footer.path for footer in footers if footer.has_legacy_calendar]:
        raise NotDirectError(f"{legacy[0]} holds dates in the legacy calendar")


def _require_plain_columns(footer: Footer, needed: Collection[str]) -> None:
    for column in footer.columns:
        is_plain = column.arrow is not None and family(column.arrow) != "other"
        if not is_plain and names.has(needed, column.name):
            raise NotDirectError(
                f"pyarrow reads column {shown(column.name)} of {footer.path} otherwise"
            )


def whole_file(files: ParquetFiles, footer: Footer) -> tuple[FileSlice, np.ndarray]:
    """A file as `slices_at` must know it, with the first row of each of its row groups."""
    return _slice(files, footer, []), np.cumsum([0, *footer.row_groups[:-1]])


def _slice(files: ParquetFiles, footer: Footer, row_groups: Sequence[int]) -> FileSlice:
    partition, n_rows = files.partitions[footer.path], sum(footer.row_groups)
    return FileSlice(footer.path, tuple(row_groups), partition, n_rows, footer.size)


def tasks(files: ParquetFiles, parallelism: int) -> list[list[FileSlice]]:
    """Deal consecutive row groups into tasks of like size, a whole number of them for each core."""
    total = sum(sum(footer.row_groups) + _ROWS_A_FILE for footer in files.footers)
    count = parallelism * math.ceil(total / _ROWS_A_TASK / parallelism)
    dealt: dict[int, dict[str, list[int]]] = {}
    done = 0
    for footer in files.footers:
        done += _ROWS_A_FILE // 2
        for group, rows in enumerate(footer.row_groups):
            if rows:
                task = dealt.setdefault((done + rows // 2) * count // total, {})
                task.setdefault(footer.path, []).append(group)
            done += rows
        done += _ROWS_A_FILE // 2
    footers = {footer.path: footer for footer in files.footers}
    return [
        [_slice(files, footers[path], groups) for path, groups in task.items()]
        for task in dealt.values()
    ]
