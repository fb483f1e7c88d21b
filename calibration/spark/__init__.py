"""Everything that imports pyspark. These names are the engine for Spark DataFrames."""

from calibration.spark.aggregate import scanner
from calibration.spark.columns import column_names, refuse_words
from calibration.spark.join import join_labels
from calibration.spark.keys import first_rows
from calibration.spark.sample import draw
from calibration.spark.udf import score

__all__ = ["column_names", "draw", "first_rows", "join_labels", "refuse_words", "scanner", "score"]
