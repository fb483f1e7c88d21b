"""Turn probabilities into logits and back.

Scores, leaf logits, probabilities and labels all have the shape `(K, n)`: outputs x rows. Several
classes have an output each. Two classes have one output, that of the positive class, so K = 1.
This module is where that one output is read as two classes.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

EPSILON = float(np.finfo(np.float64).eps)
PerOutput = float | tuple[float, ...]  # as a model file holds it: a plain number where K = 1


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Apply the logistic function to each value. It does not overflow."""
    return 1.0 / (1.0 + np.exp(np.minimum(-logits, 700.0)))


def logit(probability: np.ndarray, padding: float = 1e-15) -> np.ndarray:
    """Give log odds, kept finite by padding both sides. Unlike a clip, padding makes no ties."""
    return np.log((probability + padding) / (1.0 - probability + padding))


def clip(probability: np.ndarray) -> np.ndarray:
    """Keep probabilities strictly inside (0, 1), by the margin that scikit-learn uses."""
    return np.clip(probability, EPSILON, 1.0 - EPSILON)


def sum_in_order(values: Iterable[np.ndarray]) -> np.ndarray:
    """Add up along the first axis, in an order that is bit-identical for any number of rows.

    NumPy's own sum adds the terms of a single row in another order.
    """
    return reduce(np.add, values)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn classes x rows of logits into probabilities that add up to 1 in each row."""
    powers = np.exp(logits - np.max(logits, axis=0))
    return powers / sum_in_order(powers)


def softmax_gradient(probability: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Backpropagate `gradient` through the softmax that gave `probability`: classes x rows."""
    return probability * (gradient - sum_in_order(probability * gradient))


def to_logits(probability: np.ndarray, padding: float = 1e-15) -> np.ndarray:
    """Turn `(K, n)` probabilities into the logits that `from_logits` turns back."""
    if len(probability) == 1:
        return logit(probability, padding)
    return np.log(probability + padding)


def from_logits(logits: np.ndarray) -> np.ndarray:
    """Turn `(K, n)` logits into probabilities: by the sigmoid for K = 1, else by the softmax."""
    if len(logits) == 1:
        return sigmoid(logits)
    return softmax(logits)


def all_classes(probability: np.ndarray) -> np.ndarray:
    """Turn `(K, n)` into classes x rows, by writing out the negative one of two classes.

    >>> all_classes(np.array([[0.25, 1.0]])).tolist()
    [[0.75, 0.0], [0.25, 1.0]]
    """
    if len(probability) == 1:
        return np.concatenate([1.0 - probability, probability])
    return probability


def to_outputs(by_class: np.ndarray) -> np.ndarray:
    """Drop the negative class from an array over two classes. Leave more classes as they are."""
    if len(by_class) == 2:
        return by_class[1:]
    return by_class


def by_class(numbers: ArrayLike) -> np.ndarray:
    """Shape K numbers, one for each output, as `(K, 1)`, to broadcast over a `(K, n)` array."""
    return np.asarray(numbers, dtype=np.float64)[..., None]


def row_losses(probability: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Give the `(n,)` log losses. Both arrays are `(K, n)`, and `label` marks the true class."""
    of_true_class = (all_classes(probability) * all_classes(label)).sum(axis=0)
    return -np.log(clip(of_true_class))
