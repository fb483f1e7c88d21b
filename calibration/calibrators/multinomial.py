"""Penalised logistic regression for several classes, by Newton's method with conjugate gradients.

scikit-learn's cannot give each class inputs of its own, nor each coefficient its own penalty.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from calibration.logits import all_classes, from_logits

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = "np.ndarray | csr_array"
FREE_INTERCEPT = 0.05  # its penalty, in rows: enough to keep an absent class's finite


def fit(
    inputs: Matrix,
    label: np.ndarray,
    share: np.ndarray,
    penalty: np.ndarray,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
    tolerance: float = 1e-7,
) -> np.ndarray:
    """Find the coefficients of least mean log loss plus `penalty * coefficients**2`.

    `label` and `offset` are `(K, n)`, where K may be 1. Either `inputs` has a line for each row,
    and `penalty` is inputs x K; or it has one for each output and row, and `penalty` is flat.
    """
    from scipy.sparse.linalg import LinearOperator, cg  # executors need no scipy

    shares_inputs = penalty.ndim == 2
    is_true_class = all_classes(label)
    squares = inputs * inputs
    pull = 2 * penalty.ravel() + 1e-12

    def forward(coefficients: np.ndarray) -> np.ndarray:
        """Compute the logits, as classes x rows, from flat coefficients."""
        logits = inputs @ coefficients.reshape(penalty.shape)
        if shares_inputs:
            return np.ascontiguousarray(logits.T)
        return logits.reshape(label.shape)

    def backward(by_row: np.ndarray, matrix: Matrix = inputs) -> np.ndarray:
        """Multiply classes x rows by the transposed inputs: a number for each coefficient."""
        by_line = by_row.T if shares_inputs else by_row.ravel()
        return (matrix.T @ by_line).ravel()

    def loss_at(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        p = from_logits(forward(coefficients) + offset)
        of_true_class = (all_classes(p) * is_true_class).sum(axis=0)
        return coefficients**2 @ pull / 2 - share @ np.log(of_true_class + 1e-300), p

    def hessian_times(direction: np.ndarray) -> np.ndarray:
        moved = forward(direction)
        return backward(weighted * (moved - (p * moved).sum(axis=0))) + pull * direction

    shape = (penalty.size, penalty.size)
    hessian = LinearOperator(shape, hessian_times, dtype=float)
    fitted = np.zeros(penalty.size) if start is None else start.ravel()
    loss, p = loss_at(fitted)
    for _ in range(50):
        weighted = share * p
        gradient = backward(weighted - share * label) + pull * fitted
        inverse_diagonal = 1 / (backward(weighted * (1 - p), squares) + pull)
        preconditioner = LinearOperator(shape, inverse_diagonal.__mul__, dtype=float)
        step, _ = cg(hessian, gradient, rtol=0.1, maxiter=25, M=preconditioner)
        earlier_loss = loss
        loss, p = loss_at(fitted - step)
        while not loss <= earlier_loss and np.abs(step).max() > 1e-12:
            step /= 2
            loss, p = loss_at(fitted - step)
        fitted = fitted - step
        if earlier_loss - loss <= tolerance * loss:
            break
    return fitted.reshape(penalty.shape)


def one_for_each_class(values: np.ndarray) -> "csr_array":
    """Turn classes x rows into sparse inputs with a coefficient for each class."""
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
    """Find one slope for each input of classes x rows, and a column of the classes' intercepts."""
    from scipy import sparse

    share, count = weight / weight.sum(), len(inputs)
    columns = [sparse.csr_array((x - x.mean(axis=0)).reshape(-1, 1)) for x in inputs]
    columns.append(one_for_each_class(np.full(label.shape, float(with_intercepts))))
    # A slope's small penalty keeps it finite where the scores part the classes cleanly.
    penalty = np.repeat([0.01, FREE_INTERCEPT], [count, len(label)]) * share.min()
    fitted = fit(sparse.hstack(columns, "csr"), label, share, penalty, offset)
    return fitted[:count].tolist(), fitted[count:, None]
