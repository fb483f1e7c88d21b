"""Draw the training sample from a Spark table: one scan to count, and one to collect."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from calibration.engine import faults
from calibration.engine.sample import ClassCounts, LabelCount, Sample, refuse_coarse_ids
from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.spark.columns import family, first_that_holds, named, number
from calibration.spark.compat import to_arrow
from calibration.spark.keys import id_text, key_text
from calibration.values.labels import Target

_MOST_TALLIES = 1000
_log = logging.getLogger("leafcal")


def draw(
    frame: DataFrame, target: Target, features: Sequence[str], max_rows: int, seed: int
) -> Sample:
    for name in features:
        if family(kind := frame.schema[name].dataType) == "other":
            raise cannot_be_feature(name, kind.simpleString())
    weight = number(frame, target.weight)
    reasons = faults.in_sample(weight, number(frame, target.score_column), F.isnull)
    state = F.coalesce(first_that_holds(reasons), F.lit("used"))
    places = {f"feature{place}": name for place, name in enumerate(features)}
    rows = frame.select(
        key_text(frame, target.label).alias("label"),
        state.alias("state"),
        weight.alias("weight"),
        id_text(frame, target.ids).alias("id"),
        *(_collectable(frame, name).alias(place) for place, name in places.items()),
    )
    _log.info("Counting rows and labels")
    tallies = rows.groupBy("label", "state").agg(F.count("*"), F.min("weight"))
    counts = ClassCounts(
        [LabelCount(*row) for row in tallies.take(_MOST_TALLIES)], target, max_rows
    )
    counts.check_size(len(features))

    classes = counts.classes.is_positive
    positive = F.col("label").isin([value for value, is_positive in classes.items() if is_positive])
    rows = rows.where((F.col("state") == "used") & F.col("label").isin(list(classes)))
    rows = rows.select(positive.alias("positive"), "weight", "id", *places)
    _log.info("Drawing the sample")
    if counts.quota == counts.rows:
        table = to_arrow(rows)
    else:
        most = 2 * max_rows + 1000
        table = to_arrow(_thinned(rows, counts, seed, has_ids=bool(target.ids)).limit(most))
        if len(table) == most:
            raise refuse_coarse_ids()
        table = table.take(counts.choose(table["positive"].to_numpy(), table["draw"].to_numpy()))
    return counts.sample(
        {name: as_arrow(table[place]) for place, name in places.items()},
        table["positive"].to_numpy(),
        table["weight"].to_numpy(),
        np.asarray(table["id"], dtype=object) if target.ids else None,
    )


def _collectable(frame: DataFrame, name: str) -> Column:
    is_void = family(frame.schema[name].dataType) == "empty"
    return named(name).cast("double") if is_void else named(name)


def _thinned(rows: DataFrame, counts: ClassCounts, seed: int, *, has_ids: bool) -> DataFrame:
    """A few more rows than each class's quota. The driver cuts them to size.

    `DataFrame.sample` would depend on the partitioning, so rows are drawn by a hash.
    """
    # The hash skips nulls, so it is told where they are.
    content = F.xxhash64(*rows.columns, *(F.isnull(name) for name in rows.columns))
    if has_ids:
        key = F.when(F.col("id") != "", F.col("id")).otherwise(content.cast("string"))
        drawn = rows.withColumn("draw", F.xxhash64(F.lit(str(seed)), key))
    else:
        # Without its occurrence number, a repeated row would be taken every time or never.
        occurrence = F.row_number().over(Window.partitionBy("draw").orderBy("draw"))
        drawn = rows.withColumn("draw", content)
        drawn = drawn.withColumn("draw", F.xxhash64(F.lit(str(seed)), "draw", occurrence))
    rate = {
        positive: (1.02 * quota + 6 * math.sqrt(quota)) / counts.rows[positive]
        for positive, quota in counts.quota.items()
    }
    uniform = F.col("draw") / 2.0**64 + 0.5
    return drawn.where(uniform < F.when(F.col("positive"), rate[True]).otherwise(rate[False]))
