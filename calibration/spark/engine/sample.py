"""Draw the training sample from a Spark table: count its classes, and then collect."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.frames import faults
from calibration.frames.labels import Target
from calibration.frames.sample import ClassCounts, LabelCount, Sample, row_draws
from calibration.spark.columns import family, first_that_holds, id_text, key_text, named, number
from calibration.spark.compat import to_arrow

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
        id_text(frame, target.names).alias("id"),
        id_text(frame, target.units).alias("unit"),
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
    rows = rows.select(positive.alias("positive"), "weight", "id", "unit", *places)
    _log.info("Drawing the sample")
    if counts.quota == counts.rows:
        table = to_arrow(rows)
    else:
        # A few more than each class's quota, to be cut to size.
        negatives, positives = (
            (1.02 * counts.quota[which] + 6 * math.sqrt(counts.quota[which])) / counts.rows[which]
            for which in (False, True)
        )
        table, draws = _thinned(
            rows, F.when(F.col("positive"), positives).otherwise(negatives), seed
        )
        table = table.take(counts.choose(table["positive"].to_numpy(), draws))
    return counts.sample(
        {name: as_arrow(table[place]) for place, name in places.items()},
        table["positive"].to_numpy(),
        table["weight"].to_numpy(),
        np.asarray(table["id"], dtype=object),
        np.asarray(table["unit"], dtype=object),
    )


def some_rows(
    frame: DataFrame, ids: Sequence[str], columns: Sequence[str], rate: float
) -> tuple[np.ndarray, pa.Table]:
    places = [f"feature{place}" for place in range(len(columns))]
    rows = frame.select(id_text(frame, ids), *(_collectable(frame, name) for name in columns))
    table, _ = _thinned(rows.toDF("id", *places), F.lit(rate), seed=0)
    return np.asarray(table["id"], dtype=object), table.select(places).rename_columns(columns)


def _collectable(frame: DataFrame, name: str) -> Column:
    is_void = family(frame.schema[name].dataType) == "empty"
    return named(name).cast("double") if is_void else named(name)


def _thinned(rows: DataFrame, rate: Column, seed: int) -> tuple[pa.Table, np.ndarray]:
    """The rows whose `row_draws` lie below the rate, and those draws.

    `DataFrame.sample` would depend on the partitioning. Equal rows are counted by their hash
    alone, so only the rows that are taken are shuffled whole.
    """
    # The hash skips nulls, so it is told where they are.
    content = F.xxhash64(F.lit(str(seed)), *rows.columns, *map(F.isnull, rows.columns))
    rows = rows.withColumn("hash", content)
    groups = rows.groupBy("hash", rate.alias("rate")).agg(F.count("*").alias("equal"))
    due = F.ceil(F.col("rate") * F.col("equal") - (F.col("hash") / 2.0**64 + 0.5))
    groups = groups.select("hash", "equal", F.least(due, F.col("equal")).alias("taken"))
    drawn = rows.join(F.broadcast(groups.where(F.col("taken") > 0)), "hash")
    table = to_arrow(drawn.dropDuplicates(["hash"]))

    taken = table["taken"].to_numpy()
    table = table.take(np.repeat(np.arange(len(table)), taken))
    occurrence = np.arange(len(table)) - np.repeat(np.cumsum(taken) - taken, taken)
    return table, row_draws(table["hash"].to_numpy(), occurrence, table["equal"].to_numpy())
