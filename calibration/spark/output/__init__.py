"""Publish scores. `publish.Output` gives the steps, and each kind of output has a file."""

from pyspark.sql import SparkSession

from calibration.spark.location import Location
from calibration.spark.output.folder import FolderOutput
from calibration.spark.output.publish import Output
from calibration.spark.output.tables.delta import DeltaOutput
from calibration.spark.output.tables.iceberg import IcebergOutput
from calibration.spark.output.tables.parquet_table import ParquetTableOutput

# The first that takes a location gets it.
_KINDS: tuple[type[Output], ...] = (DeltaOutput, IcebergOutput, ParquetTableOutput, FolderOutput)


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    kind = next(kind for kind in _KINDS if kind.takes(session, location))
    return kind(session, location, run_date)
