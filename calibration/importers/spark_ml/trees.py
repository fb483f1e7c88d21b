"""Convert the fitted forests of Spark ML and of xgboost.spark."""

from collections.abc import Callable

import numpy as np

from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, tree_of_nodes
from calibration.importers import libraries
from calibration.importers.base import Json, LeafSizes, Trees, refusal
from calibration.importers.spark_ml.stages import Stage


def convert_classifier(
    model: Stage, n_labels: int, read_trees: Callable[[Stage], list[list[Json]]]
) -> Trees:
    """Convert a pipeline's classifier. `read_trees` gives each tree's nodes as Spark saves them.

    `n_labels` counts the label's real classes, or is 0 if no indexer tells. An indexer may have
    given the model one more class, which has no rows.
    """
    kind = type(model).__name__
    if kind == "SparkXGBClassifierModel":
        if model.isDefined("base_margin_col") and model.getOrDefault("base_margin_col"):
            raise refusal("This XGBoost model adds a base_margin_col to its trees.")
        # Its `missing` says all: a sparse vector's zeros are missing only where that is 0.
        return libraries.convert(model._xgb_sklearn_model)

    members = read_trees(model)
    # A node's statistics are the weight of each class, or in boosting start with the whole weight.
    statistics = [np.array([node["impurityStats"] for node in nodes]) for nodes in members]
    trees = []
    if kind == "GBTClassificationModel":
        for nodes, weight in zip(members, model.treeWeights, strict=True):
            predictions = np.array([node["prediction"] for node in nodes])
            trees.append(_tree(nodes, 2 * weight * predictions))
        forest = Forest.of(trees, "sigmoid")
        sizes = LeafSizes(forest.by_leaf(statistics)[:, 0])
        return Trees(
            kind="spark_gbt", forest=forest, n_features=model.numFeatures, leaf_sizes=sizes
        )

    n_classes = n_labels or model.numClasses
    statistics = [weights[:, :n_classes] for weights in statistics]
    for nodes, weights in zip(members, statistics, strict=True):
        total = weights.sum(axis=1, keepdims=True)
        trees.append(_tree(nodes, weights / np.where(total > 0, total, 1) / len(members)))
    forest = Forest.of(trees, "identity", np.zeros(n_classes))
    by_class = forest.by_leaf(statistics)
    drawn = by_class.sum() / len(members) if model.getBootstrap() else None
    sizes = LeafSizes(by_class.sum(axis=1), by_class=by_class, drawn=drawn)
    return Trees(
        kind="spark_random_forest", forest=forest, n_features=model.numFeatures, leaf_sizes=sizes
    )


def _tree(nodes: list[Json], values: np.ndarray) -> Tree:
    """Convert one tree, given its nodes in the order of their ids, and each one's value."""
    left = np.array([node["leftChild"] for node in nodes])
    right = np.array([node["rightChild"] for node in nodes])
    threshold = np.zeros(len(nodes))
    missing_right = np.ones(len(nodes), dtype=bool)  # as NaN is not at or below a threshold
    sets = {}
    for index in np.flatnonzero(left >= 0).tolist():
        split = nodes[index]["split"]
        numbers = np.array(split["leftCategoriesOrThreshold"], float)
        n_categories = split["numCategories"]
        if n_categories < 0:
            threshold[index] = numbers[0]
            continue
        # Spark looks for a value in the smaller of the two sets, and sends any other the other way.
        if len(numbers) <= n_categories // 2:
            left[index], right[index] = right[index], left[index]
        else:
            numbers = np.setdiff1d(np.arange(n_categories), numbers)
        sets[index] = code_edges(numbers) - 0.5
        missing_right[index] = False
    return tree_of_nodes(
        left=left,
        right=right,
        feature=np.array([node["split"]["featureIndex"] for node in nodes]),
        threshold=threshold,
        missing_right=missing_right,
        value=values,
        sets=sets,
    )
