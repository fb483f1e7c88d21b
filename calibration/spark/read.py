"""Read a table from a path, a glob or the catalog."""

import logging
import re
from dataclasses import replace
from functools import partial
from itertools import islice

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from calibration.errors import InputError, first_line, shown
from calibration.spark import csv, nanoseconds
from calibration.spark.failures import gist
from calibration.spark.source import (
    FILE_FORMATS,
    Expected,
    Location,
    Source,
    format_of,
    literal,
    table_name,
)
from calibration.storage.hadoop import Entry, HadoopFiles
from calibration.storage.outages import is_outage

_log = logging.getLogger("leafcal")


def read(
    session: SparkSession, location: Location, expected: Expected, where: str | None
) -> Source:
    """Only a CSV or JSON table is scanned here, to find its types."""
    _log.info("Reading %s", location.path or location.format)
    try:
        if name := table_name(location.path):
            whole = session.read.options(**location.options).table(name)
        elif location.format in (None, *FILE_FORMATS):
            location = _located(location)
            whole = _read_files(session, location, expected, where)
        else:
            reader = session.read.format(location.format).options(**location.options)
            whole = reader.load(location.path or None)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # whatever the reader dislikes, it is this input
        if is_outage(error):
            raise
        raise InputError(
            f"Cannot read {location.path} as {location.format or 'a table'}: {gist(error)}\n"
            "Check the name, input.format and input.options."
        ) from error
    try:
        frame = whole.where(where) if where else whole
    except AnalysisException as error:
        raise InputError(f"Cannot use --where {shown(where, 200)}: {first_line(error)}") from error
    return Source(frame, whole, location, where)


def _located(location: Location) -> Location:
    """Check that there are files, and take the format from their name if it is not given."""
    files, path = HadoopFiles(location.path), location.path
    # A name that exists is meant as it stands, though it may hold brackets.
    pattern = literal(path) if files.exists(path) else path
    found = list(
        islice(
            (
                own
                for own in files.matching(pattern)
                if pattern == literal(path) or _is_visible(own)
            ),
            20,
        )
    )
    if not found:
        raise InputError(f"The input {path} does not exist.\nCheck the path.")
    first = next(filter(None, (_first_file(files, entry) for entry in found)), None)
    if first is None:
        raise InputError(f"The input {path} holds no data files.\nCheck the feed that writes it.")
    if first.name.lower().endswith((".xls", ".xlsx", ".ods", ".zip")):
        raise InputError(f"{first.path} is a workbook or an archive.\nSave its table as CSV.")
    kind = location.format or format_of(path) or format_of(first.name) or "parquet"
    # A partition of a Delta table is as wrong to read as the whole.
    for folder in {re.sub(r"(/[^/]+=[^/]*)*/[^/]+$", "", first.path), found[0].path}:
        if kind == "parquet" and files.exists(f"{folder}/_delta_log"):
            raise InputError(
                f"{folder} is a Delta table: read as Parquet, it would show deleted rows.\n"
                "Set input.format=delta, and give Spark the Delta package."
            )
    return replace(location, path=pattern, format=kind)


def _is_visible(entry: Entry) -> bool:
    return not re.match(r"\.|_[^=]*$", entry.name)


def _first_file(files: HadoopFiles, entry: Entry) -> Entry | None:
    if not entry.is_folder:
        return entry
    visible = (e for e in files.entries(entry.path) if _is_visible(e))
    return next(filter(None, (_first_file(files, own) for own in visible)), None)


def _read_files(
    session: SparkSession, location: Location, expected: Expected, where: str | None
) -> DataFrame:
    if location.format in ("csv", "tsv"):
        return csv.read(session, location, expected, where)
    reader = session.read.format(str(location.format))
    if location.format == "json":
        reader = reader.option("mode", "FAILFAST")  # else a broken line becomes a row of nulls
    load = partial(reader.options(**location.options).load, location.path)
    return nanoseconds.read(session, load) if location.format == "parquet" else load()
