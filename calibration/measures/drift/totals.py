"""Totals of a feed, which workers keep while they score it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration.features.columns import plain_text
from calibration.measures.drift.ids import IdTotals
from calibration.parts import ModelParts
from calibration.parts.scorer import Predicted
from calibration.spelling import MISSING_WORDS

WORD_FOR_MISSING = -0.5  # in a sample, for a new category such as NULL, which a failed join leaves
_WORDS_FOR_MISSING = pa.array([*MISSING_WORDS, "unknown", "missing"], pa.large_string())
_MOST_ROWS, _MOST_VALUES = 1000, 100_000
# Probabilities are counted by the leading bits of their odds: 16 steps to a doubling.
_LEAST_ODDS, _STEPS, _DROPPED_BITS = 2.0**-32, 1024, 48


class Encoded(NamedTuple):
    """A used feature in one batch. Its `values` are NaN where they are missing or unseen."""

    values: np.ndarray
    n_unseen: int
    as_given: pa.Array

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Give some rows' values, with a negative hash for each unseen one."""
        values = self.values[rows].astype(np.float64)
        if self.n_unseen:
            from calibration.measures.drift.counting import text_hashes  # the driver needs no numba

            is_unread = np.isnan(values)
            text = self.as_given.take(rows[is_unread]).cast(pa.large_string()).fill_null("")
            hashes = text_hashes(text) % np.uint64(2**32)
            is_word = np.asarray(pc.is_in(plain_text(text), _WORDS_FOR_MISSING))
            codes = np.where(is_word, WORD_FOR_MISSING, -1.0 * hashes)
            values[is_unread] = np.where(hashes == 0, np.nan, codes)
        return values


@dataclass(frozen=True)
class SampledRows:
    """Each row of a feed draws a random number, and the rows with the smallest draws are kept.

    A category that is new to the model has a negative number, the same wherever its text is.
    """

    draws: np.ndarray
    values: np.ndarray  # features x rows

    @classmethod
    def of(cls, columns: Sequence[Encoded], n_rows: int, seed: int) -> Self:
        random, size = np.random.default_rng(abs(seed)), min(n_rows, _size(len(columns)))
        # The smallest of `n_rows` exponential draws, without making the others.
        draws = np.cumsum(random.exponential(size=size) / (n_rows - np.arange(size)))
        rows = random.choice(n_rows, size, replace=False)
        values = np.array([column.take(rows) for column in columns], float)
        return cls(draws, values.reshape(len(columns), size))

    def __add__(self, other: "SampledRows") -> "SampledRows":
        draws = np.concatenate([self.draws, other.draws])
        kept = np.argsort(draws, kind="stable")[: _size(len(self.values))]
        return SampledRows(draws[kept], np.hstack([self.values, other.values]).take(kept, axis=1))


def _size(n_features: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(n_features, 1))


@dataclass(frozen=True)
class Bounds:
    """What a worker counts values above: for the probability, each used feature and each class."""

    probability: np.ndarray
    features: tuple[np.ndarray, ...]
    classes: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, model: ModelParts) -> Self:
        spreads = model.record.baseline.spreads
        return cls(
            np.array(model.record.baseline.probability_edges, dtype=float),
            tuple(
                spreads[one.name].bounds if spreads else np.empty(0) for one in model.scorer.used
            ),
            tuple(np.array(one.probability_edges, dtype=float) for one in model.record.classes),
        )


@dataclass(frozen=True)
class DriftTotals:
    """Totals over scored rows, which add up. `nulls` and `unseen` follow the used features."""

    rows: int
    in_bins: np.ndarray  # of the probability. A row that has none is in no bin.
    by_odds: np.ndarray  # 2 x steps: the rows, and the sum of their probabilities
    nulls: np.ndarray
    unseen: np.ndarray
    above: np.ndarray  # the values above each of the features' bounds, end to end
    sampled: SampledRows
    in_class_bins: np.ndarray  # of each of several classes' probabilities, end to end
    class_sums: np.ndarray
    ids: IdTotals

    @classmethod
    def empty(cls, bounds: Bounds, n_id_columns: int) -> Self:
        sizes = (len(bounds.features), len(bounds.features), sum(map(len, bounds.features)))
        in_bins, nulls, unseen, above = (
            np.zeros(n, np.int64) for n in (len(bounds.probability) + 1, *sizes)
        )
        no_rows = SampledRows(np.empty(0), np.empty((len(nulls), 0)))
        by_class = (
            np.zeros(sum(len(edges) + 1 for edges in bounds.classes)),
            np.zeros(len(bounds.classes)),
        )
        by_odds, ids = np.zeros((2, _STEPS + 1)), IdTotals.empty(n_id_columns)
        return cls(0, in_bins, by_odds, nulls, unseen, above, no_rows, *by_class, ids)

    @classmethod
    def of(
        cls,
        predicted: Predicted,
        columns: Sequence[Encoded],
        ids: IdTotals,
        bounds: Bounds,
    ) -> Self:
        from calibration.measures.drift.counting import counts  # the driver needs no numba

        def in_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
            return -np.diff([*counts(values, edges), 0])

        probability, of_classes = (
            predicted.probability,
            predicted.probabilities[: len(bounds.classes)],
        )
        known = probability[~np.isnan(probability)]
        by_feature = list(map(counts, (column.values for column in columns), bounds.features))
        new = np.array([column.n_unseen for column in columns], dtype=np.int64)
        return cls(
            rows=len(probability),
            in_bins=in_bins(known, bounds.probability),
            by_odds=_by_odds(known),
            nulls=len(probability) - np.array([found[0] for found in by_feature], np.int64) - new,
            unseen=new,
            above=np.concatenate([np.empty(0, np.int64), *(found[1:] for found in by_feature)]),
            sampled=SampledRows.of(columns, len(probability), seed=hash(float(known.sum()))),
            in_class_bins=np.concatenate([[], *map(in_bins, of_classes, bounds.classes)]),
            class_sums=(np.sum if len(known) == len(probability) else np.nansum)(
                of_classes, axis=1
            ),
            ids=ids,
        )

    def __add__(self, other: "DriftTotals") -> "DriftTotals":
        return DriftTotals(
            *(getattr(self, one.name) + getattr(other, one.name) for one in fields(self))
        )


def _by_odds(probability: np.ndarray) -> np.ndarray:
    odds = np.clip(probability / (1 - probability + 1e-300), _LEAST_ODDS, 1 / _LEAST_ODDS)
    step = (odds.view(np.int64) - np.float64(_LEAST_ODDS).view(np.int64)) >> _DROPPED_BITS
    return np.array([np.bincount(step, weights, _STEPS + 1) for weights in (None, probability)])
