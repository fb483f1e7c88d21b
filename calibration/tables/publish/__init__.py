"""Publish scores. `output.Output` gives the steps, and each kind of output has a file."""

from pyspark.sql import SparkSession

from calibration import storage
from calibration.errors import InputError, option
from calibration.spark.compat import is_classic
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish.delta import DeltaOutput
from calibration.tables.publish.folder import FolderOutput
from calibration.tables.publish.iceberg import IcebergOutput
from calibration.tables.publish.output import Output
from calibration.tables.publish.parquet_table import ParquetTableOutput
from calibration.tables.publish.reach import blaming_folder
from calibration.tables.read.file_system.refusals import table_above

_TRANSACTIONAL = {"delta": DeltaOutput, "iceberg": IcebergOutput}


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    """Give the kind of output that a location names, once it has mended what a killed run left."""
    if table_name(location.path) is None:
        _refuse_part_of_a_table(session, location.path, run_date)
    existing, wanted = _existing_format(session, location), location.format
    if existing and wanted and existing != wanted:
        if existing in _TRANSACTIONAL:
            raise InputError(
                f"{location.path} is a {existing.title()} table, and not {wanted}.\n"
                "Leave out output.format."
            )
        if wanted in _TRANSACTIONAL:
            raise InputError(
                f"{location.path} is a {existing} table, and not {wanted}.\nName a new table."
            )
    table_format = existing or wanted
    if table_format in _TRANSACTIONAL:
        return _TRANSACTIONAL[table_format](session, location, run_date)
    name = table_name(location.path)
    if name is not None:
        if not table_format:
            _require_known_catalog(session, name)
        return ParquetTableOutput(session, location, run_date)
    return FolderOutput(session, location, run_date)


def _refuse_part_of_a_table(session: SparkSession, path: str, run_date: str | None) -> None:
    """Refuse a folder inside a table, whose readers would miss the scores or choke on them."""
    with blaming_folder(session, path):
        folder = storage.resolved(path)
        table = table_above([folder])
    if table:
        raise InputError(
            f"The output {path} lies inside the {table.format} table {table.folder}, whose readers "
            f"would not see these scores.\nName that table, and the date with {option('run-date')}."
        )
    parent, _, name = folder.rstrip("/").rpartition("/")
    if run_date and name.startswith("run_date="):
        raise InputError(
            f"The output {path} names a date's folder, and {option('run-date')} would put another "
            f"inside it.\nName only {parent}."
        )


def _require_known_catalog(session: SparkSession, name: str) -> None:
    """Refuse to guess a new table's format in a catalog that a Connect server may not describe."""
    if not is_classic(session) and connectors.catalog_of(session, name) != "spark_catalog":
        raise InputError(
            f"The table {name} is new, and its catalog does not say which format it takes.\n"
            "Set output.format to delta or iceberg; or to parquet, for a table over a folder."
        )


def _existing_format(session: SparkSession, location: Location) -> str | None:
    """Give the format of the table that is there, or that its catalog would make."""
    name = table_name(location.path)
    if name is not None:
        catalog.require_lasting(session, location.path)
        return connectors.format_of_catalog(session, name) or catalog.provider_of(session, name)
    with blaming_folder(session, location.path):
        return "delta" if connectors.is_delta_folder(location.path) else None
