"""Read a table from a path, a glob or the catalog.

Spark lists the files, prunes the partitions and reads the rows. leafcal adds what Spark would get
wrong in silence: `listing` and `partitions` keep every file and partition value, `parquet_orc`,
`csv` and `json_lines` give each column a type that holds all its values, and `file_system` has
the checks that must look at the files themselves.
"""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession

from calibration.errors import InputError, hidden_in_uris
from calibration.spark.settings import against_skipping, overriding
from calibration.tables import catalog, connectors
from calibration.tables.location import FORMATS, STRICT, ExpectedColumns, Location, table_name
from calibration.tables.read import csv, json_lines, parquet_orc
from calibration.tables.read.conditions import filtered
from calibration.tables.read.file_system import completeness, folders, footers
from calibration.tables.read.flaws import Flaws
from calibration.tables.read.listing import files_of, list_files
from calibration.tables.read.partitions import Partitioning
from calibration.tables.read.source import InputTable, Origin

_log = logging.getLogger("leafcal")


def read(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """Open an input, and give its rows that pass `where`.

    The rows are lazy. Only a CSV or JSON table is scanned here, to find its types, or a table in
    which a file lacks an expected column.
    """
    _log.info("Reading %s", hidden_in_uris(location.path) or location.format)
    name = table_name(location.path)
    failure = f"Cannot read {location.path} as {location.format or 'a table'}"
    way_out = "Check the name, input.format and input.options."
    with connectors.blaming(session, name, failure, way_out):
        if name:
            return _read_table(session, name, location, expected, where)
        if location.format is None and connectors.is_delta_folder(location.path):
            location = replace(location, format="delta")
        if location.format is None or location.format in FORMATS:
            return _read_files(session, location, expected, where)
        return _read_other_source(session, location, where)


def from_frame(frame: DataFrame, where: str | None) -> InputTable:
    """Take a caller's DataFrame as an input, and list its folders to see that it is whole."""
    if frame.isStreaming:
        raise InputError("This DataFrame is a stream.\nHand over each batch, in foreachBatch.")
    frame = filtered(frame, where)
    paths = files_of(frame)
    contents = folders.survey_query(paths)
    flaws = Flaws(completeness.failed_check(contents, Partitioning(frame.sparkSession)))
    return InputTable(frame, paths, flaws, contents.files)


def _read_files(
    session: SparkSession, location: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """Read the Parquet, ORC, CSV or JSON files at a path."""
    listing = list_files(session, location, where)
    location = listing.location
    partial = completeness.failed_check(
        listing.folders,
        listing.partitioning,
        location.format,
        skips_damaged_files=location.is_on("ignoreCorruptFiles"),
    )
    flaws = Flaws(partial)
    if location.encoding:
        session.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark 4 knows only seven

    typed_files, settings = None, {}
    if location.format in ("csv", "tsv"):
        unfiltered = csv.read(listing, expected, flaws)
    elif location.format == "json":
        unfiltered = json_lines.read(listing, expected, flaws)
    else:
        typed_files = parquet_orc.TypedFiles(listing, flaws)
        unfiltered = typed_files.rows()
        settings = typed_files.settings
    frame = filtered(unfiltered, where)
    with overriding(session, settings):
        flaws.count_rows_lacking(unfiltered, expected, where)
    origin = Origin(location, where, unfiltered, typed_files)
    return InputTable(frame, listing.roots.paths, flaws, listing.folders.files, settings, origin)


def _read_table(
    session: SparkSession,
    name: str,
    location: Location,
    expected: ExpectedColumns,
    where: str | None,
) -> InputTable:
    """Read a table or view of the catalog."""
    folder = catalog.location_of(session, name)
    provider = catalog.details_of(session, name).get("Provider", "").lower()
    is_of_plain_files = provider in FORMATS or provider == "hive"
    # A session remembers a table's files, and would pass over those that have come since.
    if (is_of_plain_files or not provider) and not session.catalog.isCached(name):
        session.catalog.refreshTable(name)
    unfiltered = session.read.options(**STRICT).options(**location.options).table(name)
    frame = filtered(unfiltered, where)

    if not folder:
        source = from_frame(frame, None)
    elif is_of_plain_files:
        source = _plain_table_input(frame, folder, where)
        source.flaws.count_rows_lacking(unfiltered, expected, where)
    else:
        source = _connector_input(frame, provider, folder)
    settings = {} if provider in FORMATS else against_skipping(session)
    return replace(source, settings=settings, origin=Origin(location, where, unfiltered))


def _plain_table_input(frame: DataFrame, folder: str, where: str | None) -> InputTable:
    """Wrap a catalog table of plain files as an input, and check the files that Spark chose."""
    paths = files_of(frame)
    contents = folders.survey_table(folder, paths)
    partitioning = Partitioning.of_table(frame, contents.partition_keys, where)
    flaws = Flaws(completeness.failed_check(contents, partitioning))
    flaws.lacking = footers.files_lacking(frame.schema, contents.files)
    return InputTable(frame, [folder, *paths], flaws, contents.files)


def _read_other_source(session: SparkSession, location: Location, where: str | None) -> InputTable:
    """Read a Delta folder, or any other source that Spark knows, such as JDBC."""
    source_format = str(location.format)
    reader = session.read.format(source_format)
    if location.path:
        reader = reader.options(**STRICT)
    unfiltered = reader.options(**location.options).load(location.path or None)
    is_folder = source_format == "delta" or (source_format == "iceberg" and "/" in location.path)
    folder = location.path if is_folder else None
    source = _connector_input(filtered(unfiltered, where), source_format, folder)
    origin = Origin(location, where, unfiltered)
    return replace(source, settings=against_skipping(session), origin=origin)


def _connector_input(frame: DataFrame, source_format: str, folder: str | None) -> InputTable:
    """Wrap a connector's rows as an input, with no checks on its files.

    The connector knows which files are committed, and never changes one in place.
    """
    places = [folder] if folder else []
    if source_format != "delta":  # whose files all lie in its folder
        places += files_of(frame)
    return InputTable(frame, places, Flaws(), [])
