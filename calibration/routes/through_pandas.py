"""How a column keeps its values and its type on the way through a pandas UDF.

Before Spark 4.1 there is no other kind of UDF. pandas rounds long whole numbers where one is
missing, is handed timestamps on the session's clock, and holds no time after the year 2262.
"""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from calibration.features import Feature


def packed(
    column: Column, kind: T.DataType, features: Sequence[Feature]
) -> tuple[Column, list[pa.DataType]]:
    """Give a column in a form that pandas keeps exactly, and the Arrow casts that restore it."""
    is_number = {feature.kind for feature in features} == {"number"}
    if is_number and isinstance(kind, T.LongType | T.DecimalType):
        return column.cast("double"), []  # as a forest reads it, and quicker
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(column).cast("string"), [pa.int64(), pa.timestamp("us", "UTC")]
    if isinstance(kind, T.DateType):
        return F.unix_date(column), [pa.int32(), pa.date32()]
    if isinstance(kind, T.LongType | T.DecimalType | T.TimestampNTZType):
        return column.cast("string"), [to_arrow_type(kind)]
    return column, []


def unpacked(array: pa.Array, casts: Sequence[pa.DataType]) -> pa.Array:
    """Restore a column that has arrived, by the casts that `packed` gave."""
    for kind in casts:
        array = array.cast(kind)
    return array
