"""Totals by slice from a Spark table, in one aggregation."""

import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from calibration.evaluation import weak_spots
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow
from calibration.spark.engine.comparing import used_rows, with_own_keys


def slice_totals(
    frame: DataFrame,
    query: TotalsQuery,
    classes: Classes,
    place: int,
    slices: str,
    factor: float,
    *,
    by_id: bool,
) -> pd.DataFrame:
    rows = used_rows(frame, query, classes, named(slices).alias("slices"))
    label = F.col("positive").cast("double")
    terms = weak_spots.terms(F.col(f"prediction{place}"), label, F.col("weight"), factor)
    if by_id:
        rows, unit = with_own_keys(rows), Window.partitionBy("id", "alone")
        residual = F.sum(weak_spots.residual(terms)).over(unit)
        terms |= weak_spots.unit_terms(terms, residual, F.count("*").over(unit))
    rows = rows.select("slices", *(term.alias(name) for name, term in terms.items()))
    by_slice = rows.select(F.explode("slices").alias("slice"), *terms).groupBy("slice")
    totals = by_slice.agg(F.count("*").alias("rows"), *(F.sum(name).alias(name) for name in terms))
    return to_arrow(totals).to_pandas().set_index("slice")
