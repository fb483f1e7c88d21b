"""XGBoost's JSON model as a neutral forest."""

import math
from typing import Any

import numpy as np

from calibration.errors import InputError, option, shown
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, float32_below, tree_of_nodes

RAW_MARGIN = "binary:logitraw"


def convert(document: dict[str, Any]) -> Forest:
    """Convert what `Booster.save_raw("json")` gives, once parsed."""
    learner = document["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if (
        objective not in ("binary:logistic", "reg:logistic", RAW_MARGIN)
        or int(shape["num_target"]) != 1
    ):
        raise InputError(
            f"This XGBoost model has the objective {shown(objective)} and "
            f"{shape['num_target']} target(s).\n"
            "leafcal converts binary:logistic with one target. "
            f"With a loss of your own, set the objective to {RAW_MARGIN}."
        )
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise InputError(
            "This XGBoost model uses the gblinear booster, which has no trees.\n"
            f"Calibrate its scores with {option('score-column')}."
        )
    trees = booster.get("gbtree", booster)["model"]["trees"]
    weights = booster.get("weight_drop") or [1.0] * len(trees)
    base = np.float32(shape["base_score"].strip("[]"))
    return Forest.of(
        [_tree(tree, weight) for tree, weight in zip(trees, weights, strict=True)],
        "sigmoid",
        offset=float(base) if objective == RAW_MARGIN else _logit_in_float32(base),
    )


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
