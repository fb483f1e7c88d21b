"""Get models to the executors."""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from calibration.classic.shipping import SharedTotals, share
from calibration.measures.drift.totals import FeedCounter, FeedTotals
from calibration.parts import ModelParts
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction, ShippedModel

Totals = SharedTotals[FeedTotals] | None  # that each scored batch is added to, if any


def ship_scoring(
    session: SparkSession, models: ModelSet, inputs: Sequence[str], totals: Totals
) -> BatchFunction:
    """Give the function with which a worker scores a batch of the columns named in `inputs`."""
    if totals is None:
        return BatchFunction.of(models, inputs, partial(ship, session))
    count = FeedCounter(models)
    return BatchFunction.of(
        models, inputs, partial(ship, session), lambda scored: totals.add(count(scored))
    )


def ship(session: SparkSession, model: ModelParts) -> ShippedModel:
    """Send a model's scorer to the executors, and give what unpacks it there."""
    return ShippedModel(model.model_id, share(session, model.scorer))
