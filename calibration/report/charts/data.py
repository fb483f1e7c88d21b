"""Small tables for the pictures, kept when a report lets go of its totals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from calibration.logits import logit, sigmoid
from calibration.measures.reliability import bins, ranking
from calibration.measures.reliability.curve import Curve

_BARS = 50
_CROWDED = 0.45
_FEWEST_ROWS, _FEWEST_EVENTS = 40, 3


@dataclass(frozen=True)
class PlotData:
    """What the pictures need of the columns' curves over the whole table.

    Attributes:
        in_logits: Whether the axes are in log odds.
        edges: Those of the histogram's bars. `rows` has each column's rows between them.
        after: With two columns, 3 x points: the first, and the mean and standard deviation of the
            second there.
        roc: For each column, 2 x points: the shares of negatives and positives above a cutoff.
    """

    in_logits: bool
    edges: np.ndarray
    rows: dict[str, np.ndarray]
    after: np.ndarray | None
    roc: dict[str, np.ndarray]

    @property
    def span(self) -> tuple[float, float]:
        """The ends of an axis of predictions."""
        return self.edges[0], self.edges[-1]

    @classmethod
    def of(cls, curves: dict[str, Curve], *, in_logits: bool) -> Self:
        edges = np.linspace(0, 1, _BARS + 1)
        if in_logits:
            ends = logit(_central_range(curves), 1e-9) + np.array([-0.3, 0.3])
            edges = sigmoid(np.linspace(ends[0], ends[1], _BARS + 1))
        rows, roc = {}, {}
        for name, curve in curves.items():
            bar = np.searchsorted(edges[1:-1], curve.high)
            rows[name] = np.bincount(bar, curve.rows.sum(axis=0), _BARS)
            roc[name] = _roc(curve)
        return cls(in_logits, edges, rows, _after(next(iter(curves.values()))), roc)


def percent(share: float | None) -> str:
    """Write a rate as the report's pictures and sentences do.

    >>> percent(0.2213), percent(0.00214), percent(0.0)
    ('22.1%', '0.21%', '0%')
    """
    value = 100 * (share or 0.0)
    if value >= 1:
        return f"{value:.1f}%"
    two_digits = float(f"{value:.2g}")
    return f"{two_digits:f}".rstrip("0").rstrip(".") + "%"


def _central_range(curves: dict[str, Curve]) -> np.ndarray:
    """Give the range of all but the outermost predictions, widened to hold the observed rate."""
    ends = []
    for curve in curves.values():
        share = np.cumsum(curve.mass) / curve.mass.sum()
        ends += list(curve.high[np.searchsorted(share, [0.0005, 0.9995])])
        ends.append(curve.weight[1].sum() / curve.mass.sum())
    inner = [value for value in ends if 0 < value < 1] or [0.01, 0.99]
    return np.array([min(inner), max(inner)])


def is_skewed(curve: Curve) -> bool:
    """Say whether one of 20 equal bins would hold so many of the rows that it hid the curve."""
    return bool(bins.bins(curve, 20, "uniform")["weight"].max() > _CROWDED * curve.mass.sum())


def drawn_bins(curve: Curve, table: pd.DataFrame) -> pd.DataFrame:
    """Join each of a table's bins with the next, until its rows and events show a rate."""
    prediction = table["mean_prediction"].fillna(0)
    rarer = table["rows"] * np.minimum(prediction, 1 - prediction)
    events = np.maximum(rarer, np.minimum(table["positives"], table["rows"] - table["positives"]))
    # In rows or in events, a bin is full at 1. A small group keeps at least three.
    by_rows = table["rows"] / min(_FEWEST_ROWS, table["rows"].sum() / 3)
    by_events = events / max(min(_FEWEST_EVENTS, events.sum() / 3), 1e-300) + (not events.any())
    tops, held = [], np.zeros(2)
    for upper, *fills in zip(table["upper"], by_rows, by_events, strict=True):
        held += fills
        if held.min() >= 1:
            tops.append(upper)
            held[:] = 0
    return bins.between(curve, np.array([0.0, *tops[:-1], 1.0]))


def _roc(curve: Curve) -> np.ndarray:
    """Give a few hundred evenly spaced points of the ROC curve: shape (2, points)."""
    with np.errstate(invalid="ignore"):
        points = np.hstack([np.zeros((2, 1)), ranking.roc(curve)])
    steps = np.floor(np.nan_to_num(points).sum(axis=0) * 200)
    is_corner = np.diff(steps, prepend=-1) + np.diff(steps, append=1000) > 0
    return points[:, is_corner]


def _after(first: Curve) -> np.ndarray | None:
    """Give `PlotData.after`, from the sums of the second column that the first's curve carries."""
    if not first.after:
        return None
    share = (np.cumsum(first.mass) - first.mass / 2) / first.mass.sum()
    points = np.clip(first.rows.sum() // 20, 1, _BARS)
    _, group = np.unique((share * points).astype(int), return_inverse=True)
    level = first.expected / first.mass
    before, mean, square, before_square, product = (
        np.bincount(group, sums) / np.bincount(group, first.mass)
        for sums in (first.expected, *first.after, level * first.expected, level * first.after[0])
    )
    # The spread is taken round each group's own line, or a wide group would seem to reorder rows.
    width = np.maximum(before_square - before**2, 1e-12 * before_square + 1e-300)
    along = (product - before * mean) ** 2 / width
    return np.array([before, mean, np.sqrt(np.maximum(square - mean**2 - along, 0))])
