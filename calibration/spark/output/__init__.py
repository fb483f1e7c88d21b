"""The kind of output that a location names."""

from pyspark.sql import SparkSession

from calibration.spark.location import Location, table_name
from calibration.spark.output.folder import FolderOutput
from calibration.spark.output.parquet_table import ParquetTableOutput
from calibration.spark.output.publish import Output


def open_output(session: SparkSession, location: Location, run_date: str | None) -> Output:
    if table_name(location.path):
        return ParquetTableOutput(session, location, run_date)
    return FolderOutput(session, location, run_date)
