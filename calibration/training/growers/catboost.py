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


def candidates(kind: str, params: Mapping[str, Any], task: Task) -> ForestCandidates:
    given = _canonical(params)
    patience = given.pop("early_stopping_rounds", None if "n_estimators" in given else PATIENCE)
    base = {"learning_rate": 0.06, "n_estimators": MOST_ROUNDS, "random_seed": task.seed}
    return ForestCandidates(kind, [catboost.CatBoostClassifier(**base | given)], patience or None)


def as_given(estimator: Any, seed: int) -> ForestCandidates:
    if not isinstance(estimator, catboost.CatBoostClassifier):
        raise unsupported(estimator)
    given = {"n_estimators": MOST_ROUNDS} | _canonical(estimator.get_params())
    patience = given.pop("early_stopping_rounds", None)
    return ForestCandidates("catboost", [catboost.CatBoostClassifier(**given)], patience)


def _canonical(params: Mapping[str, Any]) -> dict[str, Any]:
    if named := params.keys() & _OURS:
        raise InputError(
            f"Leave out the setting {min(named)}: leafcal tells CatBoost of the classes and "
            f"categories, and {option('category')} names more of those.\n"
            "Or fit CatBoost yourself, and hand it to calibrate."
        )
    known = inspect.signature(catboost.CatBoostClassifier).parameters
    return canonical(params, {name: name for name in known} | _ALIASES, "catboost") | _FIXED


def fit(
    estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
) -> int | None:
    """A category of more values than can be one-hot is split by its codes."""
    places = [n for n, one in enumerate(features) if 0 < len(one.categories) < MOST_ONE_HOT]

    def pool(some: Rows) -> catboost.Pool:
        return catboost.Pool(
            with_codes(some.matrix, places), some.label, places, weight=some.weight
        )

    options = {"eval_set": pool(stop[0]), "early_stopping_rounds": stop[1]} if stop else {}
    estimator.fit(pool(rows), **options)
    return estimator.tree_count_ if stop else None
