"""XGBoost's JSON model as a neutral forest."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from calibration.errors import InputError, option, shown
from calibration.features.columns import family
from calibration.features.infer import holds_numbers
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, float32_below, tree_of_nodes
from calibration.forest.monotone import parse_directions
from calibration.importers import unsupported
from calibration.importers.base import (
    MARGIN_NOTE,
    Categories,
    Converted,
    LeafSizes,
    as_scores,
    left_out_notes,
    of_margins,
)
from calibration.importers.folding import with_missing

RAW_MARGIN = "binary:logitraw"
_OBJECTIVES = ("binary:logistic", "reg:logistic", RAW_MARGIN, "multi:softprob", "multi:softmax")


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
    document = json.loads(booster.save_raw("json"))
    forest = _forest(document)
    hessians = [np.array(tree["sum_hessian"], float) for tree in _model_of(document)["trees"]]
    if not math.isnan(missing):
        forest = with_missing(forest, missing)
    n_grown = forest.n_trees * n_rounds // booster.num_boosted_rounds()
    gives_margin = f'"{RAW_MARGIN}"' in config
    constraints = re.search(r'"monotone_constraints": ?"([^"]*)"', config)

    def predict(matrix: np.ndarray, **options: Any) -> np.ndarray:
        data = xgboost.DMatrix(
            matrix, missing=missing, feature_types=booster.feature_types, enable_categorical=True
        )
        return np.asarray(booster.predict(data, validate_features=False, **options))

    def score(matrix: np.ndarray) -> np.ndarray:
        if gives_margin or '"multi:softmax"' in config:  # whose prediction is the class
            return of_margins(predict(matrix, output_margin=True))
        return as_scores(predict(matrix))

    return Converted(
        kind="xgboost",
        forest=forest,
        score=score,
        leaves=lambda matrix: predict(matrix, pred_leaf=True),
        n_features=booster.num_features(),
        names=booster.feature_names,
        categories=partial(_categories, stored, booster.feature_types or (), forest),
        # XGBoost sums in float32, so its own error grows with the number of trees.
        tolerance=1e-6 * max(1.0, math.sqrt(forest.n_trees / 200)),
        leaf_sizes=LeafSizes(forest.by_leaf(hessians), are_hessians=True),
        # XGBoost's files do not hold them.
        monotone=parse_directions(constraints and constraints[1]) or None,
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
    found, assumed = dict(stored), []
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
            borders = forest.borders_of(place)
            if borders[np.isfinite(borders)].max(initial=0) > len(found[place]):
                raise InputError(
                    f"{lacks}, and it knows more than these.\nTo mend that, {way_out}."
                )
            assumed.append(place)
        elif family(column.type) == "text" and not holds_numbers(column):
            raise InputError(f"{lacks}, only their codes.\nTo mend that, {way_out}.")
    return Categories(found, assumed)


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


def _forest(document: dict[str, Any]) -> Forest:
    """Convert what `Booster.save_raw("json")` gives, once parsed."""
    learner = document["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in _OBJECTIVES or int(shape["num_target"]) != 1:
        raise InputError(
            f"This XGBoost model has the objective {shown(objective)} and "
            f"{shape['num_target']} target(s).\n"
            "leafcal converts binary:logistic and multi:softprob, with one target. "
            f"With a loss of your own, set the objective to {RAW_MARGIN}."
        )
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise InputError(
            "This XGBoost model uses the gblinear booster, which has no trees.\n"
            f"Calibrate its scores with {option('score-column')}."
        )
    model = _model_of(document)
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
        raise InputError(
            "This XGBoost model has multi_strategy=multi_output_tree, which leafcal cannot check.\n"
            f"Train it without, or calibrate its scores with {option('score-columns')}."
        )
    weights = booster.get("weight_drop") or [1.0] * len(model["trees"])
    trees = [_tree(tree, weight) for tree, weight in zip(model["trees"], weights, strict=True)]
    base = np.array(shape["base_score"].strip("[]").split(","), np.float32)
    if objective.startswith("multi:"):
        return Forest.of(
            trees, "softmax", np.resize(base, int(shape["num_class"])), model["tree_info"]
        )
    return Forest.of(
        trees, "sigmoid", base if objective == RAW_MARGIN else _logit_in_float32(base[0])
    )


def _model_of(document: dict[str, Any]) -> dict[str, Any]:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]  # DART holds its trees one level down


def _logit_in_float32(probability: np.float32) -> float:
    """As XGBoost takes it. Near 1, that differs from the true logit in the fifth digit."""
    one = np.float32(1)
    return -math.log(one / probability - one)


def _tree(tree: dict[str, Any], weight: float) -> Tree:
    # One field holds a split's threshold and a leaf's value.
    number = np.array(tree["split_conditions"], dtype=np.float32).astype(np.float64)
    codes = np.array(tree["categories"], dtype=np.int64)
    spans = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return tree_of_nodes(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        feature=np.array(tree["split_indices"]),
        threshold=float32_below(number),
        missing_right=np.array(tree["default_left"]) == 0,
        value=number * weight,
        sets={
            node: float32_below(code_edges(codes[start : start + size]))
            for node, start, size in spans
        },
    )
