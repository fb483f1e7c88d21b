"""scikit-learn's fitted forests as neutral forests."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier

from calibration.forest.arrays import Forest, Link, Tree
from calibration.forest.borders import code_edges, float32_at_most, just_below, tree_of_nodes
from calibration.forest.monotone import parse_directions
from calibration.importers import unsupported
from calibration.importers.base import Categories, Converted, LeafSizes, as_scores

CLASSES = {
    "extra_trees": ExtraTreesClassifier,
    "random_forest": RandomForestClassifier,
    "adaboost": AdaBoostClassifier,
}
ONLY_ADOPTED = (GradientBoostingClassifier, HistGradientBoostingClassifier)
_DISTINCT = 0.632  # of the rows that a bootstrap draws. A node counts each once.


def kind_of(estimator: Any) -> str:
    is_boosted = isinstance(estimator, AdaBoostClassifier)
    if is_boosted and not isinstance(estimator.estimator, DecisionTreeClassifier | None):
        raise unsupported(estimator.estimator)
    for kind, forest_class in CLASSES.items():
        if isinstance(estimator, forest_class) and getattr(estimator, "n_outputs_", 1) == 1:
            return kind
    raise unsupported(estimator)


def convert(model: Any) -> Converted:
    leaves: Callable[[np.ndarray], np.ndarray] | None
    monotone: Sequence[int] | None = ()
    if isinstance(model, HistGradientBoostingClassifier):
        kind, forest, leaves = "hist_gradient_boosting", convert_histogram_boosting(model), None
        monotone = () if model.monotonic_cst is None else None
    elif isinstance(model, GradientBoostingClassifier):
        kind, forest, leaves = "gradient_boosting", convert_gradient_boosting(model), model.apply
    else:
        kind, leaves = kind_of(model), partial(_leaves_of_members, model)
        forest = convert_adaboost(model) if kind == "adaboost" else convert_bagged(model)
        monotone = parse_directions(model.estimators_[0].monotonic_cst)
    names = getattr(model, "feature_names_in_", None)
    return Converted(
        kind=kind,
        forest=forest,
        score=lambda matrix: as_scores(model.predict_proba(_named(matrix, names))),
        leaves=leaves,
        n_features=model.n_features_in_,
        names=None if names is None else list(names),
        categories=lambda columns: Categories({}),
        takes_missing=_takes_missing(model, names),
        monotone=monotone,
        leaf_sizes=_leaf_sizes(model, forest),
    )


def _leaf_sizes(model: Any, forest: Forest) -> LeafSizes:
    if isinstance(model, HistGradientBoostingClassifier):
        members = chain.from_iterable(model._predictors)
        return LeafSizes(forest.by_leaf([member.nodes["count"] for member in members]))
    if isinstance(model, GradientBoostingClassifier):
        trees = [member.tree_ for member in model.estimators_.ravel()]
        return LeafSizes(forest.by_leaf([tree.n_node_samples for tree in trees]))
    trees = [member.tree_ for member in model.estimators_]
    by_class = [tree.value[:, 0, :] * tree.weighted_n_node_samples[:, None] for tree in trees]
    if isinstance(model, AdaBoostClassifier):  # whose later trees weigh the rows anew
        by_class[1:] = [0 * later for later in by_class[1:]]
    rows = forest.by_leaf([tree.n_node_samples for tree in trees])
    drawn = rows.sum() / len(trees) / _DISTINCT if getattr(model, "bootstrap", False) else None
    return LeafSizes(rows, by_class=forest.by_leaf(by_class), drawn=drawn)


def _leaves_of_members(model: Any, matrix: np.ndarray) -> np.ndarray:
    return np.column_stack([tree.apply(matrix) for tree in model.estimators_])


def _takes_missing(model: Any, names: np.ndarray | None) -> bool:
    """It depends on the kind of forest, its settings and the version of scikit-learn."""
    try:
        model.predict_proba(_named(np.full((1, model.n_features_in_), np.nan), names))
    except ValueError:
        return False
    return True


def _named(matrix: np.ndarray, names: np.ndarray | None) -> Any:
    return matrix if names is None else pd.DataFrame(matrix, columns=names)


def convert_bagged(estimator: Any) -> Forest:
    """A random forest or ExtraTrees: the mean of the leaves' shares of each class."""
    trees = []
    for member in estimator.estimators_:
        classes = member.tree_.value[:, 0, :]
        share = classes / np.maximum(classes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        missing_right = member.tree_.missing_go_to_left == 0
        trees.append(_tree(member.tree_, share / len(estimator.estimators_), missing_right))
    return Forest.of(trees, "identity", np.zeros(estimator.n_classes_))


def convert_adaboost(estimator: Any) -> Forest:
    """A leaf votes for its majority class and against the others, by its tree's weight.

    AdaBoost accepts no missing value, so leafcal reads one as lower than any other.
    """
    shares = estimator.estimator_weights_ / estimator.estimator_weights_.sum()
    trees, others = [], estimator.n_classes_ - 1
    # The weights go on past the last tree where boosting ended early.
    for member, share in zip(estimator.estimators_, shares, strict=False):
        is_winner = member.tree_.value[:, 0, :].argmax(axis=1)[:, None] == np.arange(others + 1)
        vote = np.where(is_winner, 1.0, -1 / others) / others
        trees.append(_tree(member.tree_, share * vote, np.zeros(len(vote), dtype=bool)))
    return Forest.of(trees, "softmax", np.zeros(others + 1))


def convert_gradient_boosting(estimator: Any) -> Forest:
    """Its trees take no missing value, so leafcal reads one as lower than any other."""
    if estimator.init not in (None, "zero"):
        raise unsupported(estimator.init)
    scale = 2.0 if estimator.loss == "exponential" else 1.0
    trees = []
    for member in estimator.estimators_.ravel():
        value = scale * estimator.learning_rate * member.tree_.value[:, 0, 0]
        trees.append(_tree(member.tree_, value, np.zeros(len(value), dtype=bool)))
    start = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))
    return _boosted(trees, scale * start)


