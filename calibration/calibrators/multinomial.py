"""Penalised logistic regression for several classes, by Newton's method with conjugate gradients.

scikit-learn's cannot give each class inputs of its own, nor each coefficient its own penalty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibration.logits import softmax

FREE_INTERCEPT = 0.05  # its penalty, in rows: enough to keep an absent class's finite


def fit(
    inputs: Any,
    label: np.ndarray,
    share: np.ndarray,
    penalty: np.ndarray,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
    tolerance: float = 1e-7,
) -> np.ndarray:
    """The coefficients of least mean log loss plus `penalty * coefficients**2`.

    `label` and `offset` are classes x rows. Either `inputs` has a line for each row, and `penalty`
    is inputs x classes; or it has one for each class and row, and `penalty` is flat.
    """
    from scipy.sparse.linalg import LinearOperator, cg  # executors need no scipy

    is_shared, squares = penalty.ndim == 2, inputs * inputs

    def forward(flat: np.ndarray) -> np.ndarray:
        logits = inputs @ flat.reshape(penalty.shape)
        return np.ascontiguousarray(logits.T) if is_shared else logits.reshape(label.shape)

    def backward(by_row: np.ndarray, matrix: Any = inputs) -> np.ndarray:
        return (matrix.T @ (by_row.T if is_shared else by_row.ravel())).ravel()

    def loss_at(flat: np.ndarray) -> tuple[float, np.ndarray]:
        p = softmax(forward(flat) + offset)
        return flat**2 @ pull / 2 - share @ np.log((p * label).sum(axis=0) + 1e-300), p

    def bend(direction: np.ndarray) -> np.ndarray:
        moved = forward(direction)
        return backward(weighted * (moved - (p * moved).sum(axis=0))) + pull * direction

    pull, shape = 2 * penalty.ravel() + 1e-12, (penalty.size, penalty.size)
    fitted = np.zeros(penalty.size) if start is None else start.ravel()
    loss, p = loss_at(fitted)
    for _ in range(50):
        weighted = share * p
        gradient = backward(weighted - share * label) + pull * fitted
        scale = 1 / (backward(weighted * (1 - p), squares) + pull)
        scaling = LinearOperator(shape, scale.__mul__, dtype=float)
        step, _ = cg(
            LinearOperator(shape, bend, dtype=float), gradient, rtol=0.1, maxiter=25, M=scaling
        )
        while not (tried := loss_at(fitted - step))[0] <= loss and np.abs(step).max() > 1e-12:
            step /= 2
        fitted, gain, (loss, p) = fitted - step, loss - tried[0], tried
        if gain <= tolerance * loss:
            break
    return fitted.reshape(penalty.shape)


def one_for_each_class(values: np.ndarray) -> Any:
    """Classes x rows as sparse inputs, with a coefficient for each class."""
    from scipy import sparse

    n_classes, n_rows = values.shape
    entries = (values.ravel(), np.arange(n_classes).repeat(n_rows), np.arange(values.size + 1))
    return sparse.csr_array(entries, (values.size, n_classes))


def fit_slopes(
    inputs: Sequence[np.ndarray],
    label: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | float = 0.0,
    *,
    with_intercepts: bool = True,
) -> tuple[list[float], np.ndarray]:
    """One slope for each input of classes x rows, and an intercept for each class."""
    from scipy import sparse

    share, count = weight / weight.sum(), len(inputs)
    columns = [sparse.csr_array((one - one.mean(axis=0)).reshape(-1, 1)) for one in inputs]
    columns.append(one_for_each_class(np.full(label.shape, float(with_intercepts))))
    # A slope's small penalty keeps it finite where the scores part the classes cleanly.
    penalty = np.repeat([0.01, FREE_INTERCEPT], [count, len(label)]) * share.min()
    found = fit(sparse.hstack(columns, "csr"), label, share, penalty, offset)
    return found[:count].tolist(), found[count:, None]
