"""How a feature's values were spread at training, and the slices that a search cuts them into."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd

from calibration.features import Feature
from calibration.limits import LARGEST

MOST_SLICES = 250
_SINGLE_PRECISION = 2.0**-23


@dataclass(frozen=True)
class NumberSpread:
    """The distribution of a number or a time at training. An edge belongs to the bin below it.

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
        """The thresholds above which rows are counted for drift: the range's ends, and the edges.

        The range has room for a value that was rounded to single precision, then or now.
        """
        low = np.nextafter(self.low - abs(self.low) * _SINGLE_PRECISION, -np.inf)
        return np.array([low, *self.edges, self.high + abs(self.high) * _SINGLE_PRECISION])

    def in_bins(self, above: np.ndarray, rows: int, nulls: int) -> np.ndarray:
        """Turn the counts of rows `above` the `bounds` into a count for each of `shares`."""
        return np.append(-np.diff([rows - nulls, *above[1:-1], 0]), nulls)

    def bin_of(self, values: np.ndarray) -> np.ndarray:
        """Give each value's bin, as an index into `shares`."""
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))

    def outside(self, above: np.ndarray, rows: int, nulls: int) -> int:
        """Count the rows outside the range of training, from the counts `above` the `bounds`."""
        too_low = rows - nulls - above[0] if self.low > -LARGEST else 0
        too_high = above[-1] if self.high < LARGEST else 0
        return int(too_low + too_high)


@dataclass(frozen=True)
class CategorySpread:
    """The distribution of a category at training. Its methods are as in `NumberSpread`.

    `codes` are the commonest categories, commonest first, which `evaluate --search` tries.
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

    def bin_of(self, values: np.ndarray) -> np.ndarray:
        n_common = len(self.shares) - 2
        index = pd.Index(self.codes[:n_common], dtype=float).get_indexer(values)
        return np.select([np.isnan(values), index < 0], [n_common + 1, n_common], index)


Spread = NumberSpread | CategorySpread


def design_effect(bins: np.ndarray, unit: np.ndarray, weight: np.ndarray) -> float:
    """Estimate the design effect: how much clustering by unit inflates the bins' variance.

    Sixty customers with fifty rows each tell no more about age than sixty rows do, but nearly as
    much about amounts as 3,000. So it counts how often two rows of one unit differ, against how
    often two of different units do. `bins` and `unit` are small whole numbers.
    """

    def pairs(key: np.ndarray) -> float:
        """Weigh the pairs of rows that share a key. A row is a pair with itself."""
        return float((np.bincount(pd.factorize(key)[0], weight) ** 2).sum())

    self_pairs, unit_pairs = float(weight @ weight), pairs(unit)
    within, between = unit_pairs - self_pairs, weight.sum() ** 2 - unit_pairs
    if within <= 1e-9 * self_pairs:
        return 1.0
    differ_within = unit_pairs - pairs(unit * (bins.max() + 1) + bins)
    differ_between = weight.sum() ** 2 - pairs(bins) - differ_within
    correlation = 1.0  # of two rows of one unit
    if differ_between > 1e-9 * unit_pairs:
        correlation -= (differ_within / within) / (differ_between / between)
    return 1 + max(correlation, 0.0) * within / self_pairs


def rank_correlations(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Give the matrix of Spearman's correlations. A missing value takes the middle rank."""
    ranks = pd.DataFrame(np.transpose(columns)).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    return scaled.T @ scaled


def evenly_by_weight(weights: np.ndarray, most: int) -> np.ndarray:
    """Draw a systematic sample in proportion to weight: the indices of at most `most` rows."""
    size = min(len(weights), most)
    return np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) * weights.sum() / size)


@dataclass(frozen=True)
class Slicing:
    """The slices that a search cuts one feature into.

    They are ranges of a number, or the commonest categories and then the rest. The last is missing.
    """

    feature: Feature
    spread: Spread

    @property
    def size(self) -> int:
        """The number of slices, with that of missing values."""
        spread = self.spread
        return len(spread.codes if isinstance(spread, CategorySpread) else spread.fine_edges) + 2

    def slices(self, values: np.ndarray) -> np.ndarray:
        """Give the index of each value's slice, as `(n,)` bytes."""
        is_missing = np.isnan(values)
        if isinstance(self.spread, CategorySpread):
            by_code = np.full(len(self.feature.categories) + 1, self.size - 2, dtype=np.uint8)
            by_code[list(self.spread.codes)] = np.arange(self.size - 2)
            slices = by_code[np.fmax(values, -1).astype(np.int64)]
        else:
            slices = np.zeros(len(values), dtype=np.uint8)
            values = values.astype(np.float64, copy=False)
            for edge in self.spread.fine_edges:  # quicker than a search among so few
                slices += values > edge
        slices[is_missing] = self.size - 1
        return slices

    def runs(self) -> list[tuple[int, int]]:
        """Give the first and last slice of each run of neighbours that is worth trying."""
        if isinstance(self.spread, CategorySpread):
            return [(index, index) for index in range(self.size)]
        top = self.size - 2
        ranges = [(first, last) for first in range(top + 1) for last in range(first, top + 1)]
        return [*ranges, (top + 1, top + 1)]

    def rule(self, first: int, last: int) -> str:
        """Say in words which rows a run of slices holds, such as `age > 30 and age <= 45`."""
        name, spread = self.feature.name, self.spread
        if first == self.size - 1:
            is_mixed = self.feature.kind == "category" and not self.feature.keeps_unseen
            return f"{name} is missing or new to the model" if is_mixed else f"{name} is missing"
        if isinstance(spread, CategorySpread):
            if first == len(spread.codes):
                return f"{name} is a rare or new value"
            return f"{name} = '{self.feature.categories[spread.codes[first]]}'"
        conditions = []
        if first > 0:
            conditions.append(f"{name} > {self._edge(spread.fine_edges[first - 1])}")
        if last < len(spread.fine_edges):
            conditions.append(f"{name} <= {self._edge(spread.fine_edges[last])}")
        return " and ".join(conditions) or f"{name} is not missing"

    def _edge(self, edge: float) -> str:
        """Write an edge for a rule: a quoted timestamp, or a number with no exponent."""
        if self.feature.kind == "time" and -719_162 < edge < 2_932_896:  # the years 1 to 9999
            return f"'{datetime(1970, 1, 1) + timedelta(days=edge):%Y-%m-%d %H:%M:%S}'"
        return np.format_float_positional(edge, trim="-")
