"""Two columns on the same rows: is the difference in log loss, or in AUC, more than chance?

The differences come from each column's own totals. Their variance needs each row under both
columns, so a second scan looks up the row's *influence* on each figure, and adds up the squares of
the differences. Where ids repeat, it adds up each id's differences before it squares them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from calibration.measures.reliability import losses, ranking
from calibration.measures.reliability.cells import Grid
from calibration.measures.reliability.curve import Curve

FIGURES = ("log_loss", "auc")
POWERS = (2, 4)
METRICS = (
    *(f"{figure}_{part}" for figure in FIGURES for part in ("difference", "low", "high")),
    "recalibrated_log_loss_difference",
)
_ROUNDING = 1e-9  # a difference in log loss that proves nothing, however steady


@dataclass(frozen=True)
class Influences:
    """For some columns, by their places in the query: a table with a row for each cell.

    Its columns are `cell`, and `FIGURE0` and `FIGURE1` for a negative and a positive row.
    """

    grid: Grid
    tables: Mapping[int, pd.DataFrame]

    @classmethod
    def of(cls, curves: Mapping[int, Curve], grid: Grid) -> Self:
        return cls(grid, {place: _table(curve) for place, curve in curves.items()})


def _table(curve: Curve) -> pd.DataFrame:
    with np.errstate(invalid="ignore", divide="ignore"):
        found = (losses.loss_influence(curve), np.nan_to_num(ranking.auc_influence(curve)))
    columns = {
        f"{figure}{label}": influence[label]
        for figure, influence in zip(FIGURES, found, strict=True)
        for label in (0, 1)
    }
    return pd.DataFrame({"cell": curve.cell, **columns})


def compare(curves: Mapping[str, Curve], moments: np.ndarray) -> list[dict[str, Any]]:
    """Set each later column against the first.

    `moments` is later columns x `FIGURES` x `POWERS`: the sums of the differences' powers.
    """
    first, *later = curves
    found, left = [], {name: losses.recalibrated_log_loss(curves[name]) for name in curves}
    for second, of_pair in zip(later, moments, strict=True):
        loss, auc = _figures(curves[second]) - _figures(curves[first])
        of_loss, of_auc = (_margin(curves[first], *sums) for sums in of_pair)
        entry: dict[str, Any] = {"first": first, "second": second}
        entry |= _with_interval("log_loss", loss, of_loss) | _with_interval("auc", auc, of_auc)
        rest = left[second] - left[first]
        entry["recalibrated_log_loss_difference"] = float(rest) if np.isfinite(rest) else None
        is_clear = abs(loss) > max(of_loss, _ROUNDING) and curves[first].rows.sum() > 1
        found.append(entry | {"better": (second if loss < 0 else first) if is_clear else None})
    return found


def _margin(curve: Curve, squares: float, fourth_powers: float) -> float:
    """Half of a 95% interval. The variance may rest on few events, or on few heavy units."""
    with np.errstate(invalid="ignore", divide="ignore"):
        sizes = [*ranking.independent_rows(curve), 3 * squares**2 / fourth_powers]
    size = max(float(np.nanmin(sizes)), 2.0)
    return float(stdtrit(size - 1, 0.975) * np.sqrt(squares * size / (size - 1)))


def _figures(curve: Curve) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.array([losses.log_loss(curve) / curve.mass.sum(), ranking.auc(curve)])


def _with_interval(figure: str, difference: float, margin: float) -> dict[str, float | None]:
    values = {"difference": difference, "low": difference - margin, "high": difference + margin}
    return {
        f"{figure}_{name}": float(value) if np.isfinite(value) else None
        for name, value in values.items()
    }
