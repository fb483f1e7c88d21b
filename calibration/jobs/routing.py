"""Score an input on Spark, by the quickest route that is safe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import SparkSession

from calibration.classic import shipping
from calibration.classic.direct import route as direct
from calibration.classic.direct import writing
from calibration.classic.direct.parquet_files import NotDirectError
from calibration.errors import InputError, StrayTextError, option
from calibration.measures.drift.totals import FeedTotals
from calibration.routes import udf
from calibration.routes.scorers import DriftAccumulator
from calibration.scoring import ModelSet
from calibration.spark.columns import refuse_words
from calibration.spark.failures import as_input_error, short_cause
from calibration.spark.settings import overriding
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.file_system.changes import unchanged
from calibration.tables.read.source import InputTable

_log = logging.getLogger("leafcal")


def score(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    route: str = "auto",
    totals: DriftAccumulator = None,
) -> ScoredRows:
    """Lazily give the kept columns and the models'. `route` is auto, direct or udf.

    Each batch that is then scored adds to `totals`.
    """
    udf.checked_readers(source.frame, models)
    if route == "direct":
        try:
            return direct.score(source, models, kept, totals, is_asked_for=True)
        except NotDirectError as reason:
            raise InputError(
                f"The direct route cannot be taken: {reason}.\nUse {option('route', 'auto')}."
            ) from None
    if route == "auto":
        try:
            return direct.score(source, models, kept, totals, is_asked_for=False)
        except NotDirectError as reason:
            _log.info("Taking the UDF route, not the direct one: %s", reason)
        except Exception as error:  # whatever went wrong, Spark can still read the table itself
            cause = short_cause(error)
            _log.info("Taking the UDF route, as planning the direct one failed: %s", cause)
    mapped = udf.in_whole_batches(source.frame, models, kept, totals)
    if mapped:
        return ScoredRows(mapped.frame(), "udf", models, writing.on_workers(mapped, {}))
    return ScoredRows(udf.with_scores(source.frame, models, kept, totals), "udf", models)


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
            overriding(frame.sparkSession, udf.quick_settings(frame, models)),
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


def new_totals(session: SparkSession, models: ModelSet) -> shipping.SharedTotals[FeedTotals]:
    """Give empty totals for `score`. Their `value` is whole once its rows have been written."""
    return shipping.accumulate(session, FeedTotals.empty(models))
