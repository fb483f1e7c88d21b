"""XGBoost."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost

from calibration.errors import InputError, option
from calibration.forest import from_xgboost
from calibration.training.libraries import unsupported
from calibration.training.libraries.base import (
    MOST_ROUNDS,
    PATIENCE,
    Converted,
    Recipe,
    Rows,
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


def recipe(kind: str, params: Mapping[str, Any], seed: int, n_rows: int) -> Recipe:
    own = [*xgboost.XGBClassifier().get_params(), *_PASSED_ON]
    given = canonical(params, {name: name for name in own} | _ALIASES, kind)
    patience = given.pop("early_stopping_rounds", None if "n_estimators" in given else PATIENCE)
    base: dict[str, Any] = _DEFAULTS | {"random_state": seed, "n_estimators": MOST_ROUNDS}
    if "scale_pos_weight" in given:
        base["eval_metric"] = "auc"  # class weights worsen log loss from the first round on
    if "verbosity" in given:
        given["verbosity"] = max(0, int(given["verbosity"]))
    return Recipe(kind, [xgboost.XGBClassifier(**base | given)], patience or None)


def own_recipe(estimator: Any, seed: int) -> Recipe:
    if not isinstance(estimator, xgboost.XGBClassifier):
        raise unsupported(estimator)
    return Recipe("xgboost", [estimator], estimator.early_stopping_rounds)


def fit(
    estimator: Any, rows: Rows, categorical: Sequence[int], stop: tuple[Rows, int] | None
) -> int | None:
    if categorical:
        kinds = ["c" if place in categorical else "q" for place in range(rows.matrix.shape[1])]
        estimator.set_params(enable_categorical=True, feature_types=kinds)
    estimator.set_params(early_stopping_rounds=stop[1] if stop else None)
    options: dict[str, Any] = {}
    if stop:
        held = stop[0]
        options["eval_set"] = [(held.matrix, held.label)]
        options["sample_weight_eval_set"] = None if held.weight is None else [held.weight]
    estimator.fit(rows.matrix, rows.label, sample_weight=rows.weight, verbose=False, **options)
    return estimator.best_iteration + 1 if stop else None


def load(data: bytes) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(data))


def convert(model: Any) -> Converted:
    """A model that stopped early is read up to its best round, as XGBoost's estimator reads it."""
    booster = model if isinstance(model, xgboost.Booster) else model.get_booster()
    if (missing := getattr(model, "missing", None)) is not None and not math.isnan(missing):
        raise InputError(
            f"This XGBoost model reads {missing} as missing; leafcal reads only null and NaN so."
            "\nMake those values null in the table, and hand over the model's get_booster()."
        )
    categories = _categories(booster)
    if (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    forest = from_xgboost.convert(json.loads(booster.save_raw("json")))

    def predict(matrix: np.ndarray, **options: Any) -> np.ndarray:
        data = xgboost.DMatrix(matrix, feature_types=booster.feature_types, enable_categorical=True)
        return np.asarray(booster.predict(data, validate_features=False, **options))

    return Converted(
        kind="xgboost",
        forest=forest,
        score=predict,
        leaves=lambda matrix: predict(matrix, pred_leaf=True),
        n_features=booster.num_features(),
        names=booster.feature_names,
        categories=lambda columns: categories,
        # XGBoost sums in float32, so its own error grows with the number of trees.
        tolerance=1e-6 * max(1.0, math.sqrt(forest.n_trees / 200)),
    )


def _categories(booster: xgboost.Booster) -> dict[int, list[object]]:
    """The values behind the codes, which XGBoost keeps from version 3.1."""
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    kept = booster.get_categories(export_to_arrow=True)
    found = {}
    for place, (name, values) in enumerate([] if kept.empty() else kept.to_arrow() or []):
        if values is None:
            continue
        if values.type == "string" and not values.buffers()[2].to_pybytes().isascii():
            raise InputError(
                f"XGBoost stores the categories of {name!r} cut short, as they are not ASCII.\n"
                "Train it on numeric codes, or calibrate a column of its scores, "
                f"with {option('score-column')}."
            )
        found[place] = values.to_pylist()
    return found
