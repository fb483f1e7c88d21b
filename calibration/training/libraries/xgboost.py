"""XGBoost."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from calibration import names
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.features.columns import family
from calibration.features.infer import holds_numbers
from calibration.forest.arrays import Forest
from calibration.forest.folding import with_missing
from calibration.logits import sigmoid
from calibration.training import monotone
from calibration.training.libraries import unsupported, xgboost_trees
from calibration.training.libraries.base import (
    MARGIN_NOTE,
    MOST_ROUNDS,
    PATIENCE,
    Categories,
    Converted,
    ForestCandidates,
    Rows,
    canonical,
    left_out_notes,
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


def candidates(kind: str, params: Mapping[str, Any], seed: int, n_rows: int) -> ForestCandidates:
    known = [*xgboost.XGBClassifier().get_params(), *_PASSED_ON]
    given = canonical(params, {name: name for name in known} | _ALIASES, kind)
    patience = given.pop("early_stopping_rounds", None if "n_estimators" in given else PATIENCE)
    base: dict[str, Any] = _DEFAULTS | {"random_state": seed, "n_estimators": MOST_ROUNDS}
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


def load(data: bytes) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(data))


def convert(model: Any) -> Converted:
    """A model that stopped early is read up to its best round, as XGBoost's estimator reads it."""
    if not isinstance(model, xgboost.Booster | xgboost.XGBModel):
        raise unsupported(model)
    booster = model if isinstance(model, xgboost.Booster) else model.get_booster()
    missing = getattr(model, "missing", None)
    missing = math.nan if missing is None else float(missing)
    stored = _stored_categories(booster)
    config = booster.save_config()
    n_rounds = booster.num_boosted_rounds()
    if (best := booster.attr("best_iteration")) is not None and int(best) < n_rounds:
        booster = booster[: int(best) + 1]
    forest = xgboost_trees.convert(json.loads(booster.save_raw("json")))
    if not math.isnan(missing):
        forest = with_missing(forest, missing)
    n_grown = forest.n_trees * n_rounds // booster.num_boosted_rounds()
    gives_margin = f'"{xgboost_trees.RAW_MARGIN}"' in config
    constraints = re.search(r'"monotone_constraints": ?"([^"]*)"', config)

    def predict(matrix: np.ndarray, **options: Any) -> np.ndarray:
        data = xgboost.DMatrix(
            matrix, missing=missing, feature_types=booster.feature_types, enable_categorical=True
        )
        return np.asarray(booster.predict(data, validate_features=False, **options))

    return Converted(
        kind="xgboost",
        forest=forest,
        score=(lambda matrix: sigmoid(predict(matrix).astype(float))) if gives_margin else predict,
        leaves=lambda matrix: predict(matrix, pred_leaf=True),
        n_features=booster.num_features(),
        names=booster.feature_names,
        categories=partial(_categories, stored, booster.feature_types or (), forest),
        # XGBoost sums in float32, so its own error grows with the number of trees.
        tolerance=1e-6 * max(1.0, math.sqrt(forest.n_trees / 200)),
        # XGBoost's files do not hold them.
        monotone=monotone.parse(constraints and constraints[1]) or None,
        notes=[MARGIN_NOTE] * gives_margin
        + left_out_notes(n_grown - forest.n_trees, forest.n_trees),
    )


def _categories(
    stored: Mapping[int, list[object]],
    feature_types: Sequence[str],
    forest: Forest,
    table: Mapping[str, pa.Array],
) -> Categories:
    """Where the model lacks a feature's categories, a pandas category gives them, as to XGBoost."""
    found, notes = dict(stored), []
    for place, (kind, (name, column)) in enumerate(zip(feature_types, table.items(), strict=False)):
        if kind != "c" or place in stored:
            continue
        lacks = f"This XGBoost model does not store the categories of {shown(name)}"
        way_out = (
            "give the column as a pandas category that lists the training categories in their "
            "order, or save the model with XGBoost 3.1 or later after training it there"
        )
        if pa.types.is_dictionary(column.type):
            found[place] = column.dictionary.to_pylist()
            borders = forest.borders[np.repeat(forest.feature, forest.border_count) == place]
            if borders[np.isfinite(borders)].max(initial=0) > len(found[place]):
                raise InputError(
                    f"{lacks}, and it knows more than these.\nTo mend that, {way_out}."
                )
            notes.append(f"{lacks}. They are taken to be {listed(found[place])}, in this order.")
        elif family(column.type) == "text" and not holds_numbers(column):
            raise InputError(f"{lacks}, only their codes.\nTo mend that, {way_out}.")
        else:
            notes.append(
                f"{lacks}, so its numbers are taken for XGBoost's codes. If it was trained on a "
                f"pandas category, the scores are wrong: {way_out}."
            )
    return Categories(found, notes)


def _stored_categories(booster: xgboost.Booster) -> dict[int, list[object]]:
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
