"""scikit-learn's forests. Those that leafcal grows split categories by their codes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier

from calibration.errors import InputError
from calibration.features import Feature
from calibration.forest.plan import EXITS
from calibration.training import monotone
from calibration.training.libraries import sklearn_trees, unsupported
from calibration.training.libraries.base import (
    Categories,
    Converted,
    ForestCandidates,
    Rows,
    canonical,
)

_CLASSES = {
    "extra_trees": ExtraTreesClassifier,
    "random_forest": RandomForestClassifier,
    "adaboost": AdaBoostClassifier,
}
_ONLY_ADOPTED = (GradientBoostingClassifier, HistGradientBoostingClassifier)


def candidates(kind: str, params: Mapping[str, Any], seed: int, n_rows: int) -> ForestCandidates:
    if kind == "adaboost":
        estimator = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), learning_rate=0.5)
        params = {name: value for name, value in params.items() if name != "verbose"}
    else:
        estimator = _CLASSES[kind](
            max_leaf_nodes=EXITS,
            min_samples_leaf=min(5, n_rows // 50 + 1),
            max_features=0.5 if kind == "extra_trees" else "sqrt",
            n_jobs=-1,
        )
    estimator.set_params(n_estimators=100, random_state=seed)
    known = {name: name for name in estimator.get_params()}
    return ForestCandidates(kind, [estimator.set_params(**canonical(params, known, kind))])


def as_given(estimator: Any, seed: int) -> ForestCandidates:
    if isinstance(estimator, _ONLY_ADOPTED):
        raise InputError(
            f"leafcal cannot convert a {type(estimator).__name__} that is not fitted yet.\n"
            "Fit it yourself, and hand it to calibrate."
        )
    kind = _kind(estimator)
    if estimator.random_state is None:
        estimator.set_params(random_state=seed)
    return ForestCandidates(kind, [estimator])


def _kind(estimator: Any) -> str:
    is_boosted = isinstance(estimator, AdaBoostClassifier)
    if is_boosted and not isinstance(estimator.estimator, DecisionTreeClassifier | None):
        raise unsupported(estimator.estimator)
    for kind, forest_class in _CLASSES.items():
        if isinstance(estimator, forest_class):
            return kind
    raise unsupported(estimator)


def fit(
    estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
) -> int | None:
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


def convert(model: Any) -> Converted:
    if isinstance(model, _ONLY_ADOPTED):
        return _convert_booster(model)
    kind = _kind(model)
    if getattr(model, "n_outputs_", 1) != 1:
        raise unsupported(model)
    boosted = kind == "adaboost"
    names = getattr(model, "feature_names_in_", None)
    return Converted(
        kind=kind,
        forest=(sklearn_trees.convert_adaboost if boosted else sklearn_trees.convert_bagged)(model),
        score=lambda matrix: model.predict_proba(_named(matrix, names))[:, 1],
        leaves=lambda matrix: np.column_stack([tree.apply(matrix) for tree in model.estimators_]),
        n_features=model.n_features_in_,
        names=None if names is None else list(names),
        categories=lambda columns: Categories({}),
        takes_missing=_takes_missing(model, names),
        monotone=monotone.parse(model.estimators_[0].monotonic_cst),
    )


def _convert_booster(model: Any) -> Converted:
    by_histogram = isinstance(model, HistGradientBoostingClassifier)
    if not by_histogram and model.init not in (None, "zero"):
        raise unsupported(model.init)
    names = getattr(model, "feature_names_in_", None)
    return Converted(
        kind="hist_gradient_boosting" if by_histogram else "gradient_boosting",
        forest=sklearn_trees.convert_histogram_boosting(model)
        if by_histogram
        else sklearn_trees.convert_gradient_boosting(model),
        score=lambda matrix: model.predict_proba(_named(matrix, names))[:, 1],
        leaves=None if by_histogram else lambda matrix: model.apply(matrix)[:, :, 0],
        n_features=model.n_features_in_,
        names=None if names is None else list(names),
        categories=lambda columns: Categories({}),
        takes_missing=_takes_missing(model, names),
        monotone=None if by_histogram and model.monotonic_cst is not None else (),
    )


def _takes_missing(model: Any, names: np.ndarray | None) -> bool:
    """It depends on the kind of forest, its settings and the version of scikit-learn."""
    try:
        model.predict_proba(_named(np.full((1, model.n_features_in_), np.nan), names))
    except ValueError:
        return False
    return True


def _named(matrix: np.ndarray, names: np.ndarray | None) -> Any:
    return matrix if names is None else pd.DataFrame(matrix, columns=names)
