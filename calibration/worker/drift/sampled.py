"""A small random sample of a feed's rows, from which a message can quote a median."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_MOST_ROWS, _MOST_VALUES = 1000, 100_000


@dataclass(frozen=True)
class SampledRows:
    """Each row of a feed draws a random number, and the rows with the smallest draws are kept."""

    draws: np.ndarray
    values: np.ndarray  # features x rows

    @classmethod
    def empty(cls, n_features: int) -> Self:
        return cls(np.empty(0), np.empty((n_features, 0)))

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], n_rows: int, seed: int) -> Self:
        random, size = np.random.default_rng(abs(seed)), min(n_rows, _size(len(columns)))
        # The smallest of `n_rows` exponential draws, without making the others.
        draws = np.cumsum(random.exponential(size=size) / (n_rows - np.arange(size)))
        rows = random.choice(n_rows, size, replace=False)
        return cls(
            draws, np.array([column[rows] for column in columns], float).reshape(len(columns), size)
        )

    def __add__(self, other: "SampledRows") -> "SampledRows":
        draws = np.concatenate([self.draws, other.draws])
        kept = np.argsort(draws, kind="stable")[: _size(len(self.values))]
        return SampledRows(draws[kept], np.hstack([self.values, other.values]).take(kept, axis=1))

    def median(self, place: int) -> float | None:
        known = np.sort(self.values[place][~np.isnan(self.values[place])])
        return float(known[len(known) // 2]) if len(known) else None


def _size(n_features: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(n_features, 1))
