"""Totals of a feed, which add up over its batches. Workers keep them while they score."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import add
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration.features import Feature
from calibration.features.arrow_columns import plain_text
from calibration.measures.drift.ids import IdTotals
from calibration.parts import ModelParts
from calibration.scoring import ModelSet
from calibration.scoring.rows import Batch, ScoredBatch
from calibration.spelling import MISSING_WORDS

WORD_FOR_MISSING = -0.5  # in a sample, for a new category such as NULL, which a failed join leaves
_WORDS_FOR_MISSING = pa.array([*MISSING_WORDS, "unknown", "missing"], pa.large_string())
_MOST_ROWS, _MOST_VALUES = 1000, 100_000  # in a sample
# Probabilities are counted by the leading bits of their odds: 16 steps to a doubling.
_LEAST_ODDS, _STEPS, _DROPPED_BITS = 2.0**-32, 1024, 48


@dataclass(frozen=True)
class SampledValues:
    """A random sample that adds up: each row draws a number, and the smallest draws are kept.

    A category that is new to the model has a negative number, the same wherever its text is.
    """

    draws: np.ndarray
    values: np.ndarray  # features x rows

    @classmethod
    def of(cls, batch: Batch, features: Sequence[Feature], seed: int) -> Self:
        random = np.random.default_rng(abs(seed))
        size = min(batch.n_rows, _sample_size(len(features)))
        # These are the smallest of the rows' exponential draws, without making the others.
        draws = np.cumsum(random.exponential(size=size) / (batch.n_rows - np.arange(size)))
        rows = random.choice(batch.n_rows, size, replace=False)
        values = np.array([_sampled_values(batch, feature, rows) for feature in features], float)
        return cls(draws, values.reshape(len(features), size))

    def __add__(self, other: "SampledValues") -> "SampledValues":
        draws = np.concatenate([self.draws, other.draws])
        kept = np.argsort(draws, kind="stable")[: _sample_size(len(self.values))]
        return SampledValues(draws[kept], np.hstack([self.values, other.values]).take(kept, axis=1))


def _sample_size(n_features: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(n_features, 1))


def _sampled_values(batch: Batch, feature: Feature, rows: np.ndarray) -> np.ndarray:
    """Give a feature's numbers in some rows, with a negative hash for each unseen category."""
    from calibration.measures.drift.counting import text_hashes  # the driver needs no numba

    numbers, n_unseen = batch.encode(feature)
    values = feature.without_unseen(numbers[rows]).astype(np.float64)
    if n_unseen:
        is_unread = np.isnan(values)
        unread = batch.column(feature.name).take(rows[is_unread])
        text = unread.cast(pa.large_string()).fill_null("")
        hashes = text_hashes(text) % np.uint64(2**32)
        is_word = np.asarray(pc.is_in(plain_text(text), _WORDS_FOR_MISSING))
        codes = np.where(is_word, WORD_FOR_MISSING, -1.0 * hashes)
        values[is_unread] = np.where(hashes == 0, np.nan, codes)
    return values


@dataclass(frozen=True)
class _AddsByField:
    """Totals that add up field by field."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True)
class Bounds:
    """What a worker counts values above: for the probability, each used feature and each class."""

    probability: np.ndarray
    features: tuple[np.ndarray, ...]
    classes: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, model: ModelParts) -> Self:
        baseline = model.record.baseline
        return cls(
            np.array(baseline.probability_edges, dtype=float),
            tuple(baseline.bounds(feature.name) for feature in model.scorer.used),
            tuple(np.array(entry.probability_edges, dtype=float) for entry in model.record.classes),
        )


@dataclass(frozen=True)
class FeatureTotals(_AddsByField):
    """The totals of one model's used features, in their order. They need no scoring."""

    rows: int
    nulls: np.ndarray
    unseen: np.ndarray
    above: np.ndarray  # the values above each of the features' bounds, end to end
    sampled: SampledValues

    @classmethod
    def empty(cls, bounds: Bounds) -> Self:
        n_features = len(bounds.features)
        zeros = np.zeros(n_features, np.int64)
        above = np.zeros(sum(map(len, bounds.features)), np.int64)
        return cls(0, zeros, zeros, above, SampledValues(np.empty(0), np.empty((n_features, 0))))

    @classmethod
    def of(cls, batch: Batch, features: Sequence[Feature], bounds: Bounds, seed: int) -> Self:
        from calibration.measures.drift.counting import counts  # the driver needs no numba

        nulls, unseen, above = [], [], []
        for feature, edges in zip(features, bounds.features, strict=True):
            numbers, n_unseen = batch.encode(feature)
            n_known, *n_above = counts(feature.without_unseen(numbers), edges).tolist()
            nulls.append(batch.n_rows - n_known - n_unseen)
            unseen.append(n_unseen)
            above += n_above
        return cls(
            rows=batch.n_rows,
            nulls=np.array(nulls, np.int64),
            unseen=np.array(unseen, np.int64),
            above=np.array(above, np.int64),
            sampled=SampledValues.of(batch, features, seed),
        )


