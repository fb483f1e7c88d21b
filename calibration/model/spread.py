"""How one feature's values were spread at training. Every field is part of the saved format."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

MOST_SLICES = 250
UNBOUNDED = 1e30  # stands for infinity, which JSON lacks
_SINGLE_PRECISION = 2.0**-23


@dataclass(frozen=True)
class NumberSpread:
    """Of a number or a time. An edge belongs to the bin below it.

    `shares` has one entry for each bin between the `edges`, and then one for missing.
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
        """A worker counts the values above each of these.

        The range has room for a value that was rounded to single precision, then or now.
        """
        low = np.nextafter(self.low - abs(self.low) * _SINGLE_PRECISION, -np.inf)
        return np.array([low, *self.edges, self.high + abs(self.high) * _SINGLE_PRECISION])

    def in_bins(self, above: np.ndarray, rows: int, nulls: int) -> np.ndarray:
        return np.append(-np.diff([rows - nulls, *above[1:-1], 0]), nulls)

    def outside(self, above: np.ndarray, rows: int, nulls: int) -> int:
        too_low = rows - nulls - above[0] if self.low > -UNBOUNDED else 0
        too_high = above[-1] if self.high < UNBOUNDED else 0
        return int(too_low + too_high)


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
