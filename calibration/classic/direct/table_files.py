"""The Parquet files behind a catalog, Delta or Iceberg table, where their rows are the table's.

Spark's own connector says which files hold the wanted rows, and how many in each, by a scan that
reads no column but those of the condition. A file that has lost rows to a delete then shows fewer
than its footer. Spark also says what a file's rows hold in a column that the file lacks. So nothing
here depends on how a format records its deletes, partitions or defaults.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import names
from calibration.classic import jvm
from calibration.classic.disk import files_at
from calibration.errors import first_line, shown
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow
from calibration.storage.buckets import plain_path, store_of
from calibration.tables.location import literal
from calibration.tables.read import partitions, widening
from calibration.tables.read.file_system.footers import (
    DamagedFileError,
    Footer,
    FooterReader,
    StoredColumn,
    one_of_each_schema,
)
from calibration.tables.read.source import (
    FILE,
    ROW,
    NotDirectError,
    ParquetFiles,
    positions_in_files,
)

_FILES_IN_A_FILTER = 100


@dataclass(frozen=True)
class _Storage:
    """How a table keeps its rows. Iceberg alone has a schema that numbers its columns."""

    file: Column
    row: Column
    partition_columns: Sequence[str]
    path_of: Callable[[str], str] = plain_path
    iceberg_schema: Any = None


class _Seen(NamedTuple):
    """A file as Spark sees it. `values` has the columns that are the same in all its rows."""

    name: str
    rows: int
    values: dict[str, object]


def parquet_files(whole: DataFrame, where: str | None, needed: Collection[str]) -> ParquetFiles:
    storage = _storage(whole)
    try:
        rows = whole.select("*", storage.file).where(where or "true")
    except AnalysisException:
        raise NotDirectError("Spark does not say which file each row comes from") from None
    if not jvm.plan_of(rows).deterministic():
        raise NotDirectError("--where gives other rows each time")
    seen = _by_file(rows, storage, storage.partition_columns)
    if shared := [
        path for path, file in seen.items() if storage.partition_columns != [*file.values]
    ]:
        raise NotDirectError(f"{shared[0]} belongs to more than one partition")
    footers = _footers(whole, sorted(seen))
    stored = [
        field
        for field in whole.schema
        if field.name in needed and field.name not in storage.partition_columns
    ]
    values = {path: file.values for path, file in seen.items()}
    for path, lacking in _values_of_lacking(rows, storage, footers, stored).items():
        values[path] |= lacking

    def only(frame: DataFrame, files: Sequence[Footer]) -> DataFrame:
        spelt = [seen[footer.path].name for footer in files[:_FILES_IN_A_FILTER]]
        return frame if len(files) == len(footers) else frame.where(F.col(FILE).isin(spelt))

    in_part = [
        footer.path for footer in footers if seen[footer.path].rows != sum(footer.row_groups)
    ]
    if in_part and _is_about_partitions(whole, storage, where):
        raise NotDirectError(
            f"rows of {in_part[0]} were deleted or updated, and the file still holds them"
        )
    try:
        numbered = whole.select("*", storage.file, storage.row).where(where or "true")
    except AnalysisException:  # Delta numbers rows only in a table that may hide some
        if not in_part:
            return ParquetFiles(footers, values, lambda files: only(rows, files))
        return ParquetFiles(
            footers,
            values,
            lambda files: _as_plain_parquet(whole, storage, [files[0].path]),
            _positions_in_plain_parquet(whole, storage, where, seen),
        )
    positions = numbered.select(FILE, ROW) if in_part else None
    return ParquetFiles(
        footers, values, lambda files: only(numbered, files), positions, storage.path_of
    )


def _by_file(rows: DataFrame, storage: _Storage, columns: Sequence[str]) -> dict[str, _Seen]:
    """By the files' paths. A column that varies within a file is not among its values."""
    plain = {f"c{n}": name for n, name in enumerate(columns)}
    counts = rows.groupBy(FILE, *(named(name).alias(key) for key, name in plain.items())).count()
    if columns:
        counts = (
            counts.coalesce(1)
            .groupBy(FILE)
            .agg(
                F.sum("count").alias("count"),
                *(F.first(key).alias(key) for key in plain),
                *(
                    (F.min(F.struct(key)) == F.max(F.struct(key))).alias(f"same_{key}")
                    for key in plain
                ),
            )
        )
    return {
        storage.path_of(file[FILE]): _Seen(
            file[FILE],
            file["count"],
            {name: file[key] for key, name in plain.items() if file[f"same_{key}"]},
        )
        for file in to_arrow(counts).to_pylist()
    }


