"""Convert scikit-learn's fitted forests. pipeline.py imports them with their preprocessing."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier

from calibration.forest.arrays import Forest, Link, Tree
from calibration.forest.borders import code_edges, float32_at_most, just_below, tree_of_nodes
from calibration.forest.monotone import parse_directions
from calibration.importers.base import Converted, LeafSizes, Table, as_scores, unsupported

# The kinds of forest that leafcal can also grow, and those that it can only import.
CLASSES = {
    "extra_trees": ExtraTreesClassifier,
    "random_forest": RandomForestClassifier,
    "adaboost": AdaBoostClassifier,
}
ONLY_ADOPTED = (GradientBoostingClassifier, HistGradientBoostingClassifier)
_DISTINCT_SHARE = 0.632  # of the rows that a bootstrap draws. A node counts each row once.


def kind_of(estimator: BaseEstimator) -> str:
    """Give an estimator's key in `CLASSES`, or refuse it."""
    is_adaboost = isinstance(estimator, AdaBoostClassifier)
    if is_adaboost and not isinstance(estimator.estimator, DecisionTreeClassifier | None):
        raise unsupported(estimator.estimator)
    for kind, forest_class in CLASSES.items():
        if isinstance(estimator, forest_class) and getattr(estimator, "n_outputs_", 1) == 1:
            return kind
    raise unsupported(estimator)


def convert(model: BaseEstimator) -> Converted:
    """Convert a fitted forest of any of the five kinds."""
    leaves: Callable[[np.ndarray], np.ndarray] | None = None
    monotone: Sequence[int] | None = ()
    if isinstance(model, HistGradientBoostingClassifier):
        kind = "hist_gradient_boosting"
        forest, sizes = _histogram_boosting(model)
        if model.monotonic_cst is not None:
            monotone = None
    elif isinstance(model, GradientBoostingClassifier):
        kind = "gradient_boosting"
        forest, sizes = _gradient_boosting(model)
        leaves = model.apply
    else:
        kind = kind_of(model)
        forest = _adaboost(model) if kind == "adaboost" else _bagged(model)
        sizes = _sizes_by_class(model, forest)
        leaves = partial(_leaves_of_members, model)
        monotone = parse_directions(model.estimators_[0].monotonic_cst)
    names = list(getattr(model, "feature_names_in_", ())) or None

    def score(rows: Table) -> np.ndarray:
        if names:
            rows = pd.DataFrame(rows, columns=names)
        return as_scores(model.predict_proba(rows))

    # Whether it takes NaN depends on its kind, its settings and the version of scikit-learn.
    takes_missing = True
    try:
        score(np.full((1, model.n_features_in_), np.nan))
    except ValueError:
        takes_missing = False
    return Converted(
        kind=kind,
        forest=forest,
        score=score,
        leaves=leaves,
        n_features=model.n_features_in_,
        names=names,
        takes_missing=takes_missing,
        monotone=monotone,
        leaf_sizes=sizes,
    )


def _leaves_of_members(model: BaseEstimator, matrix: np.ndarray) -> np.ndarray:
    """Ask each of a forest's trees for the rows' leaves: rows x trees."""
    return np.column_stack([member.apply(matrix) for member in model.estimators_])


def _bagged(model: BaseEstimator) -> Forest:
    """Convert a random forest or ExtraTrees, whose score is the mean of its leaves' shares."""
    trees = []
    for member in model.estimators_:
        weights = member.tree_.value[:, 0, :]
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        trees.append(_tree(member, shares / len(model.estimators_), takes_missing=True))
    return Forest.of(trees, "identity", np.zeros(model.n_classes_))


def _adaboost(model: AdaBoostClassifier) -> Forest:
    """Convert AdaBoost, where a leaf votes for its majority class and against the others."""
    shares = model.estimator_weights_ / model.estimator_weights_.sum()
    n_others = model.n_classes_ - 1
    trees = []
    # The weights go on past the last tree where boosting ended early.
    for member, share in zip(model.estimators_, shares, strict=False):
        winner = member.tree_.value[:, 0, :].argmax(axis=1, keepdims=True)
        votes = np.where(winner == np.arange(model.n_classes_), 1.0, -1 / n_others) / n_others
        trees.append(_tree(member, share * votes, takes_missing=False))
    return Forest.of(trees, "softmax", np.zeros(model.n_classes_))


