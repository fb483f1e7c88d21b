"""Each row's influence on a figure, on Spark; and the moments of paired differences."""

from functools import reduce
from operator import and_

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.evaluation.comparing import FIGURES, POWERS, Influences
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.spark.engine.aggregate import small_table, wide_rows, with_cells


def with_labels(rows: DataFrame, classes: Classes) -> DataFrame:
    """The rows that have a label, with `positive`."""
    positives = [value for value, is_positive in classes.is_positive.items() if is_positive]
    labelled = rows.where(F.col("label").isin(list(classes.is_positive)))
    return labelled.withColumn("positive", F.col("label").isin(positives))


def used_rows(frame: DataFrame, query: TotalsQuery, classes: Classes, *others: Column) -> DataFrame:
    """The rows that count in a report, each once."""
    predicted = (F.col(f"prediction{place}").isNotNull() for place in range(len(query.columns)))
    rows = with_labels(wide_rows(frame, query, *others), classes)
    return rows.where(reduce(and_, predicted, F.col("weight") > 0))


def with_own_keys(rows: DataFrame) -> DataFrame:
    """Grouping by `id` and `alone` keeps each row that has no id by itself."""
    has_id = F.col("id") != ""
    return rows.withColumn("alone", F.when(~has_id, F.monotonically_increasing_id()))


def influence(figure: str) -> Column:
    """Of a row that has been joined with its table of `Influences`."""
    by_label = F.when(F.col("positive"), F.col(f"{figure}1")).otherwise(F.col(f"{figure}0"))
    return F.col("weight") * by_label


def paired_moments(
    frame: DataFrame, query: TotalsQuery, classes: Classes, influences: Influences, *, by_id: bool
) -> np.ndarray:
    rows = used_rows(frame, query, classes)
    for place, table in influences.tables.items():
        one_column = {"column": F.lit(place), "prediction": F.col(f"prediction{place}")}
        rows = with_cells(rows.withColumns(one_column | {"fault": F.lit(None)}), influences.grid)
        rows = rows.join(small_table(rows, table), "cell", "left")
        rows = rows.withColumns({f"{figure}_of_{place}": influence(figure) for figure in FIGURES})
        rows = rows.drop(*table.columns)

    first, *later = influences.tables
    differences = [
        F.col(f"{figure}_of_{place}") - F.col(f"{figure}_of_{first}")
        for place in later
        for figure in FIGURES
    ]
    if by_id:
        sums = (F.sum(difference).alias(f"sum{n}") for n, difference in enumerate(differences))
        rows = with_own_keys(rows).groupBy("id", "alone").agg(*sums)
        differences = [F.col(f"sum{n}") for n in range(len(differences))]
    sums = (F.sum(difference**power) for difference in differences for power in POWERS)
    return np.array(rows.agg(*sums).collect(), dtype=float).reshape(-1, len(FIGURES), len(POWERS))