def _values_of_lacking(
    rows: DataFrame, storage: _Storage, footers: Sequence[Footer], fields: Sequence[T.StructField]
) -> dict[str, dict[str, object]]:
    """For each file that lacks some of these columns, what Spark reads in their place."""
    is_case_sensitive = rows.sparkSession.conf.get("spark.sql.caseSensitive") == "true"
    by_schema = {
        id(footer.columns): [
            field.name for field in fields if not _holds(footer, field, storage, is_case_sensitive)
        ]
        for footer in one_of_each_schema(footers)
    }
    if not (columns := sorted({name for lacking in by_schema.values() for name in lacking})):
        return {}
    seen, found = _by_file(rows, storage, columns), {}
    for footer in footers:
        values, lacking = seen[footer.path].values, by_schema[id(footer.columns)]
        if varying := [name for name in lacking if name not in values]:
            raise NotDirectError(f"{footer.path} holds column {shown(varying[0])} by another name")
        found[footer.path] = {name: values[name] for name in lacking}
    return found


def _is_about_partitions(whole: DataFrame, storage: _Storage, where: str | None) -> bool:
    empty = whole.select(*map(named, storage.partition_columns)).limit(0)
    return partitions.filtered(empty, where)[1]


def _as_plain_parquet(whole: DataFrame, storage: _Storage, paths: Sequence[str]) -> DataFrame:
    stored = [field for field in whole.schema if field.name not in storage.partition_columns]
    files = whole.sparkSession.read.schema(T.StructType(stored)).parquet(*map(literal, paths))
    return files.select(*(named(field.name) for field in stored), storage.file, storage.row)


def _positions_in_plain_parquet(
    whole: DataFrame, storage: _Storage, where: str | None, seen: Mapping[str, _Seen]
) -> DataFrame:
    rows = _as_plain_parquet(whole, storage, sorted(seen))
    if in_path := storage.partition_columns:
        rows = rows.join(
            F.broadcast(whole.select(storage.file, *map(named, in_path)).distinct()), FILE
        )
    rows = rows.where(where or "true")
    counts = {path: file.rows for path, file in _by_file(rows, storage, []).items()}
    if counts != {path: file.rows for path, file in seen.items()}:
        raise NotDirectError("--where chooses other rows in the table's files than in the table")
    return rows.select(FILE, ROW)


def _storage(whole: DataFrame) -> _Storage:
    plan = jvm.plan_of(whole)
    while plan.nodeName() == "SubqueryAlias":
        plan = plan.child()
    is_iceberg = (
        plan.nodeName() == "DataSourceV2Relation" and _class_of(plan.table()) == "SparkTable"
    )
    for name in ("_file", "_pos") if is_iceberg else ("_metadata",):
        if names.has(whole.columns, name):
            raise NotDirectError(f"a column named {name} hides which file each row comes from")
    if is_iceberg:
        return _iceberg_storage(whole, plan.table().table())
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


def _iceberg_storage(whole: DataFrame, table: Any) -> _Storage:
    """Its partition columns are those that every layout in its history has taken as they are."""
    schema = table.schema()
    layouts = [set(spec.identitySourceIds()) for spec in table.specs().values()]
    identities = {schema.findColumnName(number) for number in set.intersection(*layouts)}
    default_store = files_at("/").qualified("/").rstrip("/")
    return _Storage(
        F.col("_file").alias(FILE),
        F.col("_pos").alias(ROW),
        [name for name in whole.columns if name in identities],
        lambda name: default_store + name if name.startswith("/") else name,
        schema,
    )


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
        reason = f"Hadoop cannot read every file as Parquet: {first_line(error)}"
        raise NotDirectError(reason) from None
    return footers


def _holds(
    footer: Footer, field: T.StructField, storage: _Storage, is_case_sensitive: bool
) -> bool:
    """Whether a file has a column. Raise if it has one that a worker would read otherwise."""
    alike = [column for column in footer.columns if names.has([field.name], column.name)]
    if not alike:
        return False
    column, other = alike[0], f"{footer.path} does not hold column {shown(field.name)}"
    is_named_so = column.name == field.name or (
        column.name.lower() == field.name.lower() and not is_case_sensitive
    )
    if len(alike) > 1 or not is_named_so:
        raise NotDirectError(f"{other} once and by that very name")
    if storage.iceberg_schema is not None:  # Iceberg goes by a column's number
        numbered = storage.iceberg_schema.findField(field.name)
        if numbered is None or numbered.fieldId() != column.field_id:
            raise NotDirectError(f"{other} under its number: it was renamed, or added again")
    if not _has_type(column, field):
        raise NotDirectError(f"{other} in the type that the table now has")
    return True


def _has_type(column: StoredColumn, field: T.StructField) -> bool:
    """Whether the stored column has the field's type, or a numeric type that widens to it."""
    is_padded = str(field.metadata.get("__CHAR_VARCHAR_TYPE_STRING")).startswith("char")
    if is_padded or column.kind is None or column.counts_nanoseconds or column.duration_unit:
        return False
    return column.kind == field.dataType or (
        isinstance(field.dataType, T.NumericType)
        and widening.common_type([column.kind, field.dataType]) == field.dataType
    )
