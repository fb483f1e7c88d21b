"""Convert XGBoost's models, by way of their JSON form."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import xgboost

from calibration.errors import InputError, option, shown
from calibration.features.arrow_columns import family
from calibration.features.infer import holds_numbers
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, float32_below, tree_of_nodes
from calibration.forest.monotone import parse_directions
from calibration.importers.base import (
    Categories,
    Columns,
    Converted,
    Json,
    LeafSizes,
    Table,
    as_scores,
    booster_notes,
    refusal,
    scores_of_margins,
    unsupported,
)
from calibration.importers.folding import with_missing

RAW_MARGIN = "binary:logitraw"
_OBJECTIVES = ("binary:logistic", "reg:logistic", RAW_MARGIN, "multi:softprob", "multi:softmax")


def load(data: bytes) -> xgboost.Booster:
    """Load the content of a file that `save_model` wrote."""
    return xgboost.Booster(model_file=bytearray(data))


def convert(model: object) -> Converted:
    """Convert a booster or an estimator. One that stopped early ends at its best round."""
    missing = math.nan
    if isinstance(model, xgboost.XGBModel):
        if model.missing is not None:
            missing = float(model.missing)
        model = model.get_booster()
    if not isinstance(model, xgboost.Booster):
        raise unsupported(model)
    booster = _up_to_best_round(model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    forest, hessians = _forest(learner, objective)
    if not math.isnan(missing):
        forest = with_missing(forest, missing)
    n_grown = forest.n_trees * model.num_boosted_rounds() // booster.num_boosted_rounds()
    constraints = re.findall(r'"monotone_constraints": ?"([^"]*)"', model.save_config())

    def predict(rows: Table, **options: bool) -> np.ndarray:
        data = xgboost.DMatrix(
            rows, missing=missing, feature_types=booster.feature_types, enable_categorical=True
        )
        return booster.predict(data, validate_features=False, **options)

    def score(rows: Table) -> np.ndarray:
        if objective in (RAW_MARGIN, "multi:softmax"):  # which predict no probability
            return scores_of_margins(predict(rows, output_margin=True))
        return as_scores(predict(rows))

    return Converted(
        kind="xgboost",
        forest=forest,
        score=score,
        leaves=partial(predict, pred_leaf=True),
        n_features=booster.num_features(),
        names=booster.feature_names,
        categories=partial(
            _categories, _stored_categories(model), model.feature_types or (), forest
        ),
        # XGBoost sums in float32, so its own error grows with the number of trees.
        tolerance=1e-6 * max(1.0, math.sqrt(forest.n_trees / 200)),
        leaf_sizes=LeafSizes(hessians, are_hessians=True),
        monotone=parse_directions(constraints[:1]) or None,  # XGBoost's files do not hold them
        notes=booster_notes(n_grown, forest.n_trees, gives_margin=objective == RAW_MARGIN),
    )


def _up_to_best_round(booster: xgboost.Booster) -> xgboost.Booster:
    """Leave out the rounds after an early stop's best one, as XGBoost's estimator does."""
    best = booster.attr("best_iteration")
    if best is not None and int(best) < booster.num_boosted_rounds():
        return booster[: int(best) + 1]
    return booster


def _stored_categories(booster: xgboost.Booster) -> dict[int, list[object]]:
    """Read the values behind each input's codes, which XGBoost keeps from version 3.1."""
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    if stored.empty():
        return {}
    categories = {}
    for index, (name, values) in enumerate(stored.to_arrow() or []):
        if values is None:
            continue
        if values.type == "string" and not values.buffers()[2].to_pybytes().isascii():
            raise refusal(
                f"XGBoost stores the categories of {name!r} cut short, as they are not ASCII.",
                "Train it on numeric codes",
            )
        categories[index] = values.to_pylist()
    return categories


def _categories(
    stored: Mapping[int, list[object]], feature_types: Sequence[str], forest: Forest, table: Columns
) -> Categories:
    """Complete the stored categories from the table's pandas categories, as XGBoost would.

    A column of numbers is taken for the codes themselves, and one of words is refused.
    """
    categories, assumed = dict(stored), []
    for index, (kind, name) in enumerate(zip(feature_types, table, strict=False)):
        if kind != "c" or index in stored:
            continue
        column = table[name]
        if pa.types.is_dictionary(column.type):
            categories[index] = column.dictionary.to_pylist()
            assumed.append(index)
            borders = forest.borders_of(index)
            if borders[np.isfinite(borders)].max(initial=0) > len(categories[index]):
                raise _lacks_categories(name, "and it knows more than these")
        elif family(column.type) == "text" and not holds_numbers(column):
            raise _lacks_categories(name, "only their codes")
    return Categories(categories, assumed)


def _lacks_categories(name: str, detail: str) -> InputError:
    """Make the error for a category whose values neither the model nor the column can tell."""
    return InputError(
        f"This XGBoost model does not store the categories of {shown(name)}, {detail}.\n"
        "To mend that, give the column as a pandas category that lists the training categories in "
        "their order, or save the model with XGBoost 3.1 or later after training it there."
    )


def _forest(learner: Json, objective: str) -> tuple[Forest, np.ndarray]:
    """Convert the `learner` of a JSON model, and give each leaf's sum of hessians too."""
    params = learner["learner_model_param"]
    if objective not in _OBJECTIVES or int(params["num_target"]) != 1:
        raise InputError(
            f"This XGBoost model has the objective {shown(objective)} and "
            f"{params['num_target']} target(s).\n"
            "leafcal converts binary:logistic and multi:softprob, with one target. "
            f"With a loss of your own, set the objective to {RAW_MARGIN}."
        )
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise refusal("This XGBoost model uses the gblinear booster, which has no trees.")
    model = booster.get("gbtree", booster)["model"]  # DART holds its trees one level down
    members = model["trees"]
    if any(int(member["tree_param"]["size_leaf_vector"]) > 1 for member in members):
        raise InputError(
            "This XGBoost model has multi_strategy=multi_output_tree, which leafcal cannot check.\n"
            f"Train it without, or calibrate its scores with {option('score-columns')}."
        )
    weights = booster.get("weight_drop") or [1.0] * len(members)
    trees = list(map(_tree, members, weights))

    base = np.array(params["base_score"].strip("[]").split(","), np.float32)
    if objective.startswith("multi:"):
        offsets = np.resize(base, int(params["num_class"]))
        forest = Forest.of(trees, "softmax", offsets, model["tree_info"])
    elif objective == RAW_MARGIN:
        forest = Forest.of(trees, "sigmoid", base)
    else:
        # XGBoost takes this logit in float32. Near 1, it differs from ours in the fifth digit.
        one = np.float32(1)
        forest = Forest.of(trees, "sigmoid", -math.log(one / base[0] - one))
    return forest, forest.by_leaf([np.array(member["sum_hessian"], float) for member in members])


def _tree(tree: Json, weight: float) -> Tree:
    """Convert one tree, whose leaves count with a weight. A split asks `float32(x) < threshold`."""
    # One field holds a split's threshold and a leaf's value.
    numbers = np.array(tree["split_conditions"], dtype=np.float32).astype(np.float64)
    codes = np.array(tree["categories"], dtype=np.int64)
    sets = {}
    for node, start, size in zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    ):
        sets[node] = float32_below(code_edges(codes[start : start + size]))
    return tree_of_nodes(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        feature=np.array(tree["split_indices"]),
        threshold=float32_below(numbers),
        missing_right=np.array(tree["default_left"]) == 0,
        value=numbers * weight,
        sets=sets,
    )
