"""A forest as ONNX's TreeEnsemble, in double precision.

That operator compares with one threshold. So a split with several borders is answered beforehand,
in a column of its own that holds 0 or 1.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibration.exporting.tracing import ML, Graph, Traced
from calibration.forest.arrays import Forest


def leaf_sums(
    graph: Graph, forest: Forest, columns: Sequence[Traced], of_leaves: Sequence[np.ndarray]
) -> list[Traced]:
    """For each array of the leaves' numbers, its sum over a row's leaves, as a `Runner` has it.

    `columns` are the forest's used inputs, and at least one.
    """
    matrix, column, threshold = _questions(graph, forest, columns)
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

    def added_up(values: np.ndarray, targets: np.ndarray, count: int) -> Traced:
        of_leaves = {"leaf_weights": values[leaves], "leaf_targetids": targets[leaves].tolist()}
        return graph.node("TreeEnsemble", matrix, domain=ML, n_targets=count, **of_leaves, **trees)

    if forest.leaf_value.ndim == 1:
        sums = [added_up(values, forest.leaf_class(), forest.n_outputs) for values in of_leaves]
    else:  # a leaf has one target there, so each tree gives its leaf's number, to be looked up
        tree = replace(forest, tree_class=np.arange(forest.n_trees)).leaf_class()
        reached = added_up(np.arange(float(forest.n_leaves)), tree, forest.n_trees).astype(np.int64)
        sums = [
            graph.node("ReduceSum", reached.picking_from(one), [1], keepdims=0) for one in of_leaves
        ]
    return [graph.node("Transpose", total) for total in sums]


def _questions(
    graph: Graph, forest: Forest, columns: Sequence[Traced]
) -> tuple[Traced, np.ndarray, np.ndarray]:
    """A matrix of rows x columns, and each split's column and threshold in it."""
    start, used = forest.border_start(), forest.used_features()
    column, threshold = np.searchsorted(used, forest.feature), forest.borders[start[:-1]]
    blocks, width = [values.as_column() for values in columns], len(columns)
    for place, values in zip(used, columns, strict=False):
        sets: dict[tuple[float, ...], int] = {}
        for split in np.flatnonzero((forest.feature == place) & (forest.border_count > 1)):
            borders = tuple(forest.borders[start[split] : start[split + 1]])
            column[split], threshold[split] = width + sets.setdefault(borders, len(sets)), 0.5
        if sets:
            every = np.unique(np.concatenate(list(sets)))
            by_rank = [np.append(0, np.searchsorted(own, every, side="right") % 2) for own in sets]
            answers = values.rank_among(every).picking_from(np.array(by_rank, np.uint8).T.copy())
            is_missing = graph.node("IsNaN", values.as_column())
            blocks.append(
                graph.node("Where", is_missing, np.float64(np.nan), answers.astype(np.float64))
            )
            width += len(sets)
    return graph.node("Concat", *blocks, axis=1), column, threshold