@dataclass(frozen=True)
class DriftTotals(_AddsByField):
    """One model's totals over scored rows."""

    features: FeatureTotals
    in_bins: np.ndarray  # of the probability. A row that has none is in no bin.
    by_odds: np.ndarray  # 2 x steps: the rows, and the sum of their probabilities
    in_class_bins: np.ndarray  # of each of several classes' probabilities, end to end
    class_sums: np.ndarray

    @classmethod
    def empty(cls, bounds: Bounds) -> Self:
        return cls(
            FeatureTotals.empty(bounds),
            in_bins=np.zeros(len(bounds.probability) + 1, np.int64),
            by_odds=np.zeros((2, _STEPS + 1)),
            in_class_bins=np.zeros(sum(len(edges) + 1 for edges in bounds.classes)),
            class_sums=np.zeros(len(bounds.classes)),
        )

    @classmethod
    def of(cls, batch: ScoredBatch, bounds: Bounds) -> Self:
        from calibration.measures.drift.counting import counts  # the driver needs no numba

        def in_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
            return -np.diff([*counts(values, edges), 0])

        probability = batch.predicted.probability
        known = probability[~np.isnan(probability)]
        by_class = batch.predicted.probabilities[: len(bounds.classes)]
        add_up = np.sum if len(known) == len(probability) else np.nansum  # which is slower
        seed = hash(float(known.sum()))  # so that a task that is run again draws the same
        return cls(
            FeatureTotals.of(batch.rows, batch.scorer.used, bounds, seed),
            in_bins=in_bins(known, bounds.probability),
            by_odds=_by_odds(known),
            in_class_bins=np.concatenate([[], *map(in_bins, by_class, bounds.classes)]),
            class_sums=add_up(by_class, axis=1),
        )


def _by_odds(probability: np.ndarray) -> np.ndarray:
    """Count the rows, and add up their probabilities, in fine steps of the odds: (2, steps)."""
    odds = np.clip(probability / (1 - probability + 1e-300), _LEAST_ODDS, 1 / _LEAST_ODDS)
    step = (odds.view(np.int64) - np.float64(_LEAST_ODDS).view(np.int64)) >> _DROPPED_BITS
    return np.array([np.bincount(step, weights, _STEPS + 1) for weights in (None, probability)])


@dataclass(frozen=True)
class FeedTotals:
    """The state of a feed's scan: the totals of its ids, and those of each model."""

    ids: IdTotals
    models: list[DriftTotals]

    @classmethod
    def empty(cls, models: ModelSet) -> Self:
        by_model = [DriftTotals.empty(Bounds.of(run.model)) for run in models.runs]
        return cls(IdTotals.empty(len(models.ids)), by_model)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.ids + other.ids, list(map(add, self.models, other.models)))


class FeedCounter:
    """The function that gives the `FeedTotals` of one batch. It is sent to the workers."""

    def __init__(self, models: ModelSet) -> None:
        self._bounds = [Bounds.of(run.model) for run in models.runs]
        self._ids = models.ids

    def __call__(self, by_model: Sequence[ScoredBatch]) -> FeedTotals:
        ids = IdTotals.of([by_model[0].rows.column(name) for name in self._ids])
        return FeedTotals(ids, list(map(DriftTotals.of, by_model, self._bounds)))
