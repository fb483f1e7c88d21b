"""Everything that imports pyspark. These names are the engine for Spark DataFrames."""

from calibration.spark.aggregate import scanner
from calibration.spark.columns import column_names, refuse_words
from calibration.spark.join import join_labels
from calibration.spark.keys import distinct, first_rows
from calibration.spark.repeats import ids_repeat, totals_by_id
from calibration.spark.sample import draw
from calibration.spark.udf import score

__all__ = [
    "column_names",
    "distinct",
    "draw",
    "first_rows",
    "ids_repeat",
    "join_labels",
    "refuse_words",
    "scanner",
    "score",
    "totals_by_id",
]
