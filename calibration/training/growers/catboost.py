"""Grow a forest with CatBoost. Categories are one-hot, and leafcal's rates stand for counters."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import catboost

from calibration.errors import InputError, option
from calibration.features import Feature
from calibration.importers import unsupported
from calibration.importers.catboost import MOST_ONE_HOT, with_codes
from calibration.training.growers.base import (
    MOST_ROUNDS,
    PATIENCE,
    EarlyStop,
    Estimator,
    ForestCandidates,
    Rows,
    Task,
    canonical,
)

_FIXED = {"allow_writing_files": False, "verbose": False, "one_hot_max_size": MOST_ONE_HOT}
_OURS = {"cat_features", "text_features", "embedding_features", "one_hot_max_size", "class_names"}
_ALIASES = {
    **dict.fromkeys(("iterations", "num_boost_round", "num_trees"), "n_estimators"),
    **dict.fromkeys(("silent", "logging_level"), "verbose"),
    "eta": "learning_rate",
    "random_state": "random_seed",
    "seed": "random_seed",
    "max_depth": "depth",
    "n_jobs": "thread_count",
}


def candidates(kind: str, params: Mapping[str, object], task: Task) -> ForestCandidates:
    """Give one estimator: leafcal's defaults, under the user's settings."""
    settings = _canonical(params)
    usual_patience = None if "n_estimators" in settings else PATIENCE
    patience = settings.pop("early_stopping_rounds", usual_patience)
    base = {"learning_rate": 0.06, "n_estimators": MOST_ROUNDS, "random_seed": task.seed}
    return ForestCandidates(
        kind, [catboost.CatBoostClassifier(**base | settings)], patience or None
    )


def as_given(estimator: Estimator, seed: int) -> ForestCandidates:
    """Copy a user's estimator, with the settings that leafcal must fix."""
    if not isinstance(estimator, catboost.CatBoostClassifier):
        raise unsupported(estimator)
    settings = {"n_estimators": MOST_ROUNDS} | _canonical(estimator.get_params())
    patience = settings.pop("early_stopping_rounds", None)
    return ForestCandidates("catboost", [catboost.CatBoostClassifier(**settings)], patience)


def _canonical(params: Mapping[str, object]) -> dict[str, Any]:
    """Put the settings under their one name each, and refuse those that leafcal must set."""
    named = params.keys() & _OURS
    if named:
        raise InputError(
            f"Leave out the setting {min(named)}: leafcal tells CatBoost of the classes and "
            f"categories, and {option('category')} names more of those.\n"
            "Or fit CatBoost yourself, and hand it to calibrate."
        )
    known = inspect.signature(catboost.CatBoostClassifier).parameters
    return canonical(params, {name: name for name in known} | _ALIASES, "catboost") | _FIXED


def fit(
    estimator: catboost.CatBoostClassifier,
    rows: Rows,
    features: Sequence[Feature],
    stop: EarlyStop | None,
) -> int | None:
    """Fit in place. A category of more values than can be one-hot is split by its codes."""
    one_hot = [
        index
        for index, feature in enumerate(features)
        if 0 < len(feature.categories) < MOST_ONE_HOT
    ]

    def pool(part: Rows) -> catboost.Pool:
        table = with_codes(part.matrix, one_hot)
        return catboost.Pool(table, part.label, one_hot, weight=part.weight)

    if stop is None:
        estimator.fit(pool(rows))
        return None
    estimator.fit(pool(rows), eval_set=pool(stop.held), early_stopping_rounds=stop.patience)
    return int(estimator.tree_count_)
