"""Write a table to a new folder, in a form that reads back unchanged."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import InputError, listed, shown
from calibration.spark.columns import named
from calibration.spark.source import Location, format_of, literal, table_name

_CSV = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}
_FORMATS: dict[str, tuple[str, dict[str, str]]] = {
    "parquet": ("parquet", {}),
    "orc": ("orc", {}),
    "json": ("json", {"ignoreNullFields": "false"}),
    "csv": ("csv", _CSV),
    "tsv": ("csv", _CSV | {"sep": "\t"}),
}


@dataclass(frozen=True)
class Writer:
    """Spark's name for a format, and the options that it is written and read with."""

    session: SparkSession
    format: str
    options: dict[str, str]

    @classmethod
    def of(cls, session: SparkSession, location: Location) -> Self:
        is_table = table_name(location.path) is not None
        name = location.format or (None if is_table else format_of(location.path)) or "parquet"
        if name not in (["parquet"] if is_table else _FORMATS):
            raise InputError(
                f"Cannot write {location.path} as {shown(name)}.\n"
                f"A catalog table is Parquet; a folder is one of {listed(_FORMATS)}."
            )
        kind, options = _FORMATS[name]
        packed = {"compression": "gzip"} if location.path.endswith(".gz") else {}
        return cls(session, kind, {**options, **packed, **location.options})

    def write(self, rows: DataFrame, folder: str) -> None:
        if self.format == "csv":
            rows = rows.select(*map(_flat, rows.schema))
        # Scores, which come last, seldom repeat: Parquet's search for repeats is wasted on them.
        doubles = (own.name for own in rows.schema.fields[-4:] if own.dataType == T.DoubleType())
        plain = {f"parquet.enable.dictionary#{name}": "false" for name in doubles}
        rows.write.format(self.format).options(**plain | self.options).save(folder)

    def count(self, folder: str) -> int:
        """The rows that can be read back. No column is asked for, so Parquet reads footers only."""
        reader = self.session.read.format(self.format).options(**self.options)
        reader = reader.schema("__leafcal_none string").option("multiLine", self.format == "csv")
        return reader.load(literal(folder)).count()

    def stored_schema(self, folder: str) -> T.StructType | None:
        """None where the format stores no types."""
        if self.format not in ("parquet", "orc"):
            return None
        return self.session.read.format(self.format).load(literal(folder)).schema


def _flat(field: T.StructField) -> Column:
    """CSV has no nested types, so they are written as JSON."""
    nested = isinstance(field.dataType, T.ArrayType | T.MapType | T.StructType)
    return F.to_json(named(field.name)).alias(field.name) if nested else named(field.name)
