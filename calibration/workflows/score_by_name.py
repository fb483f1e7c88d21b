"""`score` on a path or a table's name, in the caller's own session."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from calibration import routes
from calibration.errors import InputError
from calibration.scoring import ModelSet
from calibration.settings.groups import LabelOptions
from calibration.spark import session
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location
from calibration.workflows import score

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_and_score(
    table: str, scoring: ModelSet, ids: Sequence[str], keep: Sequence[str], where: str | None
) -> "DataFrame":
    running = session.active("Scoring a path or a table's name")
    ids = score.ids_of(scoring, LabelOptions(id=tuple(ids)))
    source = read.read(
        running, Location(table), ExpectedColumns.of(scoring.features, ids, keep), where
    )
    kept = score.kept_columns(source.frame.columns, ids, keep, scoring)
    for warning in source.check([*(feature.name for feature in scoring.used), *kept], where):
        warnings.warn(warning, stacklevel=3)
    scores = routes.score(source, scoring, kept)
    for key, value in source.settings.items():
        if scores.spark_reads_rows and running.conf.get(key) != value:
            raise InputError(
                f"Spark must read {table} itself, and cannot with this session's settings.\n"
                f"Call spark.conf.set({key!r}, {value!r}) first."
            )
    return scores.frame
