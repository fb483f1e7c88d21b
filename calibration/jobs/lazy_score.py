"""`score`: a table with the models' columns added, and nothing written."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from calibration import names
from calibration.cli.gathering import refuse_blank_condition
from calibration.engines import Frame
from calibration.engines.on_pandas import with_columns
from calibration.errors import InputError, option
from calibration.features import Feature, as_arrow, take_columns
from calibration.outcome import id_columns
from calibration.scoring import ModelSet
from calibration.scoring.columns import Batch

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def with_scores(frame: Frame, models: ModelSet) -> Any:
    """A table's own columns, and the models'. On Spark it is lazy."""
    names.refuse_clashes(frame.columns, models.added)
    if not isinstance(frame.table, pd.DataFrame):
        from calibration.routes import udf

        return udf.with_scores(frame.table, models)

    def column(feature: Feature) -> pa.Array:
        return as_arrow(take_columns(frame.table, [feature.name], "feature")[0])

    added = {}
    for run in models.runs:
        scorer = run.model.scorer
        batch = Batch(
            scorer,
            scorer.read(frame.table, run.also_reads),
            len(frame.table),
            run.model.positive,
            column,
        )
        arrays = (array for columns in run.columns for array in columns.compute(batch))
        for name, array in zip(run.computed, arrays, strict=True):
            added[name] = array.to_numpy(zero_copy_only=False, writable=True)
    return with_columns(frame.table, added)


def read_and_score(
    table: str, models: ModelSet, ids: tuple[str, ...], keep: Sequence[str], where: str | None
) -> "DataFrame":
    """The result is lazy, so no setting of the caller's session can be changed for it."""
    from calibration.classic import session
    from calibration.jobs import routing
    from calibration.spark.settings import overriding
    from calibration.tables import read
    from calibration.tables.location import ExpectedColumns, Location

    refuse_blank_condition("where", where)
    running, ids = session.active("Scoring a path or a table's name"), ids_of(models, ids)
    expected = ExpectedColumns.for_scores(models.features, ids, keep)
    source = read.read(running, Location(table), expected, where)
    kept = kept_columns(source.frame.columns, ids, keep, models)
    for warning in source.check([*(feature.name for feature in models.used), *kept], where):
        warnings.warn(warning, stacklevel=3)
    with overriding(running, source.settings):  # for the scans that plan the direct route
        rows = routing.score(source, models, kept)
    for key, value in source.settings.items():
        if rows.spark_reads_rows and running.conf.get(key) != value:
            raise InputError(
                f"Spark must read {table} itself, and cannot with this session's settings.\n"
                f"Call spark.conf.set({key!r}, {value!r}) first."
            )
    return rows.frame


def ids_of(models: ModelSet, given: tuple[str, ...]) -> tuple[str, ...]:
    return id_columns(given, [run.model.record for run in models.runs])


def kept_columns(
    columns: Sequence[str], ids: Sequence[str], keep: Sequence[str], models: ModelSet
) -> list[str]:
    """The ids and the columns to keep, in the table's spelling; with neither, every column."""
    try:
        found_ids = names.find_all(columns, ids, "id")
    except InputError as error:
        raise InputError(f"{error}\nName this table's id with {option('id')}.") from None
    kept = list(dict.fromkeys([*found_ids, *names.find_all(columns, keep, "kept")])) or list(
        columns
    )
    names.refuse_clashes(kept, models.added)
    return kept
