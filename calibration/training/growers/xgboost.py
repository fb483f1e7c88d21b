"""Grow a forest with XGBoost."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import xgboost

from calibration import names
from calibration.features import Feature
from calibration.importers import unsupported
from calibration.training.growers.base import (
    MOST_ROUNDS,
    PATIENCE,
    ForestCandidates,
    Rows,
    Task,
    canonical,
)

_DEFAULTS = {
    "learning_rate": 0.05,
    "max_depth": 5,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "reg_lambda": 5.0,
    "verbosity": 0,
}
_ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "seed": "random_state",
    "nthread": "n_jobs",
    "num_boost_round": "n_estimators",
    "verbose": "verbosity",
}
# The booster takes these, though the estimator does not list them.
_PASSED_ON = (
    *("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop"),
    *("updater", "refresh_leaf", "process_type", "max_cached_hist_node", "seed_per_iteration"),
)


def candidates(kind: str, params: Mapping[str, Any], task: Task) -> ForestCandidates:
    known = [*xgboost.XGBClassifier().get_params(), *_PASSED_ON]
    given = canonical(params, {name: name for name in known} | _ALIASES, kind)
    patience = given.pop("early_stopping_rounds", None if "n_estimators" in given else PATIENCE)
    base: dict[str, Any] = _DEFAULTS | {"random_state": task.seed, "n_estimators": MOST_ROUNDS}
    if "scale_pos_weight" in given:
        base["eval_metric"] = "auc"  # class weights worsen log loss from the first round on
    if "verbosity" in given:
        given["verbosity"] = max(0, int(given["verbosity"]))
    return ForestCandidates(kind, [xgboost.XGBClassifier(**base | given)], patience or None)


def as_given(estimator: Any, seed: int) -> ForestCandidates:
    if not isinstance(estimator, xgboost.XGBClassifier):
        raise unsupported(estimator)
    return ForestCandidates("xgboost", [estimator], estimator.early_stopping_rounds)


def fit(
    estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
) -> int | None:
    kinds = ["c" if feature.kind == "category" else "q" for feature in features]
    if "c" in kinds:
        estimator.set_params(enable_categorical=True, feature_types=kinds)
    _constrain_by_place(estimator, [feature.name for feature in features])
    estimator.set_params(early_stopping_rounds=stop[1] if stop else None)
    options: dict[str, Any] = {}
    if stop:
        held = stop[0]
        options["eval_set"] = [(held.matrix, held.label)]
        options["sample_weight_eval_set"] = None if held.weight is None else [held.weight]
    estimator.fit(rows.matrix, rows.label, sample_weight=rows.weight, verbose=False, **options)
    return estimator.best_iteration + 1 if stop else None


def _constrain_by_place(estimator: Any, columns: list[str]) -> None:
    """Constraints may name columns, and XGBoost is handed a matrix that has no names."""

    def place(name: object) -> object:
        is_name = isinstance(name, str)
        return columns.index(names.find(columns, str(name), "constrained")) if is_name else name

    if isinstance(named := estimator.monotone_constraints, Mapping):
        directions = {place(name): way for name, way in named.items()}
        in_order = tuple(directions.get(n, 0) for n in range(len(columns)))
        estimator.set_params(monotone_constraints=in_order)
    elif isinstance(named, list):
        estimator.set_params(monotone_constraints=tuple(named))
    if isinstance(groups := estimator.interaction_constraints, list | tuple):
        places = [[place(name) for name in group] for group in groups]
        estimator.set_params(interaction_constraints=json.dumps(places))
