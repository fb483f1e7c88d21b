"""The calibrators for several classes. All are one formula, which ends in a softmax.

In `platt` and `dirichlet` a temperature comes first. The vector or matrix that follows is penalised
by its number of coefficients, so nothing needs tuning.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from calibration.calibrators import multinomial
from calibration.calibrators.base import HeldOutRows, Prediction, UnfitError
from calibration.logits import by_class, clip, softmax, softmax_gradient

Kind = Literal["none", "shift", "temperature", "platt", "dirichlet", "leaf_lr", "blend"]
_MOST_SCORES = 1_000_000  # rows x classes in one fit


@dataclass(frozen=True)
class ClassScaling:
    """The first logits are `score_slope * log(score) + leaf_slope * leaf_logit + offsets`.

    Where there is a `matrix`, their softmax is mixed with a share of the uniform, and its logarithm
    is multiplied by that, and gains the `intercepts`. A matrix of one row is a diagonal.
    """

    kind: Kind
    score_slope: float
    leaf_slope: float
    offsets: tuple[float, ...]
    padding: float
    mixing: float = 0.0
    matrix: tuple[tuple[float, ...], ...] = ()
    intercepts: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        count = len(self.offsets)
        shapes = ((1, count), (count, count))
        is_whole = np.shape(self.matrix) in shapes and len(self.intercepts) == count
        if self.matrix and not (is_whole and 0 < self.mixing < 1):
            raise ValueError("a calibrator's matrix does not match its classes")

    @property
    def reads_leaves(self) -> bool:
        return METHODS[self.kind].reads_leaves

    @property
    def n_outputs(self) -> int:
        return len(self.offsets)

    def apply(self, prediction: Prediction) -> np.ndarray:
        first = self._first(prediction)
        if not self.matrix:
            return clip(first)
        logits = _times(np.array(self.matrix), np.log(self._mixed(first)))
        return clip(softmax(logits + by_class(self.intercepts)))

    def gradients(self, given: Prediction, of_logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A function's gradients in the scores and leaf logits, from that in the last logits."""
        if self.matrix:
            first, matrix = self._first(given), np.array(self.matrix)
            of_logs = _times(matrix if len(matrix) == 1 else matrix.T, of_logits)
            of_logits = softmax_gradient(first, of_logs * (1 - self.mixing) / self._mixed(first))
        of_scores = self.score_slope * of_logits / (given.score + self.padding)
        return of_scores, self.leaf_slope * of_logits

    def _first(self, prediction: Prediction) -> np.ndarray:
        logits = self.score_slope * np.log(prediction.score + self.padding) + by_class(self.offsets)
        return softmax(
            logits + self.leaf_slope * prediction.leaf_logit if self.leaf_slope else logits
        )

    def _mixed(self, probability: np.ndarray) -> np.ndarray:
        return (1 - self.mixing) * probability + self.mixing / len(self.offsets)


def _times(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With BLAS, a row's last bit would depend on the rows beside it."""
    if len(matrix) == 1:
        return matrix.T * values
    return reduce(
        np.add, (by_class(column) * row for column, row in zip(matrix.T, values, strict=True))
    )


class ClassMethod(NamedTuple):
    """As `Method` is for two classes. `least_rows` counts those outside the largest class."""

    kind: Kind
    least_rows: int
    simpler: str = "platt"
    reads_leaves: bool = False
    in_auto: bool = True

    def fit(self, rows: HeldOutRows) -> ClassScaling:
        offsets = np.broadcast_to(rows.correction, len(rows.label))
        found = ClassScaling(self.kind, 1.0, 0.0, tuple(offsets.tolist()), rows.padding())
        if self.kind == "none":
            return found
        rows = _thinned(rows)
        found = _with_slopes(found, rows)
        return found if self.kind in ("shift", "temperature") else _with_matrix(found, rows)


# Simplest first, which is the order in which `auto` settles a near tie.
METHODS: dict[str, ClassMethod] = {
    method.kind: method
    for method in (
        ClassMethod("none", 0),
        ClassMethod("temperature", 10, simpler="shift"),
        ClassMethod("shift", 1),
        ClassMethod("platt", 10, simpler="shift"),
        ClassMethod("dirichlet", 20),
        ClassMethod("leaf_lr", 30, reads_leaves=True),
        ClassMethod("blend", 30, reads_leaves=True),
    )
}


def _thinned(rows: HeldOutRows) -> HeldOutRows:
    """Every so-manyth row of the large classes, each standing for those that it replaces."""
    if rows.label.size <= _MOST_SCORES:
        return rows
    weight, most = np.zeros(len(rows.weight)), _MOST_SCORES // len(rows.label) ** 2
    for members in map(np.flatnonzero, rows.label[rows.label.any(axis=1)]):
        kept = members[:: len(members) // max(most, 200) + 1]
        weight[kept] = rows.weight[kept] * rows.weight[members].sum() / rows.weight[kept].sum()
    return replace(rows, weight=weight).take(weight > 0)


def _with_slopes(start: ClassScaling, rows: HeldOutRows) -> ClassScaling:
    """No slope falls below zero, so that no ranking is reversed."""
    logs, offsets = np.log(rows.score + start.padding), by_class(start.offsets)
    inputs = {"score": logs} if start.kind not in ("shift", "leaf_lr") else {}
    inputs |= {"leaf": rows.leaf_logit} if start.reads_leaves else {}
    while inputs or start.kind == "shift":
        slopes, intercepts = multinomial.fit_slopes(
            [*inputs.values()],
            rows.label,
            rows.weight,
            offsets if inputs else offsets + logs,
            with_intercepts=start.kind != "temperature",
        )
        found = dict(zip(inputs, slopes, strict=True))
        if min(slopes, default=1) > 0:
            return replace(
                start,
                score_slope=found.get("score", float(not inputs)),
                leaf_slope=found.get("leaf", 0.0),
                offsets=tuple((offsets + intercepts).ravel().tolist()),
            )
        del inputs[min(found, key=found.__getitem__)]
    raise UnfitError("a class is not more common where its score is higher in these rows")


def _with_matrix(start: ClassScaling, rows: HeldOutRows) -> ClassScaling:
    from scipy import sparse

    count, n_rows = rows.label.shape
    share = rows.weight / rows.weight.sum()
    start = replace(start, mixing=float(max(share.min() / (1 + share.min()), 1e-15)))
    logs, ones = np.log(start._mixed(start._first(rows))), np.ones((count, n_rows))
    if start.kind == "dirichlet":
        penalty = (
            np.vstack([np.where(np.eye(count), 1, count - 1), np.ones(count)]) * count / n_rows
        )
        inputs = np.vstack([logs, ones[0]]).T
        found = multinomial.fit(inputs, rows.label, share, penalty, logs)
        matrix, intercepts = found[:-1].T + np.eye(count), found[-1]
    else:
        inputs = sparse.hstack([*map(multinomial.one_for_each_class, (logs, ones))], "csr")
        penalty = np.full(2 * count, count / n_rows)
        found = multinomial.fit(inputs, rows.label, share, penalty, logs)
        matrix, intercepts = 1 + found[None, :count], found[count:]
    return replace(
        start, matrix=tuple(map(tuple, matrix.tolist())), intercepts=tuple(intercepts.tolist())
    )
