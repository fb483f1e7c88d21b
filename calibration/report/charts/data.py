"""Small tables for the pictures, kept when a report lets go of its totals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.logits import logit, sigmoid
from calibration.reliability.totals import Curve

_BARS = 50


@dataclass(frozen=True)
class PlotData:
    """Each column's rows between `edges`; and, where there are two columns, the mean and the
    standard deviation of the second along the first, as the three rows of `after`.
    """

    edges: np.ndarray
    rows: dict[str, np.ndarray]
    after: np.ndarray | None

    @classmethod
    def of(cls, curves: dict[str, Curve], *, in_logits: bool) -> Self:
        edges = np.linspace(0, 1, _BARS + 1)
        if in_logits:
            tops = np.concatenate([curve.high for curve in curves.values()])
            ends = logit(np.quantile(tops, [0.0005, 0.9995]), 1e-9) + np.array([-0.2, 0.2])
            edges = sigmoid(np.linspace(ends[0], ends[1], _BARS + 1))
        bar = {name: np.searchsorted(edges[1:-1], curve.high) for name, curve in curves.items()}
        rows = {
            name: np.bincount(bar[name], curve.rows.sum(axis=0), _BARS)
            for name, curve in curves.items()
        }
        return cls(edges, rows, _after(next(iter(curves.values()))))


def _after(first: Curve) -> np.ndarray | None:
    if not first.after:
        return None
    share = (np.cumsum(first.mass) - first.mass / 2) / first.mass.sum()
    points = np.clip(first.rows.sum() // 20, 1, _BARS)
    _, group = np.unique((share * points).astype(int), return_inverse=True)
    before, mean, square = (
        np.bincount(group, sums) / np.bincount(group, first.mass)
        for sums in (first.expected, *first.after)
    )
    return np.array([before, mean, np.sqrt(np.maximum(square - mean**2, 0))])
