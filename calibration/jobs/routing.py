"""Score an input on Spark, by the quickest route that is safe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from calibration.classic import shipping
from calibration.classic.direct.parquet_files import NotDirectError
from calibration.engines import spark_fold
from calibration.errors import InputError, StrayTextError, option
from calibration.measures.drift.totals import FeedTotals
from calibration.names import TOTALS_COLUMN
from calibration.routes import udf
from calibration.routes.totals import Accumulated, CarriedTotals, Tally
from calibration.scoring import ModelSet
from calibration.spark.columns import refuse_words
from calibration.spark.compat import is_classic, to_arrow
from calibration.spark.failures import as_input_error, short_cause
from calibration.spark.settings import hinting
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.file_system.changes import unchanged
from calibration.tables.read.source import InputTable

_FEW_TASKS = 32  # whose totals may all come to the driver: about 1 MB for each task and model
_log = logging.getLogger("leafcal")


def score(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    route: str = "auto",
    totals: Tally = None,
) -> ScoredRows:
    """Lazily give the kept columns and the models'. `route` is auto, direct or udf.

    Each batch that is then scored adds to `totals`.
    """
    udf.checked_readers(source.frame, models)
    rows = None if route == "udf" else _directly(source, models, kept, totals, route == "direct")
    if rows:
        return rows
    mapped = udf.in_whole_batches(source.frame, models, kept, totals)
    if mapped is None:
        frame = udf.with_scores(source.frame, models, kept, totals)
    else:
        frame = mapped.frame()
    rows = ScoredRows(frame, "udf", models, carry_totals=isinstance(totals, CarriedTotals))
    if mapped is None or not is_classic(frame.sparkSession):
        return rows
    from calibration.classic.direct import writing

    return replace(rows, on_workers=writing.on_workers(mapped, {}))


def _directly(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    totals: Tally,
    is_asked_for: bool,
) -> ScoredRows | None:
    """Score by the direct route. If it cannot be taken, raise where it `is_asked_for`."""
    try:
        if isinstance(totals, CarriedTotals) or not is_classic(source.frame.sparkSession):
            raise NotDirectError("this session is one of Spark Connect")
        from calibration.classic.direct import route as direct

        return direct.score(source, models, kept, totals, is_asked_for=is_asked_for)
    except NotDirectError as reason:
        if is_asked_for:
            raise InputError(
                f"The direct route cannot be taken: {reason}.\nUse {option('route', 'auto')}."
            ) from None
        _log.info("Taking the UDF route, not the direct one: %s", reason)
    except Exception as error:  # whatever went wrong, Spark can still read the table itself
        if is_asked_for:
            raise
        _log.info("Taking the UDF route, as planning the direct one failed: %s", short_cause(error))
    return None


@contextmanager
def running(source: InputTable, models: ModelSet) -> Iterator[None]:
    """Watch over the block in which a job runs its scoring, and tune the session meanwhile.

    The input's files must not change. A worker that meets text among numbers has seen one batch,
    so the whole table is then searched, for a message with the count.
    """
    frame = source.frame
    try:
        with (
            unchanged(source.files),
            hinting(frame.sparkSession, udf.quick_settings(frame, models)),
        ):
            yield
    except Exception as error:
        if isinstance(as_input_error(error), StrayTextError):
            refuse_words(frame, _columns_of_numbers(frame.columns, models))
        raise


def _columns_of_numbers(columns: Sequence[str], models: ModelSet) -> list[str]:
    """Name the columns that some model reads as numbers."""
    return [
        name
        for name, features in models.readers(columns).items()
        if any(feature.kind == "number" for feature in features)
    ]


def new_tally(session: SparkSession, models: ModelSet) -> Accumulated | CarriedTotals:
    """Give the way in which this session's tasks hand back the totals of what they `score`."""
    empty = FeedTotals.empty(models)
    return shipping.accumulate(session, empty) if is_classic(session) else CarriedTotals(empty)


def totals_of(
    rows: ScoredRows, tally: Accumulated | CarriedTotals, stored: DataFrame | None
) -> FeedTotals:
    """Give the totals of the scored rows. `stored` are those of the written rows that carry some.

    Rows that carry totals, and were not written, are scored now.
    """
    if not isinstance(tally, CarriedTotals):
        return shipping.take(tally)
    if stored is not None:
        cells = to_arrow(stored.select(TOTALS_COLUMN).limit(_FEW_TASKS + 1))
        if len(cells) <= _FEW_TASKS:  # which spares the three stages of a fold
            return tally.add_up(cells)
    carrying = rows.frame if stored is None else stored
    return spark_fold.fold(carrying, {"totals": F.col(TOTALS_COLUMN)}, tally.add_up) or tally.empty
