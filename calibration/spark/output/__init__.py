"""Publish scores. `publish.Output` gives the steps, and each kind of output has a file."""

from pyspark.sql import SparkSession

from calibration.spark.location import Location
from calibration.spark.output.delta import DeltaOutput
from calibration.spark.output.folder import FolderOutput
from calibration.spark.output.iceberg import IcebergOutput
from calibration.spark.output.parquet_table import ParquetTableOutput
from calibration.spark.output.publish import Output

# The first that takes a location gets it.
_KINDS: tuple[type[Output], ...] = (DeltaOutput, IcebergOutput, ParquetTableOutput, FolderOutput)


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    kind = next(kind for kind in _KINDS if kind.takes(session, location))
    return kind(session, location, run_date)
