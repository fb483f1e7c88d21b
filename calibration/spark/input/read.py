"""Read a table from a path, a glob or the catalog."""

import logging
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from calibration.errors import InputError, first_line, option, shown
from calibration.spark import catalog
from calibration.spark.failures import short_cause
from calibration.spark.formats import FORMATS
from calibration.spark.input import columnar, csv, json_lines
from calibration.spark.input.listing import STRICT, list_files
from calibration.spark.input.source import Flaws, InputTable, ParquetFiles
from calibration.spark.location import ExpectedColumns, Location, files_of, table_name
from calibration.storage.outages import is_outage

_log = logging.getLogger("leafcal")


def read(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """Only a CSV or JSON table is scanned here, to find its types."""
    _log.info("Reading %s", location.path or location.format)
    is_files = location.format in (None, *FORMATS) and not table_name(location.path)
    try:
        if is_files:
            return _filtered(_read_files(session, location, expected, where), where)
        source = _filtered(_read_by_spark(session, location), where)
        # Only now, so that Spark lists no partition that the condition rules out.
        return replace(source, places=[*source.places, *files_of(source.frame)])
    except (InputError, MemoryError):
        raise
    except Exception as error:  # whatever the reader dislikes, it is this input
        if is_outage(error):
            raise
        raise InputError(
            f"Cannot read {location.path} as {location.format or 'a table'}: {short_cause(error)}\n"
            "Check the name, input.format and input.options."
        ) from error


def _filtered(source: InputTable, where: str | None) -> InputTable:
    if not where:
        return source
    try:
        return replace(source, frame=source.frame.where(where))
    except AnalysisException as error:
        raise InputError(
            f"Cannot use {option('where')} {shown(where, 200)}: {first_line(error)}"
        ) from error


def _read_by_spark(session: SparkSession, location: Location) -> InputTable:
    not_files = "the input is not a path to Parquet files"
    reader = session.read.options(**STRICT) if location.path else session.read
    reader = reader.options(**location.options)
    if name := table_name(location.path):
        frame = reader.table(name)
        folder = catalog.location_of(session, name)
        return InputTable(frame, [folder] if folder else [], not_files)
    return InputTable(
        reader.format(str(location.format)).load(location.path or None), [], not_files
    )


def _read_files(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    listing = list_files(session, location, where)
    kind, flaws = listing.location.format, Flaws(warnings=list(listing.warnings))
    if location.option("encoding", "charset"):
        session.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark 4 knows only seven
    parquet: ParquetFiles | str = "the input is not a path to Parquet files"
    if kind in ("csv", "tsv"):
        frame = csv.read(listing, expected)
    elif kind == "json":
        frame = json_lines.read(listing, expected, flaws)
    else:
        frame, footers = columnar.read(listing, flaws)
        if location.options:
            parquet = "input.options are for Spark's reader"
        elif kind == "parquet":
            chosen = [footer for footer in footers if footer.path in listing.values]
            parquet = ParquetFiles(chosen, listing.values, listing.row_filter)
    return InputTable(frame, listing.places, parquet, flaws)
