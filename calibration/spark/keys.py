"""The rule of `calibration.keys`, in Spark's expressions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.spark import compat
from calibration.spark.columns import family, named
from calibration.spelling import SEPARATOR, WHITESPACE, WHOLE_WITH_POINT


def key_text(frame: DataFrame, name: str) -> Column:
    """A key's spelling, but for accents; "" for a null. A timestamp is on the session's clock."""
    kind, value = frame.schema[name].dataType, named(name)
    text = value.cast("string")
    if isinstance(kind, T.FractionalType):
        text = _number_text(value)
    elif family(kind) == "text":
        text = F.regexp_replace(F.btrim(text, F.lit(WHITESPACE)), f"^{WHOLE_WITH_POINT}$", "$1")
        text = F.when(F.lower(text).isin("true", "false"), F.lower(text)).otherwise(text)
    elif family(kind) == "time":
        text = F.regexp_replace(text, " 00:00:00$", "")
    return F.coalesce(text, F.lit(""))


def _number_text(value: Column) -> Column:
    size, text = F.abs(value.cast("double")), value.cast("string")
    is_whole = (size < 1e37) & (value % 1 == 0)
    # Java writes 12345678.5 as 1.23456785E7.
    has_exponent = text.contains("E") & size.between(1e-6, 1e16)
    plain = F.when(has_exponent, text.cast("decimal(38,22)").cast("string")).otherwise(text)
    return F.when(is_whole, value.cast("decimal(38,0)").cast("string")).when(
        ~F.isnan(value), F.regexp_replace(plain, r"^(-?\d*\.\d*?)0+$", "$1")
    )


def id_text(frame: DataFrame, ids: Sequence[str]) -> Column:
    """Several columns as one text, which is "" for a row that has none of them."""
    text = F.concat_ws(SEPARATOR, *(key_text(frame, name) for name in ids))
    return F.when(text != SEPARATOR * (len(ids) - 1), text).otherwise("") if ids[1:] else text


def holds_rounded(frame: DataFrame, name: str) -> bool:
    largest_exact = {"float": 2.0**24, "double": 2.0**53}.get(
        frame.schema[name].dataType.typeName()
    )
    if largest_exact is None:
        return False
    size = F.abs(named(name))
    return not frame.where((size > largest_exact) & (size < float("inf"))).isEmpty()


def is_ascii(text: Column) -> Column:
    return F.octet_length(text) == F.length(text)


def with_composed_accents(text: Column) -> Column:
    """Unicode's normal form C. Spark has no function for it, so this costs a trip to Python."""

    def composed(values: pd.Series) -> pd.Series:
        return values.str.normalize("NFC")

    with compat.quietly():
        return F.pandas_udf(composed, "string")(text)  # type: ignore[attr-defined]


def first_rows(frame: DataFrame, columns: Sequence[str], count: int) -> list[tuple[Any, ...]]:
    rows = frame.select(*(key_text(frame, name) for name in columns)).take(count)
    return [tuple(row) for row in rows]


def distinct(frame: DataFrame, name: str, most: int) -> list[str]:
    values = frame.select(named(name).cast("string").alias("value")).dropna().distinct()
    return [value for (value,) in values.sort("value").take(most)]
