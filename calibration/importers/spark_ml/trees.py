"""The fitted forests of Spark ML and of xgboost.spark as neutral forests."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calibration.classic import jvm
from calibration.errors import InputError, option
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, tree_of_nodes
from calibration.importers import library_named
from calibration.importers.base import LeafSizes


class LastStage(NamedTuple):
    """`convert` takes the number of real classes: an indexer may have added one with no rows."""

    columns: list[str]
    n_features: int
    n_classes: int
    convert: Callable[[int], tuple[str, Forest, LeafSizes | None]]
    tolerance: float = 1e-9


def of(model: Any) -> LastStage:
    if type(model).__name__ != "SparkXGBClassifierModel":
        return LastStage(
            [model.getFeaturesCol()], model.numFeatures, model.numClasses, partial(_convert, model)
        )
    if model.isDefined("base_margin_col") and model.getOrDefault("base_margin_col"):
        raise InputError(
            "This XGBoost model adds a base_margin_col to its trees.\n"
            f"Calibrate a column of its scores, with {option('score-column')}."
        )
    # Its `missing` says all: a sparse vector's zeros are missing only where that is 0.
    found = library_named("xgboost").convert(model._xgb_sklearn_model)
    return LastStage(
        model.getOrDefault("features_cols") or [model.getFeaturesCol()],
        found.n_features,
        max(found.forest.n_outputs, 2),
        lambda _: (found.kind, found.forest, found.leaf_sizes),
        found.tolerance,
    )


def _convert(model: Any, n_classes: int) -> tuple[str, Forest, LeafSizes]:
    """A node's statistics are the weight of each class, or in boosting start with the whole."""
    members = _nodes(model)
    statistics = [np.array([node["impurityStats"] for node in nodes]) for nodes in members]
    if type(model).__name__ == "GBTClassificationModel":
        trees = [
            _tree(nodes, [2 * weight * node["prediction"] for node in nodes])
            for nodes, weight in zip(members, model.treeWeights, strict=True)
        ]
        forest = Forest.of(trees, "sigmoid")
        return "spark_gbt", forest, LeafSizes(forest.by_leaf(statistics)[:, 0])
    trees = []
    for nodes, of_nodes in zip(members, statistics, strict=True):
        rows = of_nodes[:, :n_classes]
        total = rows.sum(axis=1, keepdims=True)
        trees.append(_tree(nodes, rows / np.where(total > 0, total, 1) / len(members)))
    forest = Forest.of(trees, "identity", np.zeros(n_classes))
    by_class = forest.by_leaf(statistics)[:, :n_classes]
    drawn = by_class.sum() / len(members) if model.getBootstrap() else None
    sizes = LeafSizes(by_class.sum(axis=1), by_class=by_class, drawn=drawn)
    return "spark_random_forest", forest, sizes


def _nodes(model: Any) -> list[list[dict[str, Any]]]:
    """Each tree's nodes as Spark saves them, in one trip from the JVM for each tree."""
    org = jvm.java().org

    def scala_object(package: Any, name: str) -> Any:
        return getattr(getattr(package, f"{name}$"), "MODULE$")

    writer = scala_object(org.json4s.jackson, "Serialization")
    formats = scala_object(org.json4s, "DefaultFormats")
    node_data = scala_object(org.apache.spark.ml.tree, "DecisionTreeModelReadWrite$NodeData")
    texts = (
        writer.write(node_data.build(tree.rootNode(), 0)._1(), formats)
        for tree in jvm.trees_of(model)
    )
    return [sorted(json.loads(text), key=lambda node: node["id"]) for text in texts]


def _tree(nodes: list[dict[str, Any]], values: Any) -> Tree:
    left, right = (np.array([node[side] for node in nodes]) for side in ("leftChild", "rightChild"))
    threshold, sets = np.zeros(len(nodes)), {}
    missing_right = np.ones(len(nodes), dtype=bool)  # as NaN is not at or below a threshold
    for number in np.flatnonzero(left >= 0).tolist():
        split = nodes[number]["split"]
        listed, size = np.array(split["leftCategoriesOrThreshold"], float), split["numCategories"]
        if size < 0:
            threshold[number] = listed[0]
            continue
        # Spark looks for a value in the smaller of the two sets, and sends any other the other way.
        if len(listed) <= size // 2:
            left[number], right[number] = right[number], left[number]
        else:
            listed = np.setdiff1d(np.arange(size), listed)
        sets[number], missing_right[number] = code_edges(listed) - 0.5, False
    return tree_of_nodes(
        left=left,
        right=right,
        feature=np.array([node["split"]["featureIndex"] for node in nodes]),
        threshold=threshold,
        missing_right=missing_right,
        value=np.array(values),
        sets=sets,
    )
