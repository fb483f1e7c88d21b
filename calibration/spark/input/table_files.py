"""The Parquet files behind a catalog, Delta or Iceberg table, where their rows are the table's.

Spark's own connector says which files hold the wanted rows, and how many in each, by a scan that
reads no column but those of the condition. A file that has lost rows to a delete then shows fewer
than its footer. So nothing here depends on how a format records its deletes.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import first_line, shown
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow
from calibration.spark.input import partitions, widening
from calibration.spark.input.footers import (
    DamagedFileError,
    Footer,
    FooterReader,
    StoredColumn,
    one_of_each_schema,
)
from calibration.spark.input.source import (
    FILE,
    ROW,
    NotDirectError,
    ParquetFiles,
    positions_in_files,
)
from calibration.spark.location import literal
from calibration.storage.disk import files_at
from calibration.storage.outages import is_outage
from calibration.values.names import folded
from calibration.worker.stores import plain_path, store_of


@dataclass(frozen=True)
class _Storage:
    """How a table keeps its rows. Iceberg alone has a `schema` that numbers its columns."""

    file: Column
    row: Column
    partition_columns: Sequence[str]
    iceberg_schema: Any = None


def parquet_files(whole: DataFrame, where: str | None, needed: Collection[str]) -> ParquetFiles:
    storage = _storage(whole)
    is_iceberg = storage.iceberg_schema is not None
    in_path = [] if is_iceberg else [name for name in storage.partition_columns if name in needed]
    try:
        rows = whole.select("*", storage.file).where(where or "true")
    except AnalysisException:
        raise NotDirectError("Spark does not say which file each row comes from") from None
    if not rows._jdf.queryExecution().analyzed().deterministic():
        raise NotDirectError("--where gives other rows each time")

    by_file = rows.groupBy(FILE).agg(
        F.count("*").alias(ROW), *(F.first(named(name)).alias(name) for name in in_path)
    )
    found = {_path(row.pop(FILE), is_iceberg): row for row in to_arrow(by_file).to_pylist()}
    counts = {path: row.pop(ROW) for path, row in found.items()}
    footers = _footers(whole, sorted(found))
    stored = [field for field in whole.schema if field.name in needed and field.name not in in_path]
    for footer in one_of_each_schema(footers):
        for field in stored:
            _require_same_column(footer, field, storage)

    in_part = [footer.path for footer in footers if counts[footer.path] != sum(footer.row_groups)]
    if not in_part:
        return ParquetFiles(footers, found)
    no_rows = whole.sparkSession.range(0)
    of_partitions = no_rows.select(
        *(
            F.lit(None).cast(whole.schema[name].dataType).alias(name)
            for name in storage.partition_columns
        )
    )
    if partitions.filtered(of_partitions, where)[1]:
        raise NotDirectError(
            f"rows of {in_part[0]} were deleted or updated, and the file still holds them"
        )
    try:
        numbered = whole.select("*", storage.file, storage.row)
    except AnalysisException:
        numbered = _numbered_as_plain_parquet(whole, storage, sorted(found))
        _require_same_counts(numbered, where, counts)
    positions = numbered.where(where or "true").select(FILE, ROW)
    return ParquetFiles(footers, found, positions, has_encoded_paths=not is_iceberg)


def _numbered_as_plain_parquet(whole: DataFrame, storage: _Storage, paths: list[str]) -> DataFrame:
    """Delta numbers rows only in a table that may hide some. Any other's files are read whole."""
    in_path = storage.partition_columns
    stored = T.StructType([field for field in whole.schema if field.name not in in_path])
    files = whole.sparkSession.read.schema(stored).parquet(*map(literal, paths))
    rows = files.select(*map(named, stored.names), storage.file, storage.row)
    values = whole.select(storage.file, *map(named, in_path)).distinct()
    return rows.join(F.broadcast(values), FILE) if in_path else rows


def _require_same_counts(rows: DataFrame, where: str | None, counts: Mapping[str, int]) -> None:
    try:
        by_file = to_arrow(rows.where(where or "true").groupBy(FILE).count()).to_pylist()
    except AnalysisException:
        by_file = []
    if {plain_path(row[FILE]): row["count"] for row in by_file} != counts:
        raise NotDirectError("--where chooses other rows in the table's files than in the table")


