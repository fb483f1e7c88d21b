"""How well one group's predictions rank its rows. Predictions that share a cell count as tied."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from calibration.logits import logit, sigmoid
from calibration.measures.reliability.curve import Curve

AUC_TOLERANCE = 1e-4
_OTHER_TOLERANCE = 1e-3  # of KS and average precision


def placements(weight: np.ndarray) -> np.ndarray:
    """Give the share of the other class that a row is rightly ranked against: shape (2, cells)."""
    share = weight / weight.sum(axis=1, keepdims=True)
    negatives_below, positives_below = np.cumsum(share, axis=1) - share / 2
    return np.array([1 - positives_below, negatives_below])


def auc(curve: Curve) -> float:
    """Give the area under the ROC curve, or NaN where there is only one class."""
    return auc_of_cells(curve.weight)


def auc_of_cells(weight: np.ndarray) -> float:
    """Give AUC from the weight of the negatives and of the positives in rising cells: 2 x cells."""
    return float(np.clip(weight[1] @ placements(weight)[1] / weight[1].sum(), 0, 1))


def auc_influence(curve: Curve) -> np.ndarray:
    """Give how far a row of weight 1 moves AUC: shape (2, cells), and 0 with only one class."""
    class_weight = curve.weight.sum(axis=1, keepdims=True)
    if not class_weight.all():
        return np.zeros_like(curve.weight)
    return (placements(curve.weight) - auc(curve)) / class_weight


def independent_rows(curve: Curve) -> np.ndarray:
    """Give the effective sample size of the negatives and of the positives: shape (2,)."""
    return np.asarray(
        curve.weight.sum(axis=1) ** 2 / curve.weight_squared.sum(axis=1) / curve.effects.rank
    )


def auc_interval(curve: Curve) -> tuple[float, float]:
    """Give AUC's 95% interval, from the variance of DeLong, DeLong and Clarke-Pearson (1988).

    With few events AUC's error is skewed, and its variance is itself a rough estimate. So the
    interval is made on the logit, with Student's t.
    """
    area, rows, size = auc(curve), curve.rows.sum(axis=1), independent_rows(curve)
    if not rows.min() >= 2:
        return np.nan, np.nan
    if min(area, 1 - area) < 1e-12:
        # No misranked pair was seen. This is the exact bound for so many pairs that share no row.
        reach = 1 - 0.025 ** (1 / size.min())
        return max(area - reach, 0.0), min(area + reach, 1.0)
    squares = (placements(curve.weight) - area) ** 2
    weighted = (curve.weight_squared * squares).sum(axis=1) / curve.weight_squared.sum(axis=1)
    # A few heavy rows may happen to be ordinary ones, and the light ones then show the spread.
    spread = np.maximum(weighted, (curve.rows * squares).sum(axis=1) / rows)
    freedom = np.maximum(size - 1, 1)
    variances = spread / freedom
    if not variances.any():
        return area, area
    welch = variances.sum() ** 2 / (variances**2 / freedom).sum()
    if curve.effects.unit_rows > 1:
        # The design effect rests on the units. Their sums have long tails, so count a third.
        welch = min(welch, max(rows.sum() / curve.effects.unit_rows / 3, 1.0))
    margin = stdtrit(welch, 0.975) * np.sqrt(variances.sum()) / (area * (1 - area))
    low, high = sigmoid(logit(np.array(area), 0.0) + np.array([-margin, margin]))
    return min(float(low), area), max(float(high), area)


def roc(curve: Curve) -> np.ndarray:
    """Give the ROC curve as (2, cells): the false and true positive rates, top cell first."""
    return np.cumsum(curve.weight[:, ::-1], axis=1) / curve.weight.sum(axis=1, keepdims=True)


def ks(curve: Curve) -> float:
    """Give the widest gap between the shares of positives and of negatives above a cutoff."""
    negatives, positives = roc(curve)
    return float(np.minimum(np.abs(positives - negatives).max(), 1.0))


def average_precision(curve: Curve) -> float:
    """Give the mean over the positives of the precision at their cutoff, as scikit-learn does."""
    positives, mass = curve.weight[1, ::-1], curve.mass[::-1]
    precision = np.cumsum(positives) / np.cumsum(mass)
    return float(np.minimum(positives @ precision / positives.sum(), 1.0))


def auc_error_bound(curve: Curve) -> np.ndarray:
    """Give how far the order of the rows inside each cell could move AUC: shape (cells,)."""
    pairs = curve.weight.sum(axis=1).prod()
    if not pairs:
        return np.zeros(len(curve.cell))
    return np.where(curve.high > curve.low, 0.5 * curve.weight.prod(axis=0) / pairs, 0.0)


def error_bound(curve: Curve) -> np.ndarray:
    """Give how far the unknown order inside each cell could move AUC, KS or average precision.

    The shape is (cells,). It is the bound of the least certain of the three metrics, scaled to
    `AUC_TOLERANCE`. Cells with a large bound are cut finer for another scan.
    """
    if not curve.weight.sum(axis=1).all():
        return auc_error_bound(curve)
    negatives, positives = weight = curve.weight[:, ::-1]
    caught, passed = np.cumsum(positives), np.cumsum(weight.sum(axis=0))
    # A cell's positives all get the precision at its end, but may have stood first or last in it.
    best = caught / np.maximum(passed - negatives, 1e-300)
    worst = (caught - positives) / np.maximum(passed - positives, 1e-300)
    of_precision = (
        positives / caught[-1] * np.maximum(best - caught / passed, caught / passed - worst)
    )

    lead = np.diff(roc(curve), axis=0)[0]
    widest = np.maximum(lead + negatives / negatives.sum(), positives / caught[-1] - lead)
    of_ks = np.where(widest - ks(curve) > _OTHER_TOLERANCE, widest - ks(curve), 0.0)

    scale = (curve.high > curve.low) * AUC_TOLERANCE / _OTHER_TOLERANCE
    return max(auc_error_bound(curve), of_precision[::-1] * scale, of_ks[::-1] * scale, key=np.sum)


def gains(curve: Curve) -> pd.DataFrame:
    """Tabulate what lies at or above a cutoff, for each hundredth of the rows. Ties stay whole."""
    mass, positives = np.cumsum(curve.mass[::-1]), np.cumsum(curve.weight[1, ::-1])
    last = np.unique(np.searchsorted(mass / mass[-1], np.arange(1, 100) / 100 - 1e-12))
    last = np.union1d(last, [len(mass) - 1])
    rows = np.cumsum(curve.rows[:, ::-1], axis=1).astype(np.int64)
    with np.errstate(invalid="ignore"):
        table = pd.DataFrame(
            {
                "cutoff": curve.low[::-1],
                "rows": rows.sum(axis=0),
                "positives": rows[1],
                "share_of_rows": mass / mass[-1],
                "share_of_positives": positives / positives[-1],
                "precision": positives / mass,
                "lift": positives / positives[-1] * mass[-1] / mass,
            }
        )
    return table.iloc[last].reset_index(drop=True)
