"""Find out whether a Spark table's ids repeat, and if so add up its residuals by id."""

from collections.abc import Sequence

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from calibration.evaluation import repeats
from calibration.evaluation.comparing import Influences
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.spark.columns import id_text, named
from calibration.spark.compat import to_arrow
from calibration.spark.engine.aggregate import count_below, evaluated_rows, small_table, with_cells
from calibration.spark.engine.comparing import influence, with_labels, with_own_keys

_SAMPLED_ROWS = 200_000


def count_units(frame: DataFrame, by: Sequence[Sequence[str]]) -> list[int]:
    texts = (id_text(frame, columns) for columns in by)
    counts = (
        F.count_distinct(F.when(text != "", F.xxhash64(text))) + F.count_if(text == "")
        for text in texts
    )
    return list(frame.agg(*counts).collect()[0])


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
    frame: DataFrame,
    query: TotalsQuery,
    classes: Classes,
    edges: Sequence[repeats.Edges],
    influences: Influences,
) -> pd.DataFrame:
    prediction = F.col("prediction")
    rows = with_labels(evaluated_rows(frame, query).where(F.col("fault").isNull()), classes)
    by_cell = pd.concat(table.assign(column=place) for place, table in influences.tables.items())
    rows = with_cells(rows, influences.grid).join(
        small_table(rows, by_cell), ["column", "cell"], "left"
    )

    inside = F.least(F.greatest(prediction, F.lit(repeats.NEAREST)), F.lit(1 - repeats.NEAREST))
    label, logit = F.col("positive").cast("double"), F.log(inside / (1 - inside))
    terms = repeats.row_terms(prediction, logit, label, F.col("weight"), influence("auc"))
    binnings = dict.fromkeys(name for of_column in edges for name in of_column)
    bins = (
        F.when(
            (F.col("column") == place) & (F.col("binning") == name),
            count_below(inner.tolist(), prediction),
        )
        for place, of_column in enumerate(edges)
        for name, inner in of_column.items()
    )
    rows = with_own_keys(rows).withColumn("binning", F.explode(F.array(*map(F.lit, binnings))))
    rows = rows.withColumn("bin", F.coalesce(*bins)).where(F.col("bin").isNotNull())

    segments = [f"segment{place}" for place in range(len(query.segment_columns))]
    keys = ["column", "by", *segments, "binning", "bin"]
    by_unit = rows.groupBy(*keys, "id", "alone").agg(
        F.count("*").alias("rows"), *(F.sum(term).alias(name) for name, term in terms.items())
    )
    of_units = repeats.unit_terms(by_unit, by_unit["rows"])
    totals = by_unit.groupBy(*keys).agg(
        *(F.sum(term).alias(name) for name, term in of_units.items())
    )
    return to_arrow(totals).to_pandas(integer_object_nulls=True)
