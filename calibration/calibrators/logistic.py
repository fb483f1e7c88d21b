"""Unpenalised logistic regression on a few inputs, by Newton's method.

scikit-learn's default penalty leaves scores in a narrow band uncalibrated, and without it its
solvers warn on the collinear inputs that are usual here. Reports use this fit too, and load no
training library.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from calibration.calibrators import multinomial
from calibration.calibrators.base import HeldOutRows, UnfitError
from calibration.logits import from_logits, row_losses, sigmoid

Inputs: TypeAlias = Sequence[np.ndarray] | np.ndarray  # inputs x rows


def fit(
    inputs: Inputs, label: np.ndarray, weight: np.ndarray, offset: np.ndarray | float = 0.0
) -> tuple[list[float], float]:
    """Find the slopes and intercept of least weighted log loss. A constant input gets slope 0.

    `label`, `weight` and `offset` have a number for each row.
    """
    share = weight / weight.sum()
    rate = share @ label
    centres = np.array([share @ values for values in inputs])
    spreads = np.full(len(inputs), np.inf)
    design = np.ones((len(inputs) + 1, len(label)))
    for index, values in enumerate(inputs):
        centred = values - centres[index]
        if np.ptp(values):
            spreads[index] = np.sqrt(share @ centred**2)
        design[index] = centred / spreads[index]

    def loss_at(coefficients: np.ndarray) -> float:
        logits = coefficients @ design + offset
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float(share @ (softplus - label * logits))

    fitted = np.zeros(len(design))
    fitted[-1] = np.log(rate / (1 - rate)) - np.sum(share * offset)
    loss = loss_at(fitted)
    for _ in range(100):
        p = sigmoid(fitted @ design + offset)
        gradient = design @ (share * (p - label))
        hessian = (design * (share * p * (1 - p))) @ design.T
        step = np.linalg.lstsq(hessian, gradient, 1e-12)[0]
        if step @ gradient < 1e-13 * min(rate, 1 - rate):
            fitted -= step
            break
        next_loss = loss_at(fitted - step)
        while next_loss > loss and np.abs(step).max() > 1e-12:
            step /= 2
            next_loss = loss_at(fitted - step)
        fitted -= step
        loss = next_loss
    slopes = fitted[:-1] / spreads
    return slopes.tolist(), float(fitted[-1] - slopes @ centres)


def fit_monotone(inputs: np.ndarray, rows: HeldOutRows) -> list[float]:
    """Fit a logistic regression with no negative slope. Give the slopes, then the intercept.

    An input whose slope would be negative gets 0. Raise `UnfitError` if that leaves none.
    """
    (label,) = rows.label
    targets = label.astype(float)
    if separates(inputs, label):
        targets = _softened_labels(label, rows.weight)
    kept = list(range(len(inputs)))
    while kept:
        slopes, intercept = fit(inputs[kept], targets, rows.weight)
        if min(slopes) > 0:
            all_slopes = np.zeros(len(inputs))
            all_slopes[kept] = slopes
            return [*all_slopes.tolist(), intercept]
        del kept[int(np.argmin(slopes))]
    raise UnfitError("higher scores are not positive more often in these rows")


def separates(inputs: Inputs, label: np.ndarray) -> bool:
    """Whether some input separates the classes perfectly, so that its best slope is infinite."""
    return any(
        x[label].min() >= x[~label].max() or x[label].max() <= x[~label].min() for x in inputs
    )


def _softened_labels(label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Give Platt's (1999) targets, which allow for one unseen row of the other class."""
    positives = weight[label].sum() / weight[label].min()
    negatives = weight[~label].sum() / weight[~label].min()
    return np.where(label, (positives + 1) / (positives + 2), 1 / (negatives + 2))


def fit_scale(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, offset: np.ndarray | float = 0.0
) -> tuple[float, np.ndarray | float]:
    """Fit a calibration slope for `(K, n)` logits, and an intercept for each output.

    The intercept is a number for two classes, and else `(K, 1)`.
    """
    if len(label) > 1:
        (slope,), intercepts = multinomial.fit_slopes([logits], label, weight, offset)
        return slope, intercepts
    (slope,), intercept = fit(logits, label[0], weight, np.ravel(offset))
    return slope, intercept


def rescaled(logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Platt-scale `(K, n)` logits on these same rows, and give the `(K, n)` probabilities."""
    slope, intercept = fit_scale(logits, label, weight)
    return from_logits(slope * logits + intercept)


def rescaled_loss(logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> float:
    """Give the summed log loss of `(K, n)` logits under their best slope and intercepts."""
    return float(weight @ row_losses(rescaled(logits, label, weight), label))