def _sizes_by_class(model: BaseEstimator, forest: Forest) -> LeafSizes:
    """Read the training rows, and their classes, in the leaves of a bagged forest or AdaBoost."""
    trees = [member.tree_ for member in model.estimators_]
    rows = forest.by_leaf([tree.n_node_samples for tree in trees])
    weights = [tree.value[:, 0, :] * tree.weighted_n_node_samples[:, None] for tree in trees]
    by_class = forest.by_leaf(weights)
    if isinstance(model, AdaBoostClassifier):  # whose later trees weigh the rows anew
        by_class[forest.leaf_start()[1] :] = 0
    drawn = None
    if getattr(model, "bootstrap", False):
        drawn = rows.sum() / len(trees) / _DISTINCT_SHARE
    return LeafSizes(rows, by_class=by_class, drawn=drawn)


def _gradient_boosting(model: GradientBoostingClassifier) -> tuple[Forest, LeafSizes]:
    """Convert gradient boosting that starts from a constant, and read its leaves' sizes."""
    if model.init not in (None, "zero"):
        raise unsupported(model.init)
    scale = 2.0 if model.loss == "exponential" else 1.0
    members = model.estimators_.ravel()
    trees = []
    for member in members:
        values = scale * model.learning_rate * member.tree_.value[:, 0, 0]
        trees.append(_tree(member, values, takes_missing=False))
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    return _boosted(trees, scale * start, [member.tree_.n_node_samples for member in members])


def _histogram_boosting(model: HistGradientBoostingClassifier) -> tuple[Forest, LeafSizes]:
    """Convert histogram boosting without its own encoder, so that it reads a category's codes."""
    trees, counts = [], []
    for member in chain.from_iterable(model._predictors):
        nodes = member.nodes
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
        right = nodes["right"].astype(int)
        missing_right = nodes["missing_go_to_left"] == 0
        sets = {}
        for node in np.flatnonzero(nodes["is_categorical"] & (left >= 0)).tolist():
            words = member.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
            goes_left = np.unpackbits(words.view(np.uint8), bitorder="little") == 1
            known = model._bin_mapper.bin_thresholds_[nodes["feature_idx"][node]].astype(int)
            # An unknown code goes with the missing values, so the set holds those that do not.
            sets[node] = just_below(code_edges(known[goes_left[known] == missing_right[node]]))
            if missing_right[node]:
                left[node], right[node] = right[node], left[node]
                missing_right[node] = False
        tree = tree_of_nodes(
            left=left,
            right=right,
            feature=nodes["feature_idx"],
            threshold=nodes["num_threshold"],
            missing_right=missing_right,
            value=nodes["value"],
            sets=sets,
        )
        trees.append(tree)
        counts.append(nodes["count"])
    return _boosted(trees, model._baseline_prediction, counts)


def _boosted(
    trees: list[Tree], start: np.ndarray, counts: list[np.ndarray]
) -> tuple[Forest, LeafSizes]:
    """Join rounds that have a tree for each margin of `start`. `counts` has each node's rows."""
    link: Link = "softmax" if start.size > 1 else "sigmoid"
    forest = Forest.of(trees, link, start, np.arange(len(trees)) % start.size)
    return forest, LeafSizes(forest.by_leaf(counts))


def _tree(member: BaseDecisionTree, values: np.ndarray, takes_missing: bool) -> Tree:
    """Convert one tree, given each node's value. A split asks `float32(x) <= threshold`.

    Where the forest takes no missing value, leafcal reads one as lower than any other.
    """
    tree = member.tree_
    return tree_of_nodes(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=float32_at_most(tree.threshold),
        missing_right=takes_missing & (tree.missing_go_to_left == 0),
        value=values,
        sets={},
    )
