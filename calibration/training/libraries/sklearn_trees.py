"""scikit-learn's fitted forests as neutral forests."""

from typing import Any

import numpy as np

from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import float32_at_most, tree_of_nodes


def convert_bagged(estimator: Any) -> Forest:
    """A random forest or ExtraTrees: the mean of the leaves' shares of the second class."""
    trees = []
    for member in estimator.estimators_:
        classes = member.tree_.value[:, 0, :]
        share = classes[:, 1] / np.maximum(classes.sum(axis=1), np.finfo(float).tiny)
        missing_right = member.tree_.missing_go_to_left == 0
        trees.append(_tree(member.tree_, share / len(estimator.estimators_), missing_right))
    return Forest.of(trees, "identity")


def convert_adaboost(estimator: Any) -> Forest:
    """AdaBoost: a leaf votes for its majority class with twice its tree's share of the weight.

    AdaBoost accepts no missing value, so leafcal reads one as lower than any other.
    """
    shares = estimator.estimator_weights_ / estimator.estimator_weights_.sum()
    trees = []
    # The weights go on past the last tree where boosting ended early.
    for member, share in zip(estimator.estimators_, shares, strict=False):
        vote = 2.0 * member.tree_.value[:, 0, :].argmax(axis=1) - 1.0
        trees.append(_tree(member.tree_, 2 * share * vote, np.zeros(len(vote), dtype=bool)))
    return Forest.of(trees, "sigmoid")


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
