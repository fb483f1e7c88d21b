"""The engine for pandas frames: the same sample, scores and totals as Spark's, with no JVM."""

from calibration.features import column_names
from calibration.local.aggregate import scanner
from calibration.local.frames import distinct, first_rows, join_labels, refuse_words, score
from calibration.local.repeats import ids_repeat, totals_by_id
from calibration.local.sample import draw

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
