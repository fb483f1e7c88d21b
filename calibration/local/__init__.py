"""The engine for pandas frames: Spark's holdout, scores and totals, with no JVM."""

from calibration.features import column_names
from calibration.frames.split_on_pandas import equal_rows, split
from calibration.local.aggregate import scanner
from calibration.local.comparing import paired_moments
from calibration.local.frames import (
    distinct,
    first_rows,
    holds_rounded,
    join_labels,
    refuse_words,
    score,
)
from calibration.local.repeats import count_units, ids_repeat, totals_by_id
from calibration.local.sample import draw, some_rows
from calibration.local.slices import slice_totals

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
