"""Grow scikit-learn's forests. They split categories by their codes."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, BaseEnsemble
from sklearn.tree import DecisionTreeClassifier

from calibration.errors import InputError
from calibration.features import Feature
from calibration.forest.plan import EXITS
from calibration.importers.sklearn import CLASSES, ONLY_ADOPTED, kind_of
from calibration.training.growers.base import (
    EarlyStop,
    ForestCandidates,
    Rows,
    Task,
    canonical,
)


def candidates(kind: str, params: Mapping[str, object], task: Task) -> ForestCandidates:
    """Give one estimator of this kind, with trees small enough for the kernel's quickest path."""
    if kind == "adaboost":
        estimator = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), learning_rate=0.5)
        params = {name: value for name, value in params.items() if name != "verbose"}
    else:
        estimator = CLASSES[kind](
            max_leaf_nodes=EXITS,
            min_samples_leaf=min(5, task.n_rows // 50 + 1),
            max_features=0.5 if kind == "extra_trees" else "sqrt",
            n_jobs=-1,
        )
    estimator.set_params(n_estimators=100, random_state=task.seed)
    known = {name: name for name in estimator.get_params()}
    return ForestCandidates(kind, [estimator.set_params(**canonical(params, known, kind))])


def as_given(estimator: BaseEnsemble, seed: int) -> ForestCandidates:
    """Take a user's estimator, and seed it in place if it has no seed."""
    if isinstance(estimator, ONLY_ADOPTED):
        raise InputError(
            f"leafcal cannot convert a {type(estimator).__name__} that is not fitted yet.\n"
            "Fit it yourself, and hand it to calibrate."
        )
    kind = kind_of(estimator)
    if estimator.random_state is None:
        estimator.set_params(random_state=seed)
    return ForestCandidates(kind, [estimator])


def fit(
    estimator: BaseEnsemble, rows: Rows, features: Sequence[Feature], stop: EarlyStop | None
) -> int | None:
    """Fit in place. Where the estimator takes no missing values, they go left at every split."""
    matrix = rows.matrix
    incomplete = np.flatnonzero(np.isnan(matrix).any(axis=0))
    is_constrained = getattr(estimator, "monotonic_cst", None) is not None
    takes_missing = not (is_constrained or isinstance(estimator, AdaBoostClassifier))
    if not takes_missing:
        # Below every value, so that each split sends missing values left.
        lowest = np.fmin.reduce(matrix, axis=0, initial=0.0)
        matrix = np.where(np.isnan(matrix), 2 * lowest - 1, matrix)
    estimator.fit(matrix, rows.label, sample_weight=rows.weight)
    if is_constrained:
        for member in estimator.estimators_:
            member.tree_.missing_go_to_left[np.isin(member.tree_.feature, incomplete)] = 1
    return None
