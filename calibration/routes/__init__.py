"""Run models on Spark's executors, by the quickest route that is safe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import SparkSession

from calibration.errors import InputError
from calibration.features import StrayTextError
from calibration.monitoring.totals import Bounds, DriftTotals
from calibration.routes import direct, direct_plan, read_check, trip, udf
from calibration.routes.batches import Scores
from calibration.scoring import ModelSet
from calibration.spark.columns import refuse_words
from calibration.spark.failures import as_input_error, short_cause
from calibration.tables.read.source import InputTable, NotDirectError

_log = logging.getLogger("leafcal")


def score(
    source: InputTable,
    scoring: ModelSet,
    kept: Sequence[str],
    route: str = "auto",
    accumulator: Any = None,
) -> Scores:
    """Lazily give the kept columns and the models'."""
    doubles = [name for name, kind in scoring.computed.items() if kind == "double"]
    plan = _direct_plan(source, scoring, kept, route)
    if plan:
        scored = direct.score(source, plan, scoring, accumulator)
    elif trip.can_send_whole_batches(source.frame, scoring, kept):
        scored = trip.score_whole_batches(source.frame, scoring, kept, accumulator)
    else:
        inputs = trip.inputs_of(source.frame, scoring)
        frame = udf.score(source.frame, scoring, kept, accumulator, inputs)
        return Scores(frame, "udf", doubles)
    on_workers = scored.write if scored.can_write else None
    spark_reads_rows = not plan or plan.files.positions is not None
    return Scores(
        scored.frame(), "direct" if plan else "udf", doubles, on_workers, spark_reads_rows
    )


def _direct_plan(
    source: InputTable, scoring: ModelSet, kept: Sequence[str], route: str
) -> direct_plan.ReadPlan | None:
    if route == "udf":
        return None
    features = list(udf.checked_readers(source.frame, scoring))
    try:
        plan = direct_plan.plan(source, features, kept, is_asked_for=route == "direct")
        read_check.require_same_rows(source, plan)
        return plan
    except NotDirectError as error:
        reason = str(error)
    except Exception as error:  # whatever went wrong, Spark can still read the table itself
        if route == "direct":
            raise
        reason = f"planning it failed with {short_cause(error)}"
    if route == "direct":
        raise InputError(f"The direct route cannot be taken: {reason}.\nUse --route auto or udf.")
    _log.info("Taking the UDF route, not the direct one: %s", reason)
    return None


@contextmanager
def explaining_stray_text(source: InputTable, scoring: ModelSet) -> Iterator[None]:
    """A worker that meets text among numbers has seen one batch. Count it in the whole table."""
    try:
        yield
    except Exception as error:
        if isinstance(as_input_error(error), StrayTextError):
            readers = scoring.readers(source.frame.columns)
            numbers = [name for name in readers if any(f.kind == "number" for f in readers[name])]
            refuse_words(source.frame, numbers)
        raise


def new_accumulator(session: SparkSession, scoring: ModelSet) -> Accumulator[Any]:
    """For each model's `DriftTotals`. Spark adds each task of a job's last stage to it once."""
    empty = [DriftTotals.empty(Bounds.of(run.model)) for run in scoring.runs]
    return session.sparkContext.accumulator(empty, _Sum(empty))


class _Sum(AccumulatorParam[Any]):
    def __init__(self, empty: list[DriftTotals]) -> None:
        self._empty = empty

    def zero(self, value: list[DriftTotals]) -> list[DriftTotals]:
        return self._empty

    def addInPlace(self, value1: list[DriftTotals], value2: list[DriftTotals]) -> list[DriftTotals]:
        return [one + other for one, other in zip(value1, value2, strict=True)]
