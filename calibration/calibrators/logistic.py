"""Unpenalised logistic regression on one or two inputs, by Newton's method.

scikit-learn's default penalty leaves scores in a narrow band uncalibrated, and without it its
solvers warn on the collinear inputs that are usual here. Reports use this fit too, and load no
training library.
"""

from collections.abc import Sequence

import numpy as np

from calibration.calibrators.base import UnfitError
from calibration.calibrators.multinomial import fit_slopes
from calibration.logits import from_logits, row_losses, sigmoid


def fit(
    inputs: Sequence[np.ndarray],
    label: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | float = 0.0,
) -> tuple[list[float], float]:
    """The slopes and intercept of least weighted log loss. A constant input gets slope 0."""
    share = weight / weight.sum()
    rate = share @ label
    centres = np.array([share @ x for x in inputs])
    spreads = np.array(
        [
            np.sqrt(share @ (x - centre) ** 2) if np.ptp(x) else np.inf
            for x, centre in zip(inputs, centres, strict=True)
        ]
    )
    design = np.ones((len(inputs) + 1, len(label)))
    for row, x in enumerate(inputs):
        design[row] = (x - centres[row]) / spreads[row]

    def loss(coefficients: np.ndarray) -> float:
        logits = coefficients @ design + offset
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return float(share @ (softplus - label * logits))

    fitted = np.zeros(len(design))
    fitted[-1] = np.log(rate / (1 - rate)) - np.sum(share * offset)
    current = loss(fitted)
    for _ in range(100):
        p = sigmoid(fitted @ design + offset)
        gradient = design @ (share * (p - label))
        step = np.linalg.lstsq((design * (share * p * (1 - p))) @ design.T, gradient, 1e-12)[0]
        if step @ gradient < 1e-13 * min(rate, 1 - rate):
            fitted -= step
            break
        while (tried := loss(fitted - step)) > current and np.abs(step).max() > 1e-12:
            step /= 2
        fitted, current = fitted - step, tried
    slopes = fitted[:-1] / spreads
    return slopes.tolist(), float(fitted[-1] - slopes @ centres)


def fit_rising(
    inputs: Sequence[np.ndarray], label: np.ndarray, weight: np.ndarray
) -> tuple[list[float], float]:
    """The same with no slope below zero, so that no ranking is reversed."""
    targets = _softened(label, weight) if separates(inputs, label) else label.astype(float)
    kept = list(range(len(inputs)))
    while kept:
        slopes, intercept = fit([inputs[index] for index in kept], targets, weight)
        if min(slopes) > 0:
            found = dict(zip(kept, slopes, strict=True))
            return [found.get(index, 0.0) for index in range(len(inputs))], intercept
        del kept[int(np.argmin(slopes))]
    raise UnfitError("higher scores are not positive more often in these rows")


def rescaled_loss(logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> float:
    """The summed log loss that is left once the logits get their best slope and intercept."""
    return float(weight @ row_losses(rescaled(logits, label, weight), label))


def rescaled(logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The probabilities that those give, for two classes or for several."""
    (slope,), intercept = (fit if label.ndim == 1 else fit_slopes)([logits], label, weight)
    return from_logits(slope * logits + intercept)


def separates(inputs: Sequence[np.ndarray], label: np.ndarray) -> bool:
    """Whether an input parts the classes cleanly, so that its best slope is infinite."""
    return any(
        x[label].min() >= x[~label].max() or x[label].max() <= x[~label].min() for x in inputs
    )


def _softened(label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Platt's (1999) targets, which allow for one unseen row of the other class."""
    positives, negatives = (weight[rows].sum() / weight[rows].min() for rows in (label, ~label))
    return np.where(label, (positives + 1) / (positives + 2), 1 / (negatives + 2))
