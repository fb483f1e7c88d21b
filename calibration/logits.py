"""Probabilities to logits and back.

Two classes have one number for each row. Several classes have an array of classes x rows.
"""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

EPSILON = float(np.finfo(np.float64).eps)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """The logistic function. It does not overflow."""
    return 1.0 / (1.0 + np.exp(np.minimum(-logits, 700.0)))


def logit(probability: np.ndarray, padding: float = 1e-15) -> np.ndarray:
    """Log odds, kept finite by padding both sides. Unlike a clip, padding makes no ties."""
    return np.log((probability + padding) / (1.0 - probability + padding))


def inside(probability: np.ndarray) -> np.ndarray:
    """Keep probabilities strictly inside (0, 1), by the margin that scikit-learn uses."""
    return np.clip(probability, EPSILON, 1.0 - EPSILON)


def over_classes(values: np.ndarray) -> np.ndarray:
    """The sum for each row. numpy's own would add a lone row's terms in another order."""
    return reduce(np.add, values)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - np.max(logits, axis=0))
    return powers / over_classes(powers)


def softmax_gradient(probability: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A function's gradient in the logits, from that in their softmax."""
    return probability * (gradient - over_classes(probability * gradient))


def to_logits(probability: np.ndarray) -> np.ndarray:
    """Of two classes or of several."""
    return logit(probability) if probability.ndim == 1 else np.log(probability + 1e-15)


def from_logits(logits: np.ndarray) -> np.ndarray:
    return sigmoid(logits) if logits.ndim == 1 else softmax(logits)


def by_class(numbers: ArrayLike) -> np.ndarray:
    """Ready to be added to the rows' logits."""
    return np.asarray(numbers, dtype=np.float64)[..., None]


def row_losses(probability: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Each row's log loss. `label` has the same shape, and is true for the row's class."""
    if label.ndim > 1:
        return -np.log(inside((probability * label).sum(axis=0)))
    return -np.log(inside(np.where(label, probability, 1.0 - probability)))
