"""What a Parquet or ORC file says of itself: its columns, their types, and its rows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from calibration.classic import jvm
from calibration.classic.hadoop import Entry, HadoopFiles
from calibration.errors import first_line
from calibration.outages import is_outage
from calibration.spark.columns import nullable
from calibration.spark.failures import short_cause
from calibration.tables.location import literal

NANOSECONDS_AS_INTEGERS = "spark.sql.legacy.parquet.nanosAsLong"
_USUAL_FOOTER_BYTES = 2**15
_SPARKS_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"


class DamagedFileError(Exception):
    """The message says what the reader found."""


@dataclass(frozen=True)
class StoredColumn:
    """`kind` is None where Spark has no such type, and `arrow` where pyarrow did not say."""

    name: str
    kind: T.DataType | None
    arrow: pa.DataType | None = None
    field_id: int | None = None  # by which Iceberg knows a column

    @property
    def counts_nanoseconds(self) -> bool:
        return _counts_nanoseconds(self.arrow)

    @property
    def duration_unit(self) -> str | None:
        """The unit of a pandas duration, which Spark sees as a plain count. It is read as days."""
        if self.arrow is None or not pa.types.is_duration(self.arrow):
            return None
        return str(self.arrow.unit)


@dataclass(frozen=True)
class Footer:
    path: str
    size: int
    columns: tuple[StoredColumn, ...]
    row_groups: tuple[int, ...]  # the rows of each
    has_legacy_calendar: bool = False


def one_of_each_schema(footers: Sequence[Footer]) -> list[Footer]:
    """Footers of one schema share one tuple of columns, so its identity tells them apart."""
    return list({id(footer.columns): footer for footer in footers}.values())


def parquet_metadata(system: HadoopFiles, path: str, size: int) -> pq.FileMetaData:
    """A Parquet file ends with its footer, the footer's length, and four letters."""
    count = min(size, _USUAL_FOOTER_BYTES)
    end = system.read_part(path, size - count, count)
    needed = int.from_bytes(end[-8:-4], "little") + 8
    if count < needed <= size and end.endswith(b"PAR1"):
        end = system.read_part(path, size - needed, needed)
    return pq.read_metadata(pa.BufferReader(end))


