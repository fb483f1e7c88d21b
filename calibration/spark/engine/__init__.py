"""The engine for Spark DataFrames, classic or Connect."""

from calibration.frames.split_on_spark import equal_rows, split
from calibration.routes.udf import score
from calibration.spark.columns import (
    column_names,
    distinct,
    first_rows,
    holds_rounded,
    refuse_words,
)
from calibration.spark.engine.aggregate import scanner
from calibration.spark.engine.comparing import paired_moments
from calibration.spark.engine.join import join_labels
from calibration.spark.engine.repeats import count_units, ids_repeat, totals_by_id
from calibration.spark.engine.sample import draw, some_rows
from calibration.spark.engine.slices import slice_totals

__all__ = [
    "column_names",
    "count_units",
    "distinct",
    "draw",
    "equal_rows",
    "first_rows",
    "holds_rounded",
    "ids_repeat",
    "join_labels",
    "paired_moments",
    "refuse_words",
    "scanner",
    "score",
    "slice_totals",
    "some_rows",
    "split",
    "totals_by_id",
]
