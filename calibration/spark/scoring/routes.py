"""Score a table that leafcal has read, by the quickest route that is safe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import DataFrame, SparkSession

from calibration.errors import InputError
from calibration.features import StrayTextError
from calibration.model import Model
from calibration.spark.columns import named, refuse_words
from calibration.spark.failures import as_input_error
from calibration.spark.input.source import Source
from calibration.spark.scoring import direct, udf
from calibration.worker.batches import added_columns
from calibration.worker.drift import Watch

_log = logging.getLogger("leafcal")


class Routed(NamedTuple):
    frame: DataFrame
    route: str
    job: direct.Job | None = None


def score(
    source: Source,
    model: Model,
    kept: Sequence[str],
    *,
    route: str = "auto",
    prefix: str = "",
    leaves: bool = False,
    watch: Any = None,
) -> Routed:
    """Lazily give the kept columns and the model's."""
    if route != "udf":
        try:
            plan = direct.plan(source, model, kept, any_scheme=route == "direct")
        except direct.NotDirectError as reason:
            if route == "direct":
                raise InputError(
                    f"The direct route cannot be taken: {reason}.\nUse --route auto or udf."
                ) from None
            _log.info("Taking the UDF route, not the direct one: %s", reason)
        else:
            job = direct.Job(source, plan, model, prefix, leaves, watch)
            return Routed(job.frame(), "direct", job)
    inner = "__leafcal_"  # a column that is not kept may well be called `score`
    scored = udf.score(source.frame, model, inner, leaves, watch)
    added = (named(inner + name).alias(prefix + name) for name in added_columns(leaves))
    return Routed(scored.select(*map(named, kept), *added), "udf")


@contextmanager
def explaining_stray_text(source: Source, model: Model) -> Iterator[None]:
    """A worker that meets text among numbers has seen one batch. Count it in the whole table."""
    try:
        yield
    except Exception as error:
        if isinstance(as_input_error(error), StrayTextError):
            used = zip(model._scorer.used, udf.used_columns(source.frame, model), strict=True)
            refuse_words(source.frame, [name for feature, name in used if feature.kind == "number"])
        raise


def new_watch(session: SparkSession, model: Model) -> Accumulator[Any]:
    """An accumulator for the summary. Spark adds each task of a job's last stage to it once."""
    edges = model._record.baseline.probability_edges
    return session.sparkContext.accumulator(
        Watch.empty(len(edges), len(model._scorer.used)), _Sum()
    )


class _Sum(AccumulatorParam[Any]):
    def zero(self, value: Watch) -> Watch:
        return Watch.empty(len(value.in_bins) - 1, len(value.nulls))

    def addInPlace(self, value1: Watch, value2: Watch) -> Watch:
        return value1 + value2