def convert_histogram_boosting(estimator: Any) -> Forest:
    """Without its own encoder, so that it reads a category's codes."""
    trees = []
    for member in chain.from_iterable(estimator._predictors):
        nodes = member.nodes
        left, right = (
            np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right")
        )
        missing_right, sets = nodes["missing_go_to_left"] == 0, {}
        for node in np.flatnonzero(nodes["is_categorical"] & (left >= 0)).tolist():
            words = member.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
            goes_left = np.unpackbits(words.view(np.uint8), bitorder="little") == 1
            known = estimator._bin_mapper.bin_thresholds_[nodes["feature_idx"][node]].astype(int)
            # An unknown code goes with the missing values, so the set holds those that do not.
            sets[node] = just_below(code_edges(known[goes_left[known] == missing_right[node]]))
            if missing_right[node]:
                left[node], right[node], missing_right[node] = right[node], left[node], False
        trees.append(
            tree_of_nodes(
                left=left,
                right=right,
                feature=nodes["feature_idx"],
                threshold=nodes["num_threshold"],
                missing_right=missing_right,
                value=nodes["value"],
                sets=sets,
            )
        )
    return _boosted(trees, estimator._baseline_prediction)


def _boosted(trees: Sequence[Tree], start: np.ndarray) -> Forest:
    """Each round has a tree for each entry of `start`."""
    link: Link = "softmax" if start.size > 1 else "sigmoid"
    return Forest.of(trees, link, start, np.arange(len(trees)) % start.size)


def _tree(tree: Any, value: np.ndarray, missing_right: np.ndarray) -> Tree:
    return tree_of_nodes(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=float32_at_most(tree.threshold),
        missing_right=missing_right,
        value=value,
        sets={},
    )
