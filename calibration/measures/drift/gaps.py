"""How far a feed's numbers lie from training's: the largest gap between their cumulative shares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.limits import LARGEST
from calibration.measures.drift.features import FeatureDrift
from calibration.parts.spread import NumberSpread

FEWEST_ROWS = 30
WIDE_GAP = 0.25
NEARER = 3  # times, that undoing a slip must bring the feed to training's
_CHANCE = 1.95  # Kolmogorov's statistic, which chance passes once in 1,000 times


@dataclass(frozen=True)
class Gaps:
    """Measures how far values lie from one number's training rows.

    `values` is a sorted sample of the feed, and `shares` are training's, cumulative at the `edges`.
    """

    values: np.ndarray
    edges: np.ndarray  # the first and the last are the ends of training's range
    shares: np.ndarray
    chance: float  # the gap that two such samples of one population seldom pass

    @classmethod
    def of(cls, drift: FeatureDrift, n_units: float, *, tail: bool = False) -> Self | None:
        """Set a feature's sample beside its baseline. Give None if there is too little to compare.

        With `tail`, a value that most training rows had, such as 0, is left out on both sides.
        """
        spread = drift.spread
        if not isinstance(spread, NumberSpread) or spread.median is None:
            return None
        values, in_bins = drift.sample[~np.isnan(drift.sample)], np.array(spread.shares[:-1])
        values = np.clip(values, -LARGEST, LARGEST)  # as training's were
        has_usual_value = in_bins.max() > in_bins.sum() / 2
        if tail and has_usual_value:
            in_bins[in_bins.argmax()] = 0
            values = values[~np.isclose(values, spread.median, atol=0)]
        if len(values) < FEWEST_ROWS or not in_bins.any():
            return None
        rows_now = min(len(values), max(n_units, len(np.unique(values))))
        rows_then = drift.baseline.rows_behind(drift.name) * in_bins.sum()
        shares = np.append(0, np.cumsum(in_bins)) / in_bins.sum()
        chance = _CHANCE * (1 / rows_now + 1 / rows_then) ** 0.5
        return cls(np.sort(values), spread.bounds, shares, chance)

    def to(self, values: np.ndarray) -> float:
        """Give the gap between any sorted values and training's."""
        now = np.searchsorted(values, self.edges, side="right") / len(values)
        return float(np.abs(now - self.shares).max())

    @property
    def of_feed(self) -> float:
        """The gap between the feed's values and training's."""
        return self.to(self.values)

    @property
    def beyond_chance(self) -> float:
        """The feed's own gap, less what chance can give."""
        return self.of_feed - self.chance