class FooterReader:
    """pyarrow reads each Parquet footer, as it is quick. Spark is asked once for each schema."""

    def __init__(self, session: SparkSession, system: HadoopFiles, file_format: str) -> None:
        self._session, self._system, self._format = session, system, file_format
        self._known: dict[object, tuple[StoredColumn, ...]] = {}

    def read(self, file: Entry) -> Footer:
        try:
            return self._orc(file) if self._format == "orc" else self._parquet(file)
        except Exception as error:  # each reader has its own error classes
            if is_outage(error):
                raise
            raise DamagedFileError(first_line(short_cause(error))) from error

    def read_all(self, files: Sequence[Entry]) -> list[Footer]:
        """The first alone, so that the rest find its schema known."""
        return [self.read(files[0]), *self._system.each(self.read, files[1:])]

    def holds_values(self, footer: Footer, name: str) -> bool:
        """False where the footer proves that a column is null throughout."""
        if self._format == "orc":
            return bool(sum(footer.row_groups))
        metadata = parquet_metadata(self._system, footer.path, footer.size)
        groups = (metadata.row_group(n) for n in range(metadata.num_row_groups))
        chunks = [
            (group.num_rows, chunk.statistics)
            for group in groups
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema == name
        ]
        if not chunks:  # a nested column, or no rows
            return bool(metadata.num_rows)
        return any(rows and (not stats or stats.null_count != rows) for rows, stats in chunks)

    def _parquet(self, file: Entry) -> Footer:
        try:
            metadata = parquet_metadata(self._system, file.path, file.size)
            arrow = metadata.schema.to_arrow_schema()
        except (pa.ArrowException, OSError):  # Spark may yet read it, as with an encrypted file
            footer = self._footer_in_spark(file.path)
            rows = tuple(block.getRowCount() for block in footer.getBlocks())
            return Footer(file.path, file.size, tuple(self._as_spark_reads(footer)), rows)
        notes = metadata.metadata or {}
        key = (
            str(metadata.schema).partition("\n")[2],
            arrow.remove_metadata(),
            notes.get(_SPARKS_SCHEMA.encode()),
        )
        if (columns := self._known.get(key)) is None:
            in_spark = self._as_spark_reads(self._footer_in_spark(file.path))
            columns = self._known[key] = tuple(map(_with_arrow_field, in_spark, arrow))
        rows = tuple(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
        has_legacy_calendar = (
            b"org.apache.spark.legacyDateTime" in notes
            or b"org.apache.spark.legacyINT96" in notes
            or notes.get(b"org.apache.spark.version", b"3.1") < b"3.1"
        )
        return Footer(file.path, file.size, columns, rows, has_legacy_calendar)

    def _footer_in_spark(self, path: str) -> Any:
        java_path, conf = self._system.for_java(path)
        return jvm.java().org.apache.parquet.hadoop.ParquetFileReader.readFooter(conf, java_path)

    def _as_spark_reads(self, footer: Any) -> Iterator[StoredColumn]:
        """Column by column, since Spark refuses a whole file for one type that it lacks."""
        about = footer.getFileMetaData()
        stored = list(about.getSchema().getFields())
        if note := about.getKeyValueMetaData().get(_SPARKS_SCHEMA):
            written = T.StructType.fromJson(json.loads(note))
            # Another tool may have changed the columns, and copied Spark's note as it was.
            if written.names == [field.getName() for field in stored]:
                yield from (StoredColumn(field.name, nullable(field.dataType)) for field in written)
                return
        settings = jvm.state_of(self._session).conf().clone()
        settings.setConfString(NANOSECONDS_AS_INTEGERS, "false")
        apache = jvm.java().org.apache
        converter = apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter(
            settings
        )
        message_of = apache.parquet.schema.MessageType

        def converted(fields: list[Any]) -> list[StoredColumn]:
            try:
                schema = converter.convert(message_of("table", fields)).json()
                known = T.StructType.fromJson(json.loads(schema))
            except Exception:  # the class differs between versions of Spark
                if len(fields) == 1:
                    return [StoredColumn(fields[0].getName(), None)]
                return [column for field in fields for column in converted([field])]
            return [StoredColumn(field.name, nullable(field.dataType)) for field in known]

        yield from converted(stored)

    def _orc(self, file: Entry) -> Footer:
        java_path, conf = self._system.for_java(file.path)
        orc = jvm.java().org.apache.orc.OrcFile
        with closing(orc.createReader(java_path, orc.readerOptions(conf))) as reader:
            key, rows = reader.getSchema().toString(), reader.getNumberOfRows()
        if key not in self._known:
            schema = self._session.read.orc(literal(file.path)).schema
            self._known[key] = tuple(StoredColumn(field.name, field.dataType) for field in schema)
        return Footer(file.path, file.size, self._known[key], (rows,))


def _counts_nanoseconds(arrow: pa.DataType | None) -> bool:
    return arrow is not None and pa.types.is_timestamp(arrow) and arrow.unit == "ns"


def _with_arrow_field(column: StoredColumn, field: pa.Field) -> StoredColumn:
    """Nanoseconds, which pandas writes and Spark refuses, are read as Spark's microseconds."""
    arrow = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    kind, field_id = column.kind, (field.metadata or {}).get(b"PARQUET:field_id")
    if pa.types.is_time(arrow):  # Spark 4 has a name for a time of day, but cannot use one
        kind = None
    elif pa.types.is_duration(arrow):
        kind = T.DoubleType()
    elif _counts_nanoseconds(arrow) and kind == T.TimestampType():
        arrow = pa.timestamp("us", "UTC")  # Spark's own INT96, which pyarrow calls nanoseconds
    elif _counts_nanoseconds(arrow):
        kind = T.TimestampType() if arrow.tz else T.TimestampNTZType()
    return StoredColumn(column.name, kind, arrow, field_id and int(field_id))
