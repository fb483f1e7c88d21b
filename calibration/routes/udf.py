"""The UDF route, for any DataFrame: an iterator pandas UDF, or its Arrow twin if there is one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.features import Feature, as_arrow
from calibration.features.feature import MICROSECONDS_A_DAY
from calibration.routes.shipping import ship_scoring
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction
from calibration.spark import compat
from calibration.spark.columns import family, named

_SCORED = "__leafcal_scored"


def checked_readers(frame: DataFrame, scoring: ModelSet) -> dict[str, list[Feature]]:
    """The columns that the models use, once each is known to have a type that its features take."""
    readers, schema = scoring.readers(frame.columns), frame.schema
    for name, features in readers.items():
        kind = schema[name].dataType
        for feature in features:
            feature.check(family(kind), kind.simpleString())
    return readers


def inputs_of(frame: DataFrame, scoring: ModelSet) -> dict[str, Column]:
    """What crosses to Python for each column that the models use."""
    schema = frame.schema
    return {
        name: _sent(features, named(name), schema[name].dataType)
        for name, features in checked_readers(frame, scoring).items()
    }


def score(
    frame: DataFrame,
    scoring: ModelSet,
    kept: Sequence[str] | None = None,
    accumulator: Any = None,
    inputs: Mapping[str, Column] | None = None,
) -> DataFrame:
    """Lazily give the kept columns, or else all of them, and the models'."""
    inputs = inputs or inputs_of(frame, scoring)
    score_batch = ship_scoring(frame.sparkSession, scoring, list(inputs), accumulator)
    # Else a filter on a result would be pushed below, and would run the model a second time.
    udf = _udf(
        frame.sparkSession, score_batch, list(scoring.computed.values())
    ).asNondeterministic()
    # A forest with no split reads nothing, but its function must still learn of each row.
    scored = frame.withColumn(_SCORED, udf(*inputs.values() or [F.lit(True)]))
    computed = {name: F.col(_SCORED)[f"c{n}"] for n, name in enumerate(scoring.computed)}
    carried = [F.col("*")] if kept is None else [named(name) for name in kept]
    return scored.select(*carried, *added_columns(scoring, computed)).drop(_SCORED)


def added_columns(scoring: ModelSet, computed: Mapping[str, Column]) -> list[Column]:
    return [
        (computed[name] if constant is None else F.lit(constant)).alias(name)
        for name, constant in scoring.added.items()
    ]


def _sent(readers: Sequence[Feature], column: Column, kind: T.DataType) -> Column:
    """A column in its own narrow type, but for types that a trip through pandas would alter.

    What a category needs keeps every digit, so a number or a time can be read from it too.
    """
    if isinstance(kind, T.NullType):
        return column.cast("float")
    if any(feature.kind == "category" for feature in readers):
        if isinstance(kind, T.TimestampType):  # pandas would be handed the session's clock
            return F.date_format(column, "yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX")
        return column.cast("string") if isinstance(kind, T.LongType | T.DecimalType) else column
    if isinstance(kind, T.DecimalType):
        return column.cast("double")
    if isinstance(kind, T.DateType):
        return F.unix_date(column)
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(column) / MICROSECONDS_A_DAY
    return column.cast("string") if isinstance(kind, T.TimestampNTZType) else column


def _udf(session: SparkSession, score_batch: BatchFunction, types: Sequence[str]) -> Any:
    # Plain names go through Python: a prefix may hold any character.
    plain_names = [f"c{n}" for n in range(len(types))]

    def with_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        for batch in batches:
            arrays = [
                as_arrow(column) for column in (batch if isinstance(batch, tuple) else [batch])
            ]
            scored = score_batch(arrays, len(arrays[0]))
            yield pa.StructArray.from_arrays(scored, plain_names)

    def with_pandas(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        for scored in with_arrow(batches):
            yield pa.RecordBatch.from_struct_array(scored).to_pandas()

    fields = ", ".join(f"{name} {kind}" for name, kind in zip(plain_names, types, strict=True))
    with compat.quietly():
        if compat.has_arrow_udf(session):
            return F.arrow_udf(with_arrow, fields)  # type: ignore[attr-defined]
        return F.pandas_udf(with_pandas, fields)  # type: ignore[attr-defined]
