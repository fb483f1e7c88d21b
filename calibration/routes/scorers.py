"""Send models' scorers to the executors, and make the function that runs them on a batch."""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from calibration.classic.shipping import SharedTotals, share
from calibration.measures.drift.totals import FeedCounter, FeedTotals
from calibration.parts import ModelParts
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction, ShippedModel

# The accumulator of drift counts to which each scored batch is added, or None to count nothing.
DriftAccumulator = SharedTotals[FeedTotals] | None


def ship_scoring(
    session: SparkSession, models: ModelSet, inputs: Sequence[str], totals: DriftAccumulator
) -> BatchFunction:
    """Broadcast the models, and give the function that scores a batch of the `inputs` columns."""
    if totals is None:
        return BatchFunction.of(models, inputs, partial(ship, session))
    count = FeedCounter(models)
    return BatchFunction.of(
        models, inputs, partial(ship, session), lambda scored: totals.add(count(scored))
    )


def ship(session: SparkSession, model: ModelParts) -> ShippedModel:
    """Broadcast a model's scorer, and give the function that fetches it on an executor."""
    return ShippedModel(model.model_id, share(session, model.scorer))
