"""Run models on Spark's executors, by the quickest route that is safe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import SparkSession

from calibration.classic import direct
from calibration.classic.direct import warming
from calibration.errors import InputError, StrayTextError, option
from calibration.measures.drift.totals import DriftTotals
from calibration.routes import udf
from calibration.scoring import ModelSet
from calibration.scoring.batches import FeedTotals
from calibration.spark.columns import refuse_words
from calibration.spark.failures import as_input_error, short_cause
from calibration.tables.connectors import TABLE_FORMATS
from calibration.tables.location import Location, format_of
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.changes import unchanged
from calibration.tables.read.source import InputTable, NotDirectError

_log = logging.getLogger("leafcal")


def look_ahead(session: SparkSession, table: Location, route: str) -> None:
    """Before a table is read: if the direct route is likely, start its first worker."""
    kind = table.format or format_of(table.path) or "parquet"
    if route != "udf" and not table.options and kind in ("parquet", *TABLE_FORMATS):
        warming.start(session)


def score(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    route: str = "auto",
    totals: Any = None,
) -> ScoredRows:
    """Lazily give the kept columns and the models'."""
    udf.checked_readers(source.frame, models)
    try:
        if route != "udf":
            return direct.score(source, models, kept, totals, is_asked_for=route == "direct")
    except NotDirectError as reason:
        if route == "direct":
            raise InputError(
                f"The direct route cannot be taken: {reason}.\nUse {option('route', 'auto')}."
            ) from None
        _log.info("Taking the UDF route, not the direct one: %s", reason)
    except Exception as error:  # whatever went wrong, Spark can still read the table itself
        if route == "direct":
            raise
        _log.info("Taking the UDF route, as planning the direct one failed: %s", short_cause(error))
    return udf.score(source, models, kept, totals)


@contextmanager
def running(source: InputTable, scoring: ModelSet) -> Iterator[None]:
    """For the block in which a job scores. It may adjust the session meanwhile.

    A worker that meets text among numbers has seen one batch, so the whole table is then counted.
    """
    try:
        with unchanged(source.files), udf.quickened(source.frame, scoring):
            yield
    except Exception as error:
        if isinstance(as_input_error(error), StrayTextError):
            readers = scoring.readers(source.frame.columns)
            numbers = [name for name in readers if any(f.kind == "number" for f in readers[name])]
            refuse_words(source.frame, numbers)
        raise


def new_totals(session: SparkSession, models: ModelSet) -> Accumulator[Any]:
    """For each model's `DriftTotals`. Spark adds each task of a job's last stage to it once."""
    return session.sparkContext.accumulator(
        FeedTotals.empty(models), _Sum(FeedTotals.empty(models))
    )


class _Sum(AccumulatorParam[Any]):
    def __init__(self, empty: FeedTotals) -> None:
        self._empty = empty

    def zero(self, value: FeedTotals) -> FeedTotals:
        return FeedTotals(self._empty)

    def addInPlace(self, value1: FeedTotals, value2: list[DriftTotals]) -> FeedTotals:
        value1.add(value2)
        return value1
