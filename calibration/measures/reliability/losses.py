"""Losses and the slope of one group, from its totals."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import entr

from calibration.calibrators import logistic
from calibration.logits import EPSILON, clip, logit
from calibration.measures.reliability.curve import Curve


def _is_miss(curve: Curve) -> np.ndarray:
    """Mark where the label is the one that the prediction held less likely: shape (2, cells)."""
    return np.array([curve.is_upper, ~curve.is_upper])


def log_loss(curve: Curve) -> float:
    """Give the weighted sum of the log losses, from each cell's mean and variance.

    A cell is so narrow that the next term of the series is below 1e-10, and the scan needs no
    logarithm. As in scikit-learn, no probability counts as nearer to 0 or 1 than 2.2e-16.
    """
    filled = curve.weight > 0
    weight = curve.weight[filled]
    mean = curve.tail[filled] / weight
    spread = np.maximum(curve.tail_squared[filled] / weight - mean**2, 0) * (mean > EPSILON)
    of_label = clip(np.where(_is_miss(curve)[filled], mean, 1 - mean))
    return float(weight @ (spread / (2 * of_label**2) - np.log(of_label)))


def loss_influence(curve: Curve) -> np.ndarray:
    """Give how far a row of weight 1 moves the mean log loss: shape (2, cells)."""
    near = curve.tail.sum(axis=0) / curve.mass
    loss = -np.log(clip(np.where(_is_miss(curve), near, 1 - near)))
    return (loss - (curve.weight * loss).sum() / curve.mass.sum()) / curve.mass.sum()


def squared_error(curve: Curve) -> float:
    """Give the weighted sum of the squared errors."""
    missed = np.where(_is_miss(curve), curve.weight - 2 * curve.tail, 0)
    return float(missed.sum() + curve.tail_squared.sum())


def recalibrated_squared_error(curve: Curve) -> float:
    """Give the sum of squared errors that the best rising map of the predictions would leave."""
    best = isotonic_regression(curve.weight[1] / curve.mass, weights=curve.mass).x
    return float(curve.weight[1] @ (1 - best) ** 2 + curve.weight[0] @ best**2)


def _by_logit(curve: Curve) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give the cell, logit, label and weight of the rows of each label in each cell."""
    filled = curve.weight > 0
    label, cell = np.nonzero(filled)
    near = np.maximum(curve.tail[filled] / curve.weight[filled], EPSILON)
    logits = np.where(curve.is_upper[cell], -1, 1) * logit(near, 0.0)
    return cell, logits, label == 1, curve.weight[filled]


def slope(curve: Curve) -> float:
    """Give Cox's slope, that of a logistic regression of the label on the prediction's logit."""
    cell, x, positive, weight = _by_logit(curve)
    if positive.all() or not positive.any() or logistic.separates([cell], positive):
        return np.nan
    return logistic.fit([x], positive, weight)[0][0]


def recalibrated_log_loss(curve: Curve) -> float:
    """Give the mean loss that Platt scaling on these very rows would leave."""
    _, x, positive, weight = _by_logit(curve)
    if positive.all() or not positive.any():
        return np.nan
    if len(curve.cell) == 1:  # only rounding tells these predictions apart
        return float(entr(weight / weight.sum()).sum())
    return logistic.rescaled_loss(x[None], positive[None], weight) / weight.sum()
