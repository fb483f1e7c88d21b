"""How a column keeps its values and its type on the way through a pandas UDF.

Before Spark 4.1 there is no other kind of UDF. pandas rounds long whole numbers where one is
missing, is handed timestamps on the session's clock, and holds no time after the year 2262.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from calibration.features import Feature


def packed(
    column: Column, kind: T.DataType, readers: Sequence[Feature]
) -> tuple[Column, Callable[[pa.Array], pa.Array]]:
    """Give what to send, and the function that makes the column again of what arrives."""
    is_number = {feature.kind for feature in readers} == {"number"}
    if is_number and isinstance(kind, T.LongType | T.DecimalType):
        return column.cast("double"), partial(_cast, [])  # as a forest reads it, and quicker
    if isinstance(kind, T.TimestampType):
        microseconds = F.unix_micros(column).cast("string")
        return microseconds, partial(_cast, [pa.int64(), pa.timestamp("us", "UTC")])
    if isinstance(kind, T.DateType):
        return F.unix_date(column), partial(_cast, [pa.int32(), pa.date32()])
    if isinstance(kind, T.LongType | T.DecimalType | T.TimestampNTZType):
        return column.cast("string"), partial(_cast, [to_arrow_type(kind)])
    return column, partial(_cast, [])


def _cast(types: Sequence[pa.DataType], array: pa.Array) -> pa.Array:
    for kind in types:
        array = array.cast(kind)
    return array
