"""Grow a forest with LightGBM: see `Grower`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm
from lightgbm.basic import _ConfigAliases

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

_Settings = dict[str, Any]
_DEFAULTS: _Settings = {
    "learning_rate": 0.05,
    "num_leaves": 31,
    "subsample": 0.8,
    "subsample_freq": 1,
    "colsample_bytree": 0.6,
    "reg_lambda": 5.0,
    "verbosity": -1,
    # With these two, the trees do not depend on the number of threads.
    "deterministic": True,
    "force_col_wise": True,
}
# No one shape suits every table, so the folds choose: see docs/calibration.md.
_SHAPES: list[_Settings] = [
    {},
    {"num_leaves": 6, "learning_rate": 0.08, "colsample_bytree": 0.5},
    {
        "extra_trees": True,
        "learning_rate": 0.08,
        "colsample_bytree": 0.8,
        "reg_lambda": 2.0,
        "min_child_samples": 10,
    },
    {
        "num_leaves": 63,
        "subsample": 1.0,
        "colsample_bytree": 0.7,
        "reg_lambda": 0.1,
        "min_child_samples": 10,
    },
]
_LARGE = 200_000  # rows, beyond which there is time for two shapes only, and larger steps
_LARGE_SHAPES: list[_Settings] = [
    _SHAPES[1] | {"learning_rate": 0.2},
    _SHAPES[3] | {"learning_rate": 0.1},
]
# With many classes each one's curvature is tiny, and a usual penalty would stall the rounds.
_LARGE_CLASS_SHAPES: list[_Settings] = [
    _LARGE_SHAPES[0],
    {"learning_rate": 0.1, "colsample_bytree": 0.5, "reg_lambda": 0.02, "max_delta_step": 10},
]
_LARGE_CLASS_ROUNDS = 300
_CLASS_WEIGHTS = ("is_unbalance", "scale_pos_weight", "class_weight")
_SHAPELESS = {"verbosity", "n_jobs", "random_state"}


def candidates(kind: str, params: Mapping[str, object], task: Task) -> ForestCandidates:
    """Give several shapes of trees for the folds to choose from, or one if the user set any."""
    seed, n_rows, n_classes = task
    settings = canonical(params, _names(), kind)
    patience = settings.pop("early_stopping_round", None)
    if (
        patience is None
        and "n_estimators" not in settings
        and settings.get("boosting_type") != "dart"
    ):
        patience = PATIENCE
    base: _Settings = _DEFAULTS | {
        "random_state": seed,
        "min_child_samples": min(20, n_rows // 20 + 1),
    }
    if patience:
        base["n_estimators"] = MOST_ROUNDS
    if n_classes == 2 and any(settings.get(name) for name in _CLASS_WEIGHTS):
        base["metric"] = "auc"  # class weights worsen log loss from the first round on
    if settings.get("force_row_wise"):
        del base["force_col_wise"]
    if "goss" in (settings.get("boosting_type"), settings.get("data_sample_strategy")):
        base |= {"subsample": 1.0, "subsample_freq": 0}
    # On few rows LightGBM's threads mostly wait for each other, so each takes a fold instead.
    folds_at_once = n_rows <= _LARGE and "n_jobs" not in settings
    if folds_at_once:
        base["n_jobs"] = 1
    shapes = _LARGE_SHAPES if n_rows > _LARGE else _SHAPES
    if not settings.keys() <= _SHAPELESS:
        shapes = [{}]
    elif n_classes > 2 and n_rows * n_classes > _LARGE:  # a round grows a tree for each class
        shapes, base["n_estimators"] = _LARGE_CLASS_SHAPES, _LARGE_CLASS_ROUNDS
    estimators = [lightgbm.LGBMClassifier(**(base | shape | settings)) for shape in shapes]
    return ForestCandidates(kind, estimators, patience or None, folds_at_once)


def _names() -> dict[str, str]:
    """Map each name that LightGBM knows to the one that its estimator takes."""
    of_estimator = lightgbm.LGBMClassifier().get_params()
    known = {name: name for name in of_estimator}
    for name, aliases in _ConfigAliases._get_all_param_aliases().items():
        group = [name, *aliases]
        taken = next((alias for alias in group if alias in of_estimator), name)
        known |= dict.fromkeys(group, taken)
    return known


def as_given(estimator: Estimator, seed: int) -> ForestCandidates:
    """Take a user's estimator. It is silenced in place, and leafcal takes over its early stop."""
    if not isinstance(estimator, lightgbm.LGBMClassifier):
        raise unsupported(estimator)
    params = estimator.get_params()
    if not {"verbose", "verbosity"} & params.keys():
        estimator.set_params(verbosity=-1)  # LightGBM would write to stdout, where results go
    stopping = [name for name in params if _names().get(name) == "early_stopping_round"]
    estimator.set_params(**dict.fromkeys(stopping))
    patience = params[stopping[0]] if stopping else None
    return ForestCandidates("lightgbm", [estimator], patience or None)


def fit(
    estimator: lightgbm.LGBMClassifier,
    rows: Rows,
    features: Sequence[Feature],
    stop: EarlyStop | None,
) -> int | None:
    """Fit in place. With `stop`, give the best number of rounds."""
    options: _Settings = {}
    if stop:
        held, patience = stop
        if "eval_X" in inspect.signature(estimator.fit).parameters:  # from LightGBM 4.7
            options = {"eval_X": held.matrix, "eval_y": held.label}
        else:
            options = {"eval_set": [(held.matrix, held.label)]}
        options["eval_sample_weight"] = [held.weight]
        if rows.label.max() > 1 and estimator.class_weight:  # which worsens plain log loss
            options["eval_class_weight"] = [estimator.class_weight]
        options["callbacks"] = [lightgbm.early_stopping(patience, True, verbose=False)]
    categorical = [index for index, feature in enumerate(features) if feature.kind == "category"]
    estimator.fit(rows.matrix, rows.label, rows.weight, categorical_feature=categorical, **options)
    return (estimator.best_iteration_ or estimator.n_iter_) if stop else None
