"""Write a table to a new folder, in a form that reads back unchanged."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.classic.disk import files_at
from calibration.classic.hadoop import HadoopFiles
from calibration.errors import InputError, listed, shown
from calibration.spark.columns import family, named
from calibration.tables import spreadsheets
from calibration.tables.location import FORMATS, Location, format_of, literal, table_name
from calibration.tables.publish import ownership
from calibration.tables.publish.output import ScoredRows, WorkerWrite
from calibration.tables.read.file_system.footers import parquet_metadata
from calibration.tables.read.listing import STRICT

_CODECS = {"snappy": "snappy", "zstd": "zstd", "uncompressed": "none"}


@dataclass(frozen=True)
class Writer:
    """Spark's name for a format, and the options that it is written and read with.

    With `guards_text`, text that a spreadsheet would run gets an apostrophe.
    """

    session: SparkSession
    format: str
    options: dict[str, str]
    stores_types: bool
    guards_text: bool

    @classmethod
    def of(cls, session: SparkSession, location: Location) -> Self:
        is_table = table_name(location.path) is not None
        name = location.format or (None if is_table else format_of(location.path)) or "parquet"
        if name not in (["parquet"] if is_table else FORMATS):
            raise InputError(
                f"Cannot write {location.path} as {shown(name)}.\n"
                "A catalog table is parquet, delta or iceberg. "
                f"A folder is delta, or one of {listed(FORMATS)}."
            )
        form = FORMATS[name]
        packed = {"compression": "gzip"} if location.path.endswith(".gz") else {}
        return cls(
            session,
            form.name_in_spark,
            {**form.write_options, **packed, **location.options},
            form.stores_types,
            guards_text=form.name_in_spark == "csv" and not location.exact_text,
        )

    def write(self, scores: ScoredRows, folder: str) -> list[str]:
        """Give the names of the files that hold the rows."""
        if scores.on_workers and (names := self._write_on_workers(scores.on_workers, folder)):
            return names
        rows = scores.frame
        if self.format == "csv":
            rows = rows.select(*map(_flat, rows.schema))
        if self.guards_text:
            rows = spreadsheets.guarded(rows)
        doubles = (name for name, kind in scores.models.computed.items() if kind == "double")
        plain = {
            f"parquet.enable.dictionary#{name}": "false" for name in doubles
        }  # seldom repeated
        rows.write.format(self.format).options(**plain | self.options).save(folder)
        return ownership.contents(files_at(folder), folder)

    def _write_on_workers(self, write: WorkerWrite, folder: str) -> list[str]:
        """Spare the JVM the rows, where the files would be the same.

        With no names, Spark must write: it also gives an empty table its schema.
        """
        codec = _CODECS.get(
            str(self.session.conf.get("spark.sql.parquet.compression.codec")).lower()
        )
        if self.format != "parquet" or self.options or not codec:
            return []
        files = files_at(folder)
        if not files.renames_folders_at_once:
            # Such a commit takes files by name, so what a failed attempt wrote stays behind.
            return write(folder, codec)
        attempts = f"{folder}-attempts"
        files.make_folder(attempts)
        if names := write(attempts, codec):
            files.make_folder(folder)
            files.each(lambda name: files.rename(f"{attempts}/{name}", f"{folder}/{name}"), names)
            files.create(f"{folder}/{ownership.SUCCESS}", b"")
        return names

    def count(self, folder: str, names: Sequence[str]) -> int:
        """The rows that can be read back from these files. Parquet's footers need no Spark job."""
        files, wanted = files_at(folder), set(names)
        parts = [entry for entry in files.entries(folder) if entry.name in wanted]
        if self.format == "parquet" and not self.options:
            with suppress(pa.ArrowException, OSError):  # Spark may have been set to encrypt them
                return sum(
                    files.each(
                        lambda part: parquet_metadata(files, part.path, part.size).num_rows, parts
                    )
                )
        reader = self.session.read.format(self.format).options(**self.options, **STRICT)
        reader = reader.schema("__leafcal_none string").option("multiLine", self.format == "csv")
        return reader.load(literal(folder)).count()

    def count_guarded(self, folder: str, schema: T.StructType) -> int:
        """Count the cells in a folder of these columns that have a guard's apostrophe."""
        texts = [
            F.col(f"c{place}")
            for place, field in enumerate(schema)
            if family(field.dataType) == "text" and not field.name.endswith("model_id")
        ]
        if not self.guards_text or not texts:
            return 0
        reader = self.session.read.options(**self.options, **STRICT).option("multiLine", True)
        columns = ", ".join(f"c{place} string" for place in range(len(schema)))
        rows = reader.schema(columns).csv(literal(folder))
        (counts,) = rows.select(*(F.count_if(spreadsheets.is_guarded(t)) for t in texts)).collect()
        return sum(counts)

    def stored_schema(self, files: HadoopFiles, folder: str) -> T.StructType:
        """The columns of earlier scores, read as this writer's would be. Refuse another format."""
        parts = [entry for entry in files.entries(folder) if entry.name.startswith("part-")]
        if any(self.format not in part.name.split(".") for part in parts):
            raise InputError(
                f"{folder} does not hold {self.format}, so it could not be read together with "
                "this run's scores.\nKeep the output's format, or start a new output."
            )
        largest = max(parts, key=lambda part: part.size, default=None)
        if not largest or not largest.size:
            return T.StructType()
        if self.format == "json":  # each line holds every key
            (line,) = self.session.read.text(literal(largest.path)).first() or ("{}",)
            return T.StructType([T.StructField(key, T.StringType()) for key in json.loads(line)])
        reader = self.session.read.format(self.format).options(**self.options)
        stored = reader.load(literal(largest.path))
        if self.format == "csv":
            stored = stored.toDF(*map(spreadsheets.unguarded_name, stored.columns))
        return stored.schema


def _flat(field: T.StructField) -> Column:
    """CSV has no nested types, so they are written as JSON."""
    nested = isinstance(field.dataType, T.ArrayType | T.MapType | T.StructType)
    return F.to_json(named(field.name)).alias(field.name) if nested else named(field.name)
