"""Probabilities to logits and back."""

import numpy as np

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


def row_losses(probability: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Each row's log loss."""
    return -np.log(inside(np.where(label, probability, 1.0 - probability)))