def _path(name: str, is_iceberg: bool) -> str:
    return name if is_iceberg else plain_path(name)


def _storage(whole: DataFrame) -> _Storage:
    plan = whole._jdf.queryExecution().analyzed()
    while plan.nodeName() == "SubqueryAlias":
        plan = plan.child()
    if plan.nodeName() == "DataSourceV2Relation" and _class_of(plan.table()) == "SparkTable":
        transforms = [transform.describe() for transform in plan.table().partitioning()]
        identities = [
            name
            for name in whole.columns
            if name in transforms or f"identity({name})" in transforms
        ]
        file, row = F.col("_file").alias(FILE), F.col("_pos").alias(ROW)
        return _Storage(file, row, identities, plan.table().table().schema())
    if plan.nodeName() != "LogicalRelation" or "fileFormat" not in dir(plan.relation()):
        raise NotDirectError("the input is a view, or a table that is not made of Parquet files")
    relation, file_format = plan.relation(), plan.relation().fileFormat()
    if _class_of(file_format) == "DeltaParquetFileFormat":
        if file_format.columnMappingMode().name() != "none":
            raise NotDirectError("the Delta table maps its columns to other names in its files")
    elif _class_of(file_format) != "ParquetFileFormat":
        raise NotDirectError(f"the table's files are {file_format.toString()}, and not Parquet")
    if "rebase" in relation.options().toString().lower():
        raise NotDirectError("the table has Spark alter some times")
    in_path = T.StructType.fromJson(json.loads(relation.partitionSchema().json()))
    file, row = positions_in_files()
    return _Storage(file, row, in_path.names)


def _class_of(value: Any) -> str:
    return str(value.getClass().getSimpleName())


def _footers(whole: DataFrame, paths: Sequence[str]) -> list[Footer]:
    """In the order of the paths. A table's partitions may lie in several stores."""
    by_store: dict[str, list[str]] = {}
    for path in paths:
        by_store.setdefault(store_of(path), []).append(path)
    footers = []
    try:
        for in_store in by_store.values():
            files = files_at(in_store[0])
            reader = FooterReader(whole.sparkSession, files, "parquet")
            footers += reader.read_all(files.each(files.entry, in_store))
    except (DamagedFileError, OSError) as error:
        if is_outage(error):
            raise
        raise NotDirectError(
            f"not every file can be read as Parquet: {first_line(error)}"
        ) from None
    return footers


def _require_same_column(footer: Footer, field: T.StructField, storage: _Storage) -> None:
    """A file may lack a column that was added since, or hold it in a narrower type."""
    column = next((one for one in footer.columns if folded(one.name) == folded(field.name)), None)
    other = f"{footer.path} does not hold column {shown(field.name)} as the table now has it"
    if storage.iceberg_schema is not None:
        _require_same_number(footer, column, storage.iceberg_schema.findField(field.name), other)
    notes: Mapping[str, Any] = field.metadata
    if column is None:
        if "EXISTS_DEFAULT" in notes:
            raise NotDirectError(other)
        return
    is_padded = str(notes.get("__CHAR_VARCHAR_TYPE_STRING")).startswith("char")
    is_wider_number = (
        column.kind is not None
        and isinstance(field.dataType, T.NumericType)
        and widening.common_type([column.kind, field.dataType]) == field.dataType
    )
    if (
        is_padded
        or column.counts_nanoseconds
        or not (column.kind == field.dataType or is_wider_number)
    ):
        raise NotDirectError(other)


def _require_same_number(
    footer: Footer, column: StoredColumn | None, field: Any, reason: str
) -> None:
    """Iceberg goes by a column's number, and workers by its name. The two must find the same."""
    numbers = {stored.field_id: stored for stored in footer.columns}
    has_default = (
        field is not None
        and column is None
        and "initialDefault" in dir(field)
        and field.initialDefault() is not None
    )
    if field is None or None in numbers or numbers.get(field.fieldId()) != column or has_default:
        raise NotDirectError(f"{reason}: it was renamed, or dropped and added again")
