"""Send models' scorers to the executors, and make the functions that run them there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from calibration.classic.shipping import share_once
from calibration.measures.drift.totals import FeedCounter
from calibration.parts import ModelParts
from calibration.routes.totals import Accumulated, CarriedTotals, Tally, TaskTotals
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction, ShippedModel

_Input = TypeVar("_Input")


def ship_scoring(
    session: SparkSession, models: ModelSet, inputs: Sequence[str], totals: Accumulated | None
) -> BatchFunction:
    """Broadcast the models, and give the function that scores a batch of the `inputs` columns."""
    score_batch = BatchFunction.of(models, inputs, partial(ship, session))
    return score_batch if totals is None else _counting(score_batch, FeedCounter(models), totals)


def ship_task(
    session: SparkSession,
    models: ModelSet,
    inputs: Sequence[str],
    tally: Tally,
    score: Callable[[BatchFunction, _Input], Iterator[pa.RecordBatch]],
) -> Callable[[_Input], Iterator[pa.RecordBatch]]:
    """Give the function of a whole task, which runs `score` with the models' `BatchFunction`.

    Where totals are carried, each batch that it gives has their column last.
    """
    if not isinstance(tally, CarriedTotals):
        return partial(score, ship_scoring(session, models, inputs, tally))
    score_batch, count = ship_scoring(session, models, inputs, None), FeedCounter(models)

    def score_and_count(batches: _Input) -> Iterator[pa.RecordBatch]:
        totals = TaskTotals()
        return tally.attach(score(_counting(score_batch, count, totals), batches), totals)

    return score_and_count


def _counting(
    score_batch: BatchFunction, count: FeedCounter, totals: Accumulated | TaskTotals
) -> BatchFunction:
    """Have a function add each batch that it scores to the `totals`."""
    return replace(score_batch, observe=lambda scored: totals.add(count(scored)))


def ship(session: SparkSession, model: ModelParts) -> ShippedModel:
    """Broadcast a model's scorer, and give the function that fetches it on an executor."""
    return ShippedModel(model.model_id, share_once(session, model.scorer))
