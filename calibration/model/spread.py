"""How one feature's values were spread at training. Every field is part of the saved format."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

MOST_SLICES = 250


@dataclass(frozen=True)
class NumberSpread:
    """Of a number or a time. An edge belongs to the bin below it.

    `shares` has one entry for each bin between the deciles in `edges`, and then one for missing.
    `fine_edges` cut the slices that `evaluate --search` tries.
    """

    edges: tuple[float, ...]
    shares: tuple[float, ...]
    fine_edges: tuple[float, ...]
    low: float
    median: float | None
    high: float

    def __post_init__(self) -> None:
        rising = all(
            low < high for edges in (self.edges, self.fine_edges) for low, high in pairwise(edges)
        )
        if (
            len(self.shares) != len(self.edges) + 2
            or len(self.fine_edges) > MOST_SLICES
            or not rising
        ):
            raise ValueError("a feature's shares do not match its edges")

    @property
    def bounds(self) -> np.ndarray:
        """A worker counts the values above each of these."""
        return np.array([np.nextafter(self.low, -np.inf), *self.edges, self.high])

    def in_bins(self, above: np.ndarray, rows: int, nulls: int) -> np.ndarray:
        return np.append(-np.diff([rows - nulls, *above[1:-1], 0]), nulls)

    def outside(self, above: np.ndarray, rows: int, nulls: int) -> int:
        return int(rows - nulls - above[0] + above[-1])


@dataclass(frozen=True)
class CategorySpread:
    """`codes` are the commonest categories, commonest first, which `evaluate --search` tries.

    `shares` has one entry for each of the first few of those, one for all others, and one for
    missing.
    """

    codes: tuple[int, ...]
    shares: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 <= len(self.shares) - 2 <= len(self.codes) <= MOST_SLICES:
            raise ValueError("a feature's shares do not match its categories")

    @property
    def bounds(self) -> np.ndarray:
        return np.add.outer(self.codes[: len(self.shares) - 2], [-0.5, 0.5]).ravel()

    def in_bins(self, above: np.ndarray, rows: int, nulls: int) -> np.ndarray:
        common = above[::2] - above[1::2]
        return np.append(common, [rows - nulls - common.sum(), nulls])


Spread = NumberSpread | CategorySpread
