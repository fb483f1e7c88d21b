"""Keep a new partition's column types in line with the earlier ones'.

A CSV feed's types follow its values, so they can change from night to night, and Spark cannot read
partitions together whose types differ.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import shown
from calibration.names import folded
from calibration.spark.columns import named
from calibration.spark.failures import refusal


def conformed(frame: DataFrame, earlier: T.StructType) -> DataFrame:
    """Cast to the earlier types. A value that this would change stops the job."""
    types = {folded(field.name): field.dataType for field in earlier}
    wanted = (types.get(folded(field.name), field.dataType) for field in frame.schema)
    return frame.select(*map(_cast, frame.schema, wanted))


def _cast(field: T.StructField, wanted: T.DataType) -> Column:
    column, now, then = named(field.name), field.dataType.simpleString(), wanted.simpleString()
    if now == then:
        return column
    value, changes = F.lit(None).cast(wanted), column.isNotNull()
    if now in ("int", "bigint") and then in ("bigint", "double", "string"):
        value = column.cast(wanted)
        changes = value.cast("decimal(20,0)") != column
    message = (
        f"Column {shown(field.name)} is {now} in this run and {then} on the output's other dates, "
        "and Spark could not read them together.\n"
        "Give the feed its earlier type, leave the column out, or start a new output."
    )
    return F.when(changes, refusal(message)).otherwise(value).alias(field.name)
