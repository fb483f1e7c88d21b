"""Grow a forest with XGBoost: see `Grower`."""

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
    EarlyStop,
    Estimator,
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


def candidates(kind: str, params: Mapping[str, object], task: Task) -> ForestCandidates:
    """Give one estimator: leafcal's defaults, under the user's settings."""
    known = [*xgboost.XGBClassifier().get_params(), *_PASSED_ON]
    settings = canonical(params, {name: name for name in known} | _ALIASES, kind)
    usual_patience = None if "n_estimators" in settings else PATIENCE
    patience = settings.pop("early_stopping_rounds", usual_patience)
    base: dict[str, Any] = _DEFAULTS | {"random_state": task.seed, "n_estimators": MOST_ROUNDS}
    if "scale_pos_weight" in settings:
        base["eval_metric"] = "auc"  # class weights worsen log loss from the first round on
    if "verbosity" in settings:
        settings["verbosity"] = max(0, int(settings["verbosity"]))
    return ForestCandidates(kind, [xgboost.XGBClassifier(**base | settings)], patience or None)


def as_given(estimator: Estimator, seed: int) -> ForestCandidates:
    """Take a user's estimator as it is, with its own early stop."""
    if not isinstance(estimator, xgboost.XGBClassifier):
        raise unsupported(estimator)
    return ForestCandidates("xgboost", [estimator], estimator.early_stopping_rounds)


def fit(
    estimator: xgboost.XGBClassifier,
    rows: Rows,
    features: Sequence[Feature],
    stop: EarlyStop | None,
) -> int | None:
    """Fit in place. With `stop`, give the best number of rounds."""
    kinds = ["c" if feature.kind == "category" else "q" for feature in features]
    if "c" in kinds:
        estimator.set_params(enable_categorical=True, feature_types=kinds)
    _constrain_by_index(estimator, [feature.name for feature in features])
    estimator.set_params(early_stopping_rounds=stop.patience if stop else None)
    options: dict[str, Any] = {}
    if stop:
        held = stop.held
        options["eval_set"] = [(held.matrix, held.label)]
        options["sample_weight_eval_set"] = None if held.weight is None else [held.weight]
    estimator.fit(rows.matrix, rows.label, sample_weight=rows.weight, verbose=False, **options)
    return estimator.best_iteration + 1 if stop else None


def _constrain_by_index(estimator: xgboost.XGBClassifier, columns: list[str]) -> None:
    """Turn the names in any constraints into indices, as XGBoost is handed a matrix with none."""

    def index_of(name: object) -> object:
        if isinstance(name, str):
            return columns.index(names.find(columns, name, "constrained"))
        return name

    named, groups = estimator.monotone_constraints, estimator.interaction_constraints
    if isinstance(named, Mapping):
        directions = {index_of(name): direction for name, direction in named.items()}
        in_order = tuple(directions.get(n, 0) for n in range(len(columns)))
        estimator.set_params(monotone_constraints=in_order)
    elif isinstance(named, list):
        estimator.set_params(monotone_constraints=tuple(named))
    if isinstance(groups, list | tuple):
        indices = [[index_of(name) for name in group] for group in groups]
        estimator.set_params(interaction_constraints=json.dumps(indices))
