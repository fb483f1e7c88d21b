"""Run rows through a few of a forest's trees, to compare them with the rows of its training."""

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.importers.base import ImportedForest, LeafSizes
from calibration.logits import by_class, sigmoid, softmax
from calibration.parts.lookups import all_inputs

_MOST_TREES = 32
_MOST_LEAVES = 50_000
_MOST_CELLS = 3_000_000  # rows times trees


def trees_per_round(forest: Forest) -> int:
    """Count the trees that one round of boosting grows."""
    return 1 if forest.tree_class is None else forest.n_outputs


def count_replayed_trees(forest: Forest, n_rows: int) -> int:
    """Choose a number of trees, in at least three whole rounds, that is quick on so many rows."""
    within_leaves = _MOST_LEAVES * forest.n_trees // forest.n_leaves
    n_trees = min(_MOST_TREES, within_leaves, _MOST_CELLS // n_rows)
    n_rounds = max(n_trees // trees_per_round(forest), 3)
    return min(n_rounds * trees_per_round(forest), forest.n_trees)


class Replay:
    """The trees from `start` up to `stop`, with what they remember of training.

    Their *nodes* are numbered with the splits first, and then the leaves. In the methods, `matrix`
    is rows x features, and `leaves` is rows x trees.
    """

    def __init__(self, imported: ImportedForest, start: int, stop: int) -> None:
        self._imported = imported
        self._start = start
        self.forest = imported.forest.trees(start, stop)
        self._runner = Runner(self.forest)
        self.tree_of_leaf = np.arange(stop - start).repeat(np.diff(self.forest.leaf_start()))

        sizes = imported.leaf_sizes or LeafSizes(np.zeros(imported.forest.n_leaves))
        leaves = slice(*imported.forest.leaf_start()[[start, stop]])
        self.sizes = sizes._replace(rows=sizes.rows[leaves].astype(np.float64))
        if sizes.by_class is not None:
            self.sizes = self.sizes._replace(by_class=sizes.by_class[leaves])

        self.n_splits = self.forest.n_splits
        self.left, self.right = self._nodes(self.forest.left), self._nodes(self.forest.right)
        self.levels = []  # the splits at each depth, from the roots down
        nodes = self._nodes(self.forest.roots)
        while len(nodes):
            splits = nodes[nodes < self.n_splits]
            self.levels.append(splits)
            nodes = np.concatenate([self.left[splits], self.right[splits]])

    def _nodes(self, pointers: np.ndarray) -> np.ndarray:
        """Turn a forest's pointers into the numbers of nodes."""
        return np.where(pointers >= 0, pointers, self.n_splits + ~pointers)

    def _columns(self, forest: Forest, matrix: np.ndarray) -> list[np.ndarray]:
        """Give the inputs that some of the trees read, looked-up ones included."""
        inputs = [*matrix.T, *all_inputs(self._imported.lookup, self._imported.features, matrix)]
        return [inputs[index] for index in forest.used_features()]

    def leaves(self, matrix: np.ndarray) -> np.ndarray:
        """Find the leaf that each row reaches in each tree."""
        return self._runner.leaves(self._columns(self.forest, matrix), len(matrix))

    def count_by_leaf(self, leaves: np.ndarray) -> np.ndarray:
        """Count the rows in each leaf."""
        return np.bincount(leaves.ravel(), minlength=self.forest.n_leaves)

    def sum_by_node(self, by_leaf: np.ndarray) -> np.ndarray:
        """Add up a number for each leaf over the leaves below each node."""
        by_node = np.append(np.zeros(self.n_splits), by_leaf)
        for splits in reversed(self.levels):
            by_node[splits] = by_node[self.left[splits]] + by_node[self.right[splits]]
        return by_node

    def scores(self, leaves: np.ndarray) -> np.ndarray:
        """Give the trees' `(K, n)` sums, which order the rows much as the whole forest does."""
        return self._values_by_round(leaves).sum(axis=2)

    def _values_by_round(self, leaves: np.ndarray) -> np.ndarray:
        """Give the values of the rows' leaves, as outputs x rows x rounds."""
        values, tree_class = self.forest.leaf_value, self.forest.tree_class
        if tree_class is None:
            return np.moveaxis(values.reshape(len(values), -1)[leaves], 2, 0)
        return np.stack([values[leaves[:, tree_class == code]] for code in np.unique(tree_class)])

    def probabilities_before(self, matrix: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Give, as rows x trees, the probability that each tree of a booster set out to correct.

        It is that of the tree's own class, or of the first where a tree serves them all.
        """
        start = by_class(self.forest.offset)
        if self._start:
            earlier = self._imported.forest.trees(0, self._start)
            start = start + Runner(earlier).sums(self._columns(earlier, matrix), len(matrix))[0]
        steps = self._values_by_round(leaves)
        margins = np.cumsum(steps, axis=2) - steps + start[..., None]
        probability = softmax(margins) if self.forest.link == "softmax" else sigmoid(margins)
        tree_class = self.forest.tree_class
        if tree_class is None:
            return probability[0]
        by_tree = np.empty(leaves.shape)
        for code in np.unique(tree_class):
            by_tree[:, tree_class == code] = probability[code]
        return by_tree

    def training_rows(self, matrix: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Give each leaf's count of training rows.

        Where only their sum of hessians is known, it is divided by the mean hessian of the given
        rows in that leaf, or in its tree if none reaches it.
        """
        if not self.sizes.are_hessians:
            return self.sizes.rows
        probability = self.probabilities_before(matrix, leaves)
        hessians = np.maximum(probability * (1 - probability), 1e-9)
        if self.forest.link == "softmax":
            hessians *= 2  # as XGBoost has them
        counts = self.count_by_leaf(leaves)
        in_leaf = np.bincount(leaves.ravel(), hessians.ravel(), len(counts)) / np.maximum(counts, 1)
        in_tree = hessians.mean(axis=0)[self.tree_of_leaf]
        return self.sizes.rows / np.where(counts > 0, in_leaf, in_tree)
