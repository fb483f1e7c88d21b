"""Which files of a partitioned folder pass a `--where`, found without opening one."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from calibration.spark.columns import named
from calibration.spark.source import Location

FILE = "__leafcal_file"
ATTRIBUTES = ("path", "modificationTime", "length", "content")


def listing(session: SparkSession, location: Location, where: str | None) -> DataFrame | None:
    """A row for each file that passes: its partition values, as Spark reads them, and `FILE`.

    None where the condition needs more than partition columns.
    """
    files = session.read.format("binaryFile").options(**location.options).load(location.path)
    partitions = map(named, files.columns[len(ATTRIBUTES) :])
    files = files.select(*partitions, F.input_file_name().alias(FILE))
    if not where:
        return files
    try:
        files = files.where(where)
    except AnalysisException:
        return None
    plan = files._jdf.queryExecution().analyzed()
    # Where the condition names one of the `ATTRIBUTES`, Spark fetches it back under a projection.
    return files if plan.nodeName() == "Filter" and plan.condition().deterministic() else None
