"""Every metric, from totals. docs/calibration.md defines them for users."""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from calibration.calibrators import logistic
from calibration.logits import EPSILON, inside, logit
from calibration.reliability import bins, cells, totals
from calibration.reliability.totals import Curve

NAMES = (
    "auc",
    "log_loss",
    "brier",
    "ece",
    "ece_noise",
    "mce",
    "normalized_entropy",
    "mean_prediction",
    "base_rate",
    "observed_over_expected",
    "abs_z",
    "calibration_slope",
    "miscalibration",
    "discrimination",
    "uncertainty",
)
Metrics = dict[str, float | None]


def metrics(curve: Curve, table: pd.DataFrame) -> Metrics:
    """The figures for one group, given its bins. One that is undefined is None."""
    total, expected = curve.mass.sum(), curve.expected.sum()
    negatives, positives = curve.weight.sum(axis=1)
    rate = positives / total
    filled = table[table["rows"] > 0]
    gap = (filled["observed_rate"] - filled["mean_prediction"]).abs()
    log_loss, brier = _log_loss(curve) / total, _squared_error(curve) / total
    best = _recalibrated_squared_error(curve) / total
    below = np.cumsum(curve.weight[0]) - curve.weight[0] / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        figures = {
            "auc": curve.weight[1] @ below / (positives * negatives),
            "log_loss": log_loss,
            "brier": brier,
            "ece": gap @ filled["weight"] / total,
            # The mean absolute value of a normal error is sqrt(2 / pi) standard deviations.
            "ece_noise": np.sqrt(2 / np.pi * filled["expected_variance"])
            @ filled["weight"]
            / total,
            "mce": gap.max(),
            "normalized_entropy": -log_loss / (rate * np.log(rate) + (1 - rate) * np.log1p(-rate)),
            "mean_prediction": expected / total,
            "base_rate": rate,
            "observed_over_expected": positives / expected,
            "abs_z": abs(positives - expected)
            / np.sqrt(curve.variance.sum() * curve.effects.level),
            "calibration_slope": _slope(curve),
            # The CORP decomposition of Dimitriadis, Gneiting and Jordan (2021).
            "miscalibration": max(brier - best, 0.0),
            "discrimination": max(rate * (1 - rate) - best, 0.0),
            "uncertainty": rate * (1 - rate),
        }
    return {name: float(figures[name]) if np.isfinite(figures[name]) else None for name in NAMES}


def of_rows(prediction: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Metrics:
    """The figures for clean rows in memory, with 20 uniform bins."""
    cell = cells.cell(prediction, cells.Grid(20), cells.NUMPY)
    curve = Curve(totals.of_rows(prediction, weight, cell=cell, positive=label))
    return metrics(curve, bins.bins(curve, 20, "uniform"))


def _is_miss(curve: Curve) -> np.ndarray:
    """Where the label is the one that the prediction held less likely: shape (2, cells)."""
    return np.array([curve.is_upper, ~curve.is_upper])


def _log_loss(curve: Curve) -> float:
    """The sum of losses, from each cell's mean and variance.

    A cell is so narrow that the next term of the series is below 1e-10, and the scan needs no
    logarithm. As in scikit-learn, no probability counts as nearer to 0 or 1 than 2.2e-16.
    """
    filled = curve.weight > 0
    weight = curve.weight[filled]
    mean = curve.tail[filled] / weight
    spread = np.maximum(curve.tail_squared[filled] / weight - mean**2, 0) * (mean > EPSILON)
    given = inside(np.where(_is_miss(curve)[filled], mean, 1 - mean))
    return float(weight @ (spread / (2 * given**2) - np.log(given)))


def _squared_error(curve: Curve) -> float:
    missed = np.where(_is_miss(curve), curve.weight - 2 * curve.tail, 0)
    return float(missed.sum() + curve.tail_squared.sum())


def _recalibrated_squared_error(curve: Curve) -> float:
    """What would be left under the best rising map of the predictions."""
    best = isotonic_regression(curve.weight[1] / curve.mass, weights=curve.mass).x
    return float(curve.weight[1] @ (1 - best) ** 2 + curve.weight[0] @ best**2)


def _slope(curve: Curve) -> float:
    """Cox's slope: of a logistic regression of the label on the prediction's logit."""
    filled = curve.weight > 0
    label, place = np.nonzero(filled)
    near = np.maximum(curve.tail[filled] / curve.weight[filled], EPSILON)
    x = np.where(curve.is_upper[place], -1, 1) * logit(near, 0.0)
    positive = label == 1
    if positive.all() or not positive.any() or logistic.separates([place], positive):
        return np.nan
    return logistic.fit([x], positive, curve.weight[filled])[0][0]
