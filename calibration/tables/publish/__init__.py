"""Publish scores. `output.Output` gives the steps, and each kind of output has a file."""

from pyspark.sql import SparkSession

from calibration.tables.location import Location
from calibration.tables.publish.delta import DeltaOutput
from calibration.tables.publish.folder import FolderOutput
from calibration.tables.publish.iceberg import IcebergOutput
from calibration.tables.publish.output import Output
from calibration.tables.publish.parquet_table import ParquetTableOutput

# The first that takes a location gets it.
_KINDS: tuple[type[Output], ...] = (DeltaOutput, IcebergOutput, ParquetTableOutput, FolderOutput)


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    kind = next(kind for kind in _KINDS if kind.takes(session, location))
    return kind(session, location, run_date)
