"""A logistic regression on one-hot leaves, cross-fitted, with its penalty searched."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from calibration.calibrators import logistic
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.frames.sample import quotas
from calibration.logits import row_losses, sigmoid
from calibration.training.design import Design
from calibration.training.given import CalibratorParams

# Rows x trees in one regression. A given C belongs to a number of rows, so it gets far more room.
_CELLS_SEARCHED = 4_000_000
_CELLS_GIVEN = 50_000_000
_STEP = 4.0
_log = logging.getLogger("leafcal")


class _Regression:
    """The regression on one forest's leaves, refitted from its last solution as C grows."""

    def __init__(
        self, forest: Forest, design: Design, rows: np.ndarray, options: CalibratorParams
    ) -> None:
        self._forest, self._design, self._rescale = forest, design, options.rescale
        self._fitted_rows = rows
        cells = _CELLS_SEARCHED if options.C is None else _CELLS_GIVEN
        rows, self._correction = _bounded(design, rows, max(cells // forest.n_trees, 2000))
        self._correction += design.correction
        leaves = Runner(forest).leaves(design.columns(forest, rows), len(rows))
        starts = np.arange(0, leaves.size + 1, forest.n_trees, dtype=np.int32)
        # Columns come from the trees, not the data: a leaf that no row reached gets weight 0.
        self._one_hot = sparse.csr_array(
            (np.ones(leaves.size), leaves.ravel(), starts), (len(rows), forest.n_leaves)
        )
        self._label = design.rows.label[rows]
        self._weight = None if design.rows.weight is None else design.rows.weight[rows]
        self._model = LogisticRegression(
            fit_intercept=options.fit_intercept, warm_start=True, max_iter=options.max_iter
        )

    def fit(self, c: float, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """A weight for each leaf, and the logit that they give each row of the sample.

        Under a strong penalty the logits' spread hangs on the size of the leaves, which differs
        from forest to forest. So where a last stage follows, it is handed standardised logits.
        """
        self._model.set_params(C=c, tol=tolerance).fit(self._one_hot, self._label, self._weight)
        weights, intercept = self._model.coef_[0], self._model.intercept_[0] + self._correction
        columns = self._design.columns(self._forest, slice(None))
        logits = Runner(self._forest, weights).sums(columns, len(self._design.label))[1]
        spread = 1.0
        if self._rescale:
            fitted, share = logits[self._fitted_rows], self._design.weight[self._fitted_rows]
            intercept = -np.average(fitted, weights=share)
            spread = max(np.sqrt(np.average((fitted + intercept) ** 2, weights=share)), 1e-6)
        # Each row reaches one leaf in each tree, so the leaves can share the intercept.
        return (weights + intercept / self._forest.n_trees) / spread, (logits + intercept) / spread


def cross_fit(
    forests: Sequence[Forest], design: Design, folds: list[np.ndarray], options: CalibratorParams
) -> tuple[float, np.ndarray]:
    """C, and each row's logit from the fold that left it out.

    Unless it is given, C rises until the held-out loss no longer falls.
    """
    regressions = [
        _Regression(forest, design.in_fold(number), np.flatnonzero(~held), options)
        for number, (forest, held) in enumerate(zip(forests, folds, strict=True))
    ]

    def out_of_fold(c: float) -> np.ndarray:
        _log.info("Fitting the leaf regression with C = %.2g", c, extra={"passing": True})
        with _quiet(), ThreadPoolExecutor(os.cpu_count()) as pool:
            # At scikit-learn's default tolerance a warm start takes no step at all.
            fitted = list(pool.map(lambda regression: regression.fit(c, 1e-5)[1], regressions))
        return np.select(folds, fitted)

    if options.C is not None:
        return options.C, out_of_fold(options.C)
    c = 0.05 / float(np.mean([forest.n_trees for forest in forests]))
    best = (np.inf, c, np.empty(0))
    while c < 100:
        logits = out_of_fold(c)
        loss = (
            logistic.rescaled_loss(logits, design.label, design.weight)
            if options.rescale
            else (float(design.weight @ row_losses(sigmoid(logits), design.label)))
        )
        if loss >= best[0]:
            break
        best, c = (loss, c, logits), c * _STEP
    return best[1:]


def fit(forest: Forest, design: Design, c: float, options: CalibratorParams) -> np.ndarray:
    """The final forest's leaf weights."""
    _log.info("Fitting the final leaf regression")
    regression = _Regression(forest, design, np.arange(len(design.label)), options)
    with _quiet():
        return regression.fit(c, options.tol or (1e-5 if options.C is None else 1e-10))[0]


@contextmanager
def _quiet() -> Iterator[None]:
    """Held-out loss judges a fit that stops short."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _bounded(design: Design, rows: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """At most `most` of the rows, sparing a rare class, and the logit that this takes off."""
    if len(rows) <= most:
        return rows, 0.0
    drawn = rows[np.argsort(design.draw[rows] << np.uint64(32), kind="stable")]
    classes = {positive: drawn[design.label[drawn] == positive] for positive in (False, True)}
    quota = quotas({positive: len(members) for positive, members in classes.items()}, most)
    rate = {positive: quota[positive] / len(members) for positive, members in classes.items()}
    kept = np.concatenate([members[: quota[positive]] for positive, members in classes.items()])
    return np.sort(kept), float(np.log(rate[False] / rate[True]))
