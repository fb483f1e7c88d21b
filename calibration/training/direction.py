"""Which class a score is about. Names say what it should be, and the labels show what it is."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from calibration.checks import FailedCheck
from calibration.errors import listed, option

_CLEAR = 2.0  # standard errors
_log = logging.getLogger("leafcal")


def falls(
    score: np.ndarray, label: np.ndarray, *, is_meant_to_rise: bool, beyond: float = 0.0
) -> bool:
    """Whether the AUC is under a half, less `beyond`. To overrule a name, that must be clear."""
    aucs, errors = _aucs(score, label)
    margin = _CLEAR * errors[0] if is_meant_to_rise else 0.0
    return bool(aucs[0, 0] < 0.5 - margin - beyond)


def log_auc(score: np.ndarray, label: np.ndarray) -> None:
    """Let the user compare the scores' AUC with the one that they know."""
    aucs, _ = _aucs(score, label)
    which = "mean AUC over the classes" if len(score) > 1 else "AUC on these rows"
    auc = np.diag(aucs)[label.any(axis=1)].mean()
    _log.info("The score's %s is %.4f: compare it with the one that you expect", which, auc)


def check_order(
    scores: np.ndarray, label: np.ndarray, classes: Sequence[str], cure: str
) -> Iterator[FailedCheck]:
    """Fail where some classes are each clearly told better by another's scores than by their own.

    `scores` and `label` are classes x rows.
    """
    aucs, errors = _aucs(scores, label)
    _, class_of_output = linear_sum_assignment(aucs, maximize=True)
    outputs = np.arange(len(classes))
    gains = aucs[outputs, class_of_output] - np.diag(aucs)[class_of_output]
    is_astray = gains > _CLEAR * errors[class_of_output]
    for _ in classes:  # a class counts only if the one whose place it takes does too
        is_astray &= is_astray[class_of_output]
    if is_astray.any():
        found = np.where(is_astray, class_of_output, outputs)
        yield FailedCheck(
            "inputs",
            None,
            f"The scores of the classes {listed(np.array(classes)[is_astray], 30)} fit each "
            "other's rows better than their own. By the labels, the scores are in the order "
            f"{listed([classes[code] for code in found], 100)}.",
            f"Name them in that order with {option(cure)}.",
        )


def _aucs(scores: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each score's AUC for each class, and each class's standard error by chance alone."""
    members = np.maximum(label.sum(axis=1), 1)
    others = np.maximum(label.shape[1] - members, 1)
    ranks = rankdata(scores, axis=1) - (label.shape[1] + 1) / 2
    aucs = 0.5 + ranks @ label.T / (members * others)
    return aucs, np.sqrt((members + others + 1) / (12 * members * others))
