"""The UDF route, for any DataFrame: an iterator pandas UDF, or its Arrow twin if there is one."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.features import Feature, as_arrow
from calibration.features.feature import MICROSECONDS_A_DAY
from calibration.model import Model
from calibration.spark import compat
from calibration.spark.columns import family, named
from calibration.spark.scoring.shipping import ship
from calibration.values import names
from calibration.worker.batches import BatchScorer, added_columns

_SCORED = "__leafcal_scored"


def used_columns(frame: DataFrame, model: Model) -> list[str]:
    """Check every feature against the schema, and give the table's names for the used ones."""
    scorer = model._scorer
    found = dict(
        zip(model.features, names.find_all(frame.columns, model.features, "feature"), strict=True)
    )
    schema = frame.schema
    for feature in scorer.used:
        kind = schema[found[feature.name]].dataType
        feature.check(family(kind), kind.simpleString())
    return [found[feature.name] for feature in scorer.used]


def score(
    frame: DataFrame, model: Model, prefix: str, leaves: bool, watch: Any = None
) -> DataFrame:
    """Lazily add the model's columns."""
    schema = frame.schema
    inputs = [
        _sent(feature, named(name), schema[name].dataType)
        for feature, name in zip(model._scorer.used, used_columns(frame, model), strict=True)
    ]
    batch_scorer = ship(frame.sparkSession, model, leaves=leaves, watch=watch)
    # Else a filter on a result would be pushed below, and would run the model a second time.
    udf = _udf(frame.sparkSession, batch_scorer).asNondeterministic()
    # A forest with no split reads nothing, but its function must still learn of each row.
    scored = frame.withColumn(_SCORED, udf(*inputs or [F.lit(True)]))
    added = (F.col(_SCORED)[name].alias(prefix + name) for name in added_columns(leaves))
    return scored.select("*", *added).drop(_SCORED)


def _sent(feature: Feature, column: Column, kind: T.DataType) -> Column:
    """A column in its own narrow type, but for types that a trip through pandas would alter."""
    if isinstance(kind, T.NullType):
        return column.cast("float")
    if feature.kind == "category":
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


def _udf(session: SparkSession, score_batch: BatchScorer) -> Any:
    def with_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        for batch in batches:
            arrays = [as_arrow(own) for own in (batch if isinstance(batch, tuple) else [batch])]
            scored = score_batch(arrays, len(arrays[0]))
            yield pa.StructArray.from_arrays(list(scored.values()), list(scored))

    def with_pandas(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        for scored in with_arrow(batches):
            yield pa.RecordBatch.from_struct_array(scored).to_pandas()

    fields = ", ".join(f"{name} {kind}" for name, kind in added_columns(score_batch.leaves).items())
    with compat.quietly():
        if compat.has_arrow_udf(session):
            return F.arrow_udf(with_arrow, fields)  # type: ignore[attr-defined]
        return F.pandas_udf(with_pandas, fields)  # type: ignore[attr-defined]
