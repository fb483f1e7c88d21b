"""Read a table from a path, a glob or the catalog."""

import logging
from collections.abc import Collection
from csv import Error as CsvError
from dataclasses import replace
from functools import cache, partial

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from calibration import names
from calibration.errors import InputError, first_line, hidden_in_uris, shown
from calibration.outages import is_outage
from calibration.spark.failures import short_cause
from calibration.spark.settings import against_skipping, overriding
from calibration.storage.buckets import plain_path
from calibration.tables import catalog, connectors
from calibration.tables.location import FORMATS, ExpectedColumns, Location, files_of, table_name
from calibration.classic.direct import table_files
from calibration.tables.read import csv, json_lines, parquet_orc
from calibration.tables.read.file_system import folders as spark_files
from calibration.tables.read.file_system.footers import NANOSECONDS_AS_INTEGERS, one_of_each_schema
from calibration.tables.read.listing import STRICT, Listing, list_files
from calibration.tables.read.source import (
    FILE,
    ROW,
    Flaws,
    InputTable,
    NotDirectError,
    ParquetFiles,
    columns_in,
    not_direct,
)

_HAS_OPTIONS = "input.options are for Spark's reader"
# What readers raise of an input. Any other error is a fault of leafcal's own.
_COMPLAINTS = (CapturedException, Py4JJavaError, OSError, pa.ArrowException, CsvError)
_log = logging.getLogger("leafcal")


def read(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """Only a CSV or JSON table is scanned here, to find its types."""
    _log.info("Reading %s", hidden_in_uris(location.path) or location.format)
    name = table_name(location.path)
    try:
        if not name and location.format is None and connectors.is_delta_folder(location.path):
            location = replace(location, format="delta")
        if not name and location.format in (None, *FORMATS):
            return _read_files(session, location, expected, where)
        return _read_by_spark(session, location, expected, where)
    except _COMPLAINTS as error:
        if is_outage(error):
            raise
        advice = connectors.advice(session, str(error), name)
        raise InputError(
            f"Cannot read {location.path} as {location.format or 'a table'}: {short_cause(error)}\n"
            + (advice or "Check the name, input.format and input.options.")
        ) from error


def given(frame: DataFrame, where: str | None) -> InputTable:
    """A caller's own DataFrame."""
    if frame.isStreaming:
        raise InputError("This DataFrame is a stream.\nHand over each batch, in foreachBatch.")
    frame = _filtered(frame, where)
    paths = files_of(frame)
    files, flaws = spark_files.of_query(frame, paths)
    parquet = not_direct("the input is a DataFrame")
    return InputTable(frame, paths, parquet, flaws, files=files)


def _filtered(frame: DataFrame, where: str | None) -> DataFrame:
    try:
        return frame.where(where) if where else frame
    except AnalysisException as error:
        if is_outage(error):  # of the catalog, where the condition looks into another table
            raise
        raise InputError(
            f"Cannot use the condition {shown(where, 200)}: {first_line(error)}"
        ) from error


def _read_by_spark(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """A catalog table, a Delta folder, or any other source that Spark knows."""
    reader = session.read.options(**STRICT) if location.path else session.read
    reader, folder, kind = reader.options(**location.options), None, location.format
    if name := table_name(location.path):
        folder = catalog.location_of(session, name)
        kind = catalog.details_of(session, name).get("Provider", "").lower()
        # A session remembers a table's files, and would pass over those that have come since.
        if kind in (*FORMATS, "hive", "") and not session.catalog.isCached(name):
            session.catalog.refreshTable(name)
        whole = reader.table(name)
    else:
        if kind in connectors.TABLE_FORMATS:
            connectors.require(session, str(kind), location.path)
            folder = location.path if "/" in location.path or kind == "delta" else None
        whole = reader.format(str(kind)).load(location.path or None)
    frame = _filtered(whole, where)
    # A Delta table's files all lie in its folder. Others are listed only now, after the condition.
    paths = [] if kind == "delta" else files_of(frame)
    if folder and kind in (*FORMATS, "hive"):
        files, flaws = spark_files.of_table(frame, paths, folder, where)
        _count_rows_lacking(flaws, whole, expected, where)
    else:  # a table format says itself which files are the table's, and never changes one
        is_view = name and not folder
        files, flaws = spark_files.of_query(frame, paths if is_view else [])
    parquet = partial(table_files.parquet_files, whole, where)
    return InputTable(
        frame,
        [*filter(None, [folder]), *paths],
        not_direct(_HAS_OPTIONS) if location.options else parquet,
        flaws,
        {} if kind in FORMATS else against_skipping(session),
        files,
    )


def _read_files(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    listing = list_files(session, location, where)
    kind, flaws = listing.location.format, Flaws(listing.partial)
    parquet = not_direct(_HAS_OPTIONS if kind == "parquet" else "the input is not Parquet")
    settings = {}
    if location.option("encoding", "charset"):
        session.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark 4 knows only seven
    if kind in ("csv", "tsv"):
        whole = csv.read(listing, expected, flaws)
        frame = _filtered(whole, where)
    elif kind == "json":
        whole = json_lines.read(listing, expected, flaws)
        frame = _filtered(whole, where)
    else:
        is_plain_parquet = kind == "parquet" and not location.options
        with_positions = is_plain_parquet and listing.row_filter is not None
        files = parquet_orc.read(listing, flaws, with_positions=with_positions)
        whole = files.rows
        rows = _filtered(whole, where)
        frame = rows.drop(FILE, ROW) if with_positions else rows
        if any(
            column.counts_nanoseconds
            for footer in one_of_each_schema(files.footers)
            for column in footer.columns
        ):
            settings[NANOSECONDS_AS_INTEGERS] = "true"
        if is_plain_parquet:
            parquet = partial(_chosen_files, listing, files, rows)
    with overriding(session, settings):
        _count_rows_lacking(flaws, whole, expected, where)
    chosen = [file for file in listing.files if file.path in listing.values]
    return InputTable(frame, listing.places, parquet, flaws, settings, chosen)


def _count_rows_lacking(
    flaws: Flaws, whole: DataFrame, expected: ExpectedColumns, where: str | None
) -> None:
    """Count by file the rows that pass `where` and lack an expected column, if a file lacks one."""

    @cache
    def rows_by_file(condition: str | None) -> dict[str, int]:
        counts = _filtered(whole, condition).groupBy(F.input_file_name()).count()
        return {plain_path(file): rows for file, rows in counts.collect()}

    for name, paths in flaws.lacking.items():
        # A condition on the very column cannot say which of those rows are wanted.
        is_in_condition = names.has(columns_in(where), name)
        if paths and (is_in_condition or expected.needs(name)):
            rows = rows_by_file(None if is_in_condition else where)
            if lacking := {path: rows[path] for path in paths if path in rows}:
                flaws.rows_lacking[name] = lacking


def _chosen_files(
    listing: Listing, files: parquet_orc.TypedFiles, rows: DataFrame, needed: Collection[str]
) -> ParquetFiles:
    chosen = [footer for footer in files.footers if footer.path in listing.values]
    if listing.row_filter is None:
        return ParquetFiles(chosen, listing.values, files.rows_in)
    if FILE not in rows.columns:
        raise NotDirectError("a column named _metadata hides which file each row comes from")
    return ParquetFiles(chosen, listing.values, files.rows_in, rows.select(FILE, ROW))
