"""A forest as ONNX's TreeEnsemble, in double precision.

That operator compares with one threshold. So a split with several borders is answered beforehand,
in a column of its own that holds 0 or 1.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibration.exporting.tracing import ML, Graph
from calibration.forest.arrays import Forest


def leaf_sums(
    graph: Graph, forest: Forest, columns: Sequence[np.ndarray], leaf_numbers: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Add up each array of the leaves' numbers over a row's leaves, into `(K, n)`.

    `columns` are the forest's used inputs, and at least one.
    """
    matrix, column, threshold = _tree_inputs(graph, forest, columns)
    # A tree of one leaf gets a split between that leaf and a copy of it.
    lone = forest.roots[forest.roots < 0]
    roots = np.append(forest.roots[forest.roots >= 0], len(column) + np.arange(len(lone)))
    column, threshold, missing_right = (
        np.pad(array, (0, len(lone))) for array in (column, threshold, forest.missing_right)
    )
    # Before 1.24, ONNX Runtime takes a root for a leaf if its children, a leaf and a split, have
    # one number. So the leaves are numbered on from the splits.
    first_leaf = len(column)
    leaves = np.concatenate([np.zeros(first_leaf, int), np.arange(forest.n_leaves), ~lone])
    copies = ~(forest.n_leaves + np.arange(len(lone)))
    branches = {}
    for side, children in (
        ("true", np.append(forest.left, lone)),
        ("false", np.append(forest.right, copies)),
    ):
        branches[f"nodes_{side}leafs"] = (children < 0).astype(int).tolist()
        numbers = np.where(children < 0, first_leaf + ~children, children)
        branches[f"nodes_{side}nodeids"] = numbers.tolist()
    trees = {
        "tree_roots": roots.tolist(),
        "nodes_featureids": column.tolist(),
        "nodes_splits": threshold,
        "nodes_modes": np.zeros(len(column), np.uint8),  # true where the value <= the split's
        "nodes_missing_value_tracks_true": (1 - missing_right).tolist(),
        **branches,
    }

    def added_up(values: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
        of_leaves = {"leaf_weights": values[leaves], "leaf_targetids": targets[leaves].tolist()}
        return graph.node("TreeEnsemble", matrix, domain=ML, n_targets=count, **of_leaves, **trees)

    if forest.leaf_value.size == forest.n_leaves:
        sums = [added_up(values, forest.leaf_class(), forest.n_outputs) for values in leaf_numbers]
    else:  # ONNX's leaves hold one number each, so each tree gives its leaf's index to look up
        tree = replace(forest, tree_class=np.arange(forest.n_trees)).leaf_class()
        reached = added_up(np.arange(float(forest.n_leaves)), tree, forest.n_trees).astype(np.int64)
        sums = [
            graph.node("ReduceSum", graph.take(values, reached), [1], keepdims=0)
            for values in leaf_numbers
        ]
    return [graph.node("Transpose", total) for total in sums]


def _tree_inputs(
    graph: Graph, forest: Forest, columns: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the matrix that the trees read, and each split's column and threshold in it."""
    start, used = forest.border_start(), forest.used_features()
    column, threshold = np.searchsorted(used, forest.feature), forest.borders[start[:-1]]
    blocks = [graph.node("Unsqueeze", values, [1]) for values in columns]
    width = len(columns)
    for position, feature in enumerate(used):
        sets: dict[tuple[float, ...], int] = {}  # each distinct set of borders gets one column
        for split in np.flatnonzero((forest.feature == feature) & (forest.border_count > 1)):
            borders = tuple(forest.borders[start[split] : start[split + 1]])
            column[split] = width + sets.setdefault(borders, len(sets))
            threshold[split] = 0.5
        if not sets:
            continue
        every = np.unique(np.concatenate(list(sets)))
        by_rank = [np.append(0, np.searchsorted(key, every, side="right") % 2) for key in sets]
        rank = graph.rank(every, columns[position])
        goes_right = graph.take(np.array(by_rank, np.uint8).T.copy(), rank).astype(np.float64)
        blocks.append(np.where(np.isnan(blocks[position]), np.nan, goes_right))
        width += len(sets)
    return graph.node("Concat", *blocks, axis=1), column, threshold
