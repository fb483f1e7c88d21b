"""Find out whether a Spark table's ids repeat, and if so add up its residuals by id."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.reliability import repeats
from calibration.reliability.scan import TotalsQuery
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow
from calibration.spark.engine.aggregate import evaluated_rows
from calibration.values.keys import SEPARATOR
from calibration.values.labels import Classes

_SAMPLED_ROWS = 200_000


def ids_repeat(frame: DataFrame, ids: Sequence[str], n_rows: int) -> bool:
    """Look in a sample, so that unique ids cost one scan of their column and no large shuffle.

    A share of the ids finds repeats that are spread over many. A share of the rows finds the few
    ids that stand very often.
    """
    rate = max(_SAMPLED_ROWS / n_rows, (2000 / n_rows) ** 0.5)
    hashes = frame.select(*map(named, ids)).toDF(*map(str, range(len(ids)))).dropna("all")
    hashes = hashes.select(F.xxhash64(*hashes.columns).alias("hash"))
    id_is_drawn = F.col("hash") / 2.0**64 + 0.5 < rate
    sampled = hashes.where(id_is_drawn | (F.rand(0) < rate))
    return not sampled.groupBy("hash").count().where(F.col("count") > 1).isEmpty()


def totals_by_id(
    frame: DataFrame, query: TotalsQuery, classes: Classes, inner_edges: Sequence[np.ndarray]
) -> pd.DataFrame:
    label, prediction = F.col("label"), F.col("prediction")
    positives = [value for value, is_positive in classes.is_positive.items() if is_positive]
    rows = evaluated_rows(frame, query)
    rows = rows.where(F.col("fault").isNull() & label.isin(list(classes.is_positive)))

    inside = F.least(F.greatest(prediction, F.lit(repeats.NEAREST)), F.lit(1 - repeats.NEAREST))
    residual = F.col("weight") * (label.isin(positives).cast("double") - prediction)
    tilted = residual * F.log(inside / (1 - inside))
    has_id = F.btrim("id", F.lit(SEPARATOR)) != ""
    bin_by_column = [
        F.when(F.col("column") == place, _bin(prediction, edges.tolist(), first=0))
        for place, edges in enumerate(inner_edges)
    ]
    rows = rows.withColumn("alone", F.when(~has_id, F.monotonically_increasing_id()))
    rows = rows.withColumn(
        "bin", F.explode(F.array(F.lit(repeats.ALL_BINS), F.coalesce(*bin_by_column)))
    )

    segments = [f"segment{place}" for place in range(len(query.segment_columns))]
    keys = ["column", "by", *segments, "bin"]
    by_id = rows.groupBy(*keys, "id", "alone").agg(
        F.sum(residual).alias("residual"),
        F.sum(tilted).alias("tilted"),
        *(F.sum(square).alias(name) for name, square in repeats.squares(residual, tilted).items()),
    )
    id_squares = repeats.squares(F.col("residual"), F.col("tilted"))
    totals = by_id.groupBy(*keys).agg(
        *(F.sum(square).alias(f"id_{name}") for name, square in id_squares.items()),
        *(F.sum(name).alias(f"row_{name}") for name in repeats.SQUARES),
    )
    return to_arrow(totals).to_pandas(integer_object_nulls=True)


def _bin(prediction: Column, inner_edges: list[float], first: int) -> Column:
    """A binary search. A prediction on an edge belongs to the lower bin."""
    if not inner_edges:
        return F.lit(first)
    middle = len(inner_edges) // 2
    below = _bin(prediction, inner_edges[:middle], first)
    above = _bin(prediction, inner_edges[middle + 1 :], first + middle + 1)
    return F.when(prediction <= inner_edges[middle], below).otherwise(above)
