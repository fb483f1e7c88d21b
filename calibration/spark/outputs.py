"""The kind of output that a location names."""

from pyspark.sql import SparkSession

from calibration.spark.folder import FolderOutput
from calibration.spark.location import Location, table_name
from calibration.spark.publish import Output
from calibration.spark.table_output import ParquetTableOutput


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    if table_name(location.path):
        return ParquetTableOutput(session, location, run_date)
    return FolderOutput(session, location, run_date)
