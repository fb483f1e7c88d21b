"""Read Parquet whose timestamps count nanoseconds, as pandas writes them and Spark refuses them."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.spark.columns import named
from calibration.spark.source import files_of
from calibration.storage.hadoop import HadoopFiles

_AS_INTEGERS = "spark.sql.legacy.parquet.nanosAsLong"


def read(session: SparkSession, load: Callable[[], DataFrame]) -> DataFrame:
    """If Spark refuses, have it read them as integers, and make those its own microseconds."""
    if session.conf.get(_AS_INTEGERS) != "true":
        try:
            return load()
        except Exception as error:  # its class differs between versions of Spark
            if "TIMESTAMP(NANOS" not in str(error):
                raise
        session.conf.set(_AS_INTEGERS, "true")
    frame = load()
    stored = _stored_types(files_of(frame)[0])
    integers = {field.name for field in frame.schema if field.dataType == T.LongType()}
    return frame.select(
        *(
            _restored(name, stored.get(name)) if name in integers else named(name)
            for name in frame.columns
        )
    )


def _stored_types(path: str) -> dict[str, pa.DataType]:
    """From the footer, which ends with its length. Hadoop reaches every file that Spark does."""
    files = HadoopFiles(path)
    length = int.from_bytes(files.read_end(path, 8)[:4], "little")
    schema = pq.read_schema(pa.BufferReader(files.read_end(path, length + 8)))
    return {field.name: field.type for field in schema}


def _restored(name: str, stored: pa.DataType | None) -> Column:
    if stored is None or not pa.types.is_timestamp(stored) or stored.unit != "ns":
        return named(name)
    microseconds = F.floor(named(name).cast("decimal(20,0)") / 1000).cast("long")
    if stored.tz:
        return F.timestamp_micros(microseconds).alias(name)
    since = F.expr("INTERVAL 1 MICROSECOND") * microseconds
    return (F.expr("TIMESTAMP_NTZ'1970-01-01'") + since).alias(name)
