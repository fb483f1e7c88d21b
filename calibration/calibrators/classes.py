"""The calibrators for several classes. All are one formula, which ends in a softmax.

In `platt` and `dirichlet` a temperature comes first. The vector or matrix that follows is penalised
by its number of coefficients, so nothing needs tuning.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from calibration.calibrators import multinomial
from calibration.calibrators.base import HeldOutRows, Prediction, UnfitError
from calibration.logits import by_class, clip, softmax, softmax_gradient, sum_in_order

Kind = Literal["none", "shift", "temperature", "platt", "dirichlet", "leaf_lr", "blend"]
_MOST_SCORES = 1_000_000  # rows x classes in one fit


@dataclass(frozen=True)
class ClassScaling:
    """A fitted calibrator for several classes: a softmax, perhaps followed by matrix scaling.

    The first step is `softmax(score_slope * log(score) + leaf_slope * leaf_logit + offsets)`. Where
    there is a `matrix`, that result p is smoothed by `mixing`, and the second step is
    `softmax(matrix @ log(p) + intercepts)`. A matrix of one row stands for a diagonal.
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
        """Give the calibrated probabilities, as classes x rows."""
        first = self.before_matrix(prediction)
        if not self.matrix:
            return clip(first)
        logits = _matrix_product(np.array(self.matrix), np.log(self.mixed(first)))
        return clip(softmax(logits + by_class(self.intercepts)))

    def gradients(self, before: Prediction, in_logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Backpropagate a gradient from the final logits to the input's scores and leaf logits.

        `before` is the stage's input. `in_logits` and both results are classes x rows.
        """
        if self.matrix:
            first, matrix = self.before_matrix(before), np.array(self.matrix)
            in_logs = _matrix_product(matrix if len(matrix) == 1 else matrix.T, in_logits)
            in_logits = softmax_gradient(first, in_logs * (1 - self.mixing) / self.mixed(first))
        in_scores = self.score_slope * in_logits / (before.score + self.padding)
        return in_scores, self.leaf_slope * in_logits

    def before_matrix(self, prediction: Prediction) -> np.ndarray:
        """Give the probabilities after the first step, as classes x rows."""
        logits = self.score_slope * np.log(prediction.score + self.padding) + by_class(self.offsets)
        if self.leaf_slope:
            logits = logits + self.leaf_slope * prediction.leaf_logit
        return softmax(logits)

    def mixed(self, probability: np.ndarray) -> np.ndarray:
        """Smooth probabilities towards the uniform, so that their logarithm is finite."""
        return (1 - self.mixing) * probability + self.mixing / self.n_outputs


def _matrix_product(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Multiply classes x rows by a matrix, or by a diagonal that is given as one row.

    BLAS would round differently for batches of different sizes.
    """
    if len(matrix) == 1:
        return matrix.T * values
    pairs = zip(matrix.T, values, strict=True)
    return sum_in_order(by_class(column) * row for column, row in pairs)


class ClassMethod(NamedTuple):
    """One way to fit a `ClassScaling`. `least_rows` counts those outside the largest class."""

    kind: Kind
    least_rows: int
    simpler: str = "platt"
    reads_leaves: bool = False
    in_auto: bool = True

    def fit(self, rows: HeldOutRows) -> ClassScaling:
        """Fit this kind of calibrator. Raise `UnfitError` if it would reverse the ranking."""
        offsets = np.broadcast_to(rows.sampling_offset, len(rows.label))
        stage = ClassScaling(self.kind, 1.0, 0.0, tuple(offsets.tolist()), rows.padding())
        if self.kind == "none":
            return stage
        rows = _downsampled(rows)
        stage = _fit_slopes(stage, rows)
        if self.kind in ("shift", "temperature"):
            return stage
        return _fit_matrix(stage, rows)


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


def _downsampled(rows: HeldOutRows) -> HeldOutRows:
    """Downsample the large classes of a large sample, and weight the kept rows to make up."""
    if rows.label.size <= _MOST_SCORES:
        return rows
    weight = np.zeros(len(rows.weight))
    most = max(_MOST_SCORES // len(rows.label) ** 2, 200)
    for is_member in rows.label[rows.label.any(axis=1)]:
        members = np.flatnonzero(is_member)
        kept = members[:: len(members) // most + 1]
        weight[kept] = rows.weight[kept] * rows.weight[members].sum() / rows.weight[kept].sum()
    return replace(rows, weight=weight).take(weight > 0)


def _fit_slopes(stage: ClassScaling, rows: HeldOutRows) -> ClassScaling:
    """Fit the slopes and offsets of the first softmax, with every slope positive.

    An input whose slope is not positive is dropped, so that the calibrator stays monotone. Raise
    `UnfitError` if no input is left.
    """
    logs, offsets = np.log(rows.score + stage.padding), by_class(stage.offsets)
    if stage.kind == "shift":
        _, intercepts = multinomial.fit_slopes([], rows.label, rows.weight, offsets + logs)
        return replace(stage, offsets=tuple((offsets + intercepts).ravel().tolist()))
    inputs = {}
    if stage.kind != "leaf_lr":
        inputs["score"] = logs
    if stage.reads_leaves:
        inputs["leaf"] = rows.leaf_logit
    while inputs:
        slopes, intercepts = multinomial.fit_slopes(
            list(inputs.values()),
            rows.label,
            rows.weight,
            offsets,
            with_intercepts=stage.kind != "temperature",
        )
        slope_of = dict(zip(inputs, slopes, strict=True))
        if min(slopes) > 0:
            return replace(
                stage,
                score_slope=slope_of.get("score", 0.0),
                leaf_slope=slope_of.get("leaf", 0.0),
                offsets=tuple((offsets + intercepts).ravel().tolist()),
            )
        del inputs[min(slope_of, key=slope_of.__getitem__)]
    raise UnfitError("a class is not more common where its score is higher in these rows")


def _fit_matrix(stage: ClassScaling, rows: HeldOutRows) -> ClassScaling:
    """Fit the step after the first softmax: a full matrix for `dirichlet`, and else a diagonal."""
    from scipy import sparse  # executors need no scipy

    count, n_rows = rows.label.shape
    share = rows.weight / rows.weight.sum()
    stage = replace(stage, mixing=float(max(share.min() / (1 + share.min()), 1e-15)))
    logs = np.log(stage.mixed(stage.before_matrix(rows)))
    ones = np.ones((count, n_rows))
    # With the logs as the offset, the penalty pulls the matrix towards the identity.
    if stage.kind == "dirichlet":
        strengths = np.vstack([np.where(np.eye(count), 1, count - 1), np.ones(count)])
        inputs = np.vstack([logs, ones[0]]).T
        fitted = multinomial.fit(inputs, rows.label, share, strengths * count / n_rows, logs)
        matrix, intercepts = fitted[:-1].T + np.eye(count), fitted[-1]
    else:
        blocks = [multinomial.one_for_each_class(logs), multinomial.one_for_each_class(ones)]
        penalty = np.full(2 * count, count / n_rows)
        fitted = multinomial.fit(sparse.hstack(blocks, "csr"), rows.label, share, penalty, logs)
        matrix, intercepts = 1 + fitted[None, :count], fitted[count:]
    as_tuples = tuple(map(tuple, matrix.tolist()))
    return replace(stage, matrix=as_tuples, intercepts=tuple(intercepts.tolist()))
