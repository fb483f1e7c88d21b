"""Which class a score is about. Names say what it should be, and the labels show what it is.

Scores and labels are `(K, n)`.
"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from calibration.checks import FailedCheck
from calibration.errors import listed, option
from calibration.measures.reliability.ranking import auc_of_cells

_CLEAR = 2.0  # standard errors
_MOST_CELLS = 2**18  # that one score's ranks are counted in, over all classes
_log = logging.getLogger("leafcal")


def falls(
    score: np.ndarray, label: np.ndarray, *, is_meant_to_rise: bool, beyond: float = 0.0
) -> bool:
    """Whether the score of two classes falls with the label: its AUC is under `0.5 - beyond`.

    If the score `is_meant_to_rise`, the AUC must be lower still, by two standard errors.
    """
    margin = _CLEAR * _chance_errors(label).item() if is_meant_to_rise else 0.0
    return bool(_aucs(score, label).item() < 0.5 - margin - beyond)


def log_auc(score: np.ndarray, label: np.ndarray, weight: np.ndarray) -> None:
    """Log the scores' weighted AUC, so that the user can compare it with the one that they know."""
    present = np.flatnonzero(label.any(axis=1))
    auc = np.mean([_aucs(score[[code]], label[[code]], weight) for code in present])
    which = "mean AUC over the classes" if len(score) > 1 else "AUC on these rows"
    _log.info("The score's %s is %.4f: compare it with the one that you expect", which, auc)


def check_order(
    scores: np.ndarray, label: np.ndarray, classes: Sequence[str], cure: str
) -> Iterator[FailedCheck]:
    """Fail where the classes' scores look permuted: other classes' scores predict them better.

    `cure` is the option that sets their order.
    """
    aucs = _aucs(scores, label)
    _, class_of_output = linear_sum_assignment(aucs, maximize=True)
    outputs = np.arange(len(classes))
    gains = aucs[outputs, class_of_output] - np.diag(aucs)[class_of_output]
    is_astray = gains > _CLEAR * _chance_errors(label)[class_of_output]
    for _ in classes:  # a class counts only if the one whose place it takes does too
        is_astray &= is_astray[class_of_output]
    if is_astray.any():
        order = np.where(is_astray, class_of_output, outputs)
        yield FailedCheck(
            "inputs",
            None,
            f"The scores of the classes {listed(np.array(classes)[is_astray], 30)} fit each "
            "other's rows better than their own. By the labels, the scores are in the order "
            f"{listed([classes[code] for code in order], 100)}.",
            f"Name them in that order with {option(cure)}.",
        )


def _aucs(scores: np.ndarray, label: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """Give scores x classes of AUC against the rest. A class of no rows, or of all, has 0.5."""
    if weight is None:
        weight = np.ones(label.shape[1])
    members = [np.flatnonzero(is_member) for is_member in label]
    aucs = np.full((len(scores), len(label)), 0.5)
    for output, score in enumerate(scores):
        distinct, rank = np.unique(score, return_inverse=True)
        n_cells = min(len(distinct), _MOST_CELLS // len(label))
        cell = rank * n_cells // len(distinct)
        total = np.bincount(cell, weight)
        for code, rows in enumerate(members):
            if 0 < len(rows) < len(score):
                in_class = np.bincount(cell[rows], weight[rows], n_cells)
                aucs[output, code] = auc_of_cells(np.array([total - in_class, in_class]))
    return aucs.round(12)


def _chance_errors(label: np.ndarray) -> np.ndarray:
    """Give the `(K,)` standard errors of the classes' AUCs, for a random score."""
    members = np.maximum(label.sum(axis=1), 1)
    others = np.maximum(label.shape[1] - members, 1)
    return np.sqrt((members + others + 1) / (12 * members * others))
