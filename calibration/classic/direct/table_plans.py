"""Read from the JVM's plan of a table how it keeps its rows. No public API of Spark says that."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.classic import jvm
from calibration.classic.direct.parquet_files import FILE, ROW, NotDirectError, positions_in_files
from calibration.storage import plain_path
from calibration.tables.read import file_system


@dataclass(frozen=True)
class TableStorage:
    """How a table of Parquet files keeps its rows.

    `file` and `row` give the columns `FILE` and `ROW`, and `path_of` turns a `FILE` into a plain
    path. `field_ids` are the columns' numbers, by which Iceberg alone finds them in a file.
    """

    file: Column
    row: Column
    partition_columns: Sequence[str]
    path_of: Callable[[str], str] = plain_path
    field_ids: Mapping[str, int] | None = None


def is_deterministic(rows: DataFrame) -> bool:
    """Whether a query gives the same rows each time."""
    return bool(jvm.plan_of(rows).deterministic())


def storage_of(table: DataFrame) -> TableStorage:
    """Describe a Parquet, Delta or Iceberg table. Raise `NotDirectError` for any other."""
    plan = jvm.plan_of(table)
    while plan.nodeName() == "SubqueryAlias":
        plan = plan.child()
    if plan.nodeName() == "DataSourceV2Relation" and _class_of(plan.table()) == "SparkTable":
        _refuse_columns_named(table, "_file", "_pos")
        return _iceberg_storage(table, plan.table().table())

    _refuse_columns_named(table, "_metadata")
    if plan.nodeName() != "LogicalRelation" or "fileFormat" not in dir(plan.relation()):
        raise NotDirectError("the input is a view, or a table that is not made of Parquet files")
    relation = plan.relation()
    file_format = relation.fileFormat()
    if _class_of(file_format) == "DeltaParquetFileFormat":
        if file_format.columnMappingMode().name() != "none":
            raise NotDirectError("the Delta table maps its columns to other names in its files")
    elif _class_of(file_format) != "ParquetFileFormat":
        raise NotDirectError(f"the table's files are {file_format.toString()}, and not Parquet")
    if "rebase" in relation.options().toString().lower():
        raise NotDirectError("the table has Spark alter some times")
    partition_fields = json.loads(relation.partitionSchema().json())["fields"]
    file, row = positions_in_files()
    return TableStorage(file, row, [field["name"] for field in partition_fields])


def _iceberg_storage(table: DataFrame, iceberg: jvm.JavaObject) -> TableStorage:
    """Describe an Iceberg table.

    Its partition columns are those that every layout in its history has taken as they are.
    """
    field_ids = {field.name(): field.fieldId() for field in iceberg.schema().columns()}
    layouts = [set(spec.identitySourceIds()) for spec in iceberg.specs().values()]
    in_every_layout = set.intersection(*layouts)
    partition_columns = [name for name in table.columns if field_ids.get(name) in in_every_layout]
    default_store = file_system.qualified("/")

    def path_of(name: str) -> str:
        return default_store + name if name.startswith("/") else name

    file, row = F.col("_file").alias(FILE), F.col("_pos").alias(ROW)
    return TableStorage(file, row, partition_columns, path_of, field_ids)


def _refuse_columns_named(table: DataFrame, *reserved: str) -> None:
    """Raise `NotDirectError` if a column has the name of one of Spark's metadata columns."""
    for name in reserved:
        if names.has(table.columns, name):
            raise NotDirectError(f"a column named {name} hides which file each row comes from")


def _class_of(value: jvm.JavaObject) -> str:
    """Give the name of a Java object's class, without its package."""
    return str(value.getClass().getSimpleName())
