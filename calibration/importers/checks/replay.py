"""Run rows through a few of a forest's trees, to compare them with the rows of its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.importers.base import LeafSizes
from calibration.logits import by_class, sigmoid, softmax
from calibration.parts.lookups import Lookup, all_inputs

_MOST_TREES, _MOST_LEAVES, _MOST_CELLS = 32, 50_000, 3_000_000  # a cell is a row in a tree


@dataclass(frozen=True)
class Adopted:
    """A forest that was brought in, with the features that it reads."""

    features: Sequence[Feature]
    forest: Forest
    lookup: Lookup | None
    sizes: LeafSizes

    @property
    def trees_a_round(self) -> int:
        return 1 if self.forest.tree_class is None else self.forest.n_outputs

    def count_trees_for(self, n_rows: int) -> int:
        """Give the number of trees, in whole rounds, that is quick to replay on so many rows."""
        forest = self.forest
        few_leaves = _MOST_LEAVES * forest.n_trees // forest.n_leaves
        count = min(_MOST_TREES, few_leaves, _MOST_CELLS // n_rows)
        rounds = max(count // self.trees_a_round, 3)
        return min(rounds * self.trees_a_round, forest.n_trees)

    def inputs_of(self, forest: Forest, matrix: np.ndarray) -> list[np.ndarray]:
        """Give the columns that some of its trees read, from rows x features."""
        inputs = [*matrix.T, *all_inputs(self.lookup, self.features, matrix)]
        return [inputs[place] for place in forest.used_features()]


class Replay:
    """Some consecutive trees. Their *nodes* are numbered with the splits first, then the leaves."""

    def __init__(self, adopted: Adopted, start: int, stop: int) -> None:
        self.adopted, self._start = adopted, start
        self.forest = adopted.forest.trees(start, stop)
        self.n_splits = len(self.forest.feature)
        leaves = slice(*adopted.forest.leaf_start()[[start, stop]])
        self._sizes = adopted.sizes.rows[leaves]
        self.by_class = None if adopted.sizes.by_class is None else adopted.sizes.by_class[leaves]
        self.tree_of_leaf = np.arange(stop - start).repeat(np.diff(self.forest.leaf_start()))
        self.left, self.right = self._nodes(self.forest.left), self._nodes(self.forest.right)
        self._runner = Runner(self.forest)

    def _nodes(self, pointers: np.ndarray) -> np.ndarray:
        return np.where(pointers >= 0, pointers, self.n_splits + ~pointers)

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The splits at each depth, from the roots down."""
        levels, nodes = [], self._nodes(self.forest.roots)
        while len(splits := nodes[nodes < self.n_splits]):
            levels.append(splits)
            nodes = np.concatenate([self.left[splits], self.right[splits]])
        return levels

    def leaves(self, matrix: np.ndarray) -> np.ndarray:
        """Give rows x trees of leaves."""
        return self._runner.leaves(self.adopted.inputs_of(self.forest, matrix), len(matrix))

    def sum_by_leaf(self, leaves: np.ndarray, terms: np.ndarray | None = None) -> np.ndarray:
        """Add up rows x trees of terms, or else count the rows."""
        flat = None if terms is None else terms.ravel()
        return np.bincount(leaves.ravel(), flat, self.forest.n_leaves).astype(np.float64)

    def sum_by_node(self, by_leaf: np.ndarray) -> np.ndarray:
        by_node = np.concatenate([np.zeros((self.n_splits, *by_leaf.shape[1:])), by_leaf])
        for splits in reversed(self.levels):
            by_node[splits] = by_node[self.left[splits]] + by_node[self.right[splits]]
        return by_node

    def scores(self, leaves: np.ndarray) -> np.ndarray:
        """Give outputs x rows of the trees' sums, which order the rows much as the forest does."""
        return self._by_round(leaves).sum(axis=2)

    def _by_round(self, leaves: np.ndarray) -> np.ndarray:
        """Give outputs x rows x rounds of the leaves' values."""
        by_leaf, owners = self.forest.leaf_value, self.forest.tree_class
        if owners is not None:
            return np.stack([by_leaf[leaves[:, owners == owner]] for owner in np.unique(owners)])
        return np.moveaxis(by_leaf.reshape(len(by_leaf), -1)[leaves], 2, 0)

    def probabilities_before(self, matrix: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Give rows x trees of the probability that each tree of a booster set out to correct.

        It is that of the tree's own class, or of the first where a tree serves them all.
        """
        steps = self._by_round(leaves)
        margins = np.cumsum(steps, axis=2) - steps
        earlier = self.adopted.forest.trees(0, self._start)
        start = by_class(earlier.offset)
        if self._start:
            inputs = self.adopted.inputs_of(earlier, matrix)
            start = start + Runner(earlier).sums(inputs, len(matrix))[0]
        margins += np.atleast_2d(start)[:, :, None]
        found = softmax(margins) if self.forest.link == "softmax" else sigmoid(margins)
        owners = self.forest.tree_class
        if owners is None:
            return np.asarray(found[0])
        by_tree = np.empty(leaves.shape)
        for owner in np.unique(owners):
            by_tree[:, owners == owner] = found[owner]
        return by_tree

    def training_rows(self, matrix: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Give each leaf's count of training rows.

        A sum of hessians becomes one through the mean hessian of the given rows in that leaf.
        """
        if not self.adopted.sizes.are_hessians:
            return self._sizes.astype(np.float64)
        probability = self.probabilities_before(matrix, leaves)
        hessians = np.maximum(probability * (1 - probability), 1e-9)
        if self.forest.link == "softmax":
            hessians *= 2  # as XGBoost has them
        rows = self.sum_by_leaf(leaves)
        in_leaf = self.sum_by_leaf(leaves, hessians) / np.maximum(rows, 1)
        in_tree = hessians.mean(axis=0)[self.tree_of_leaf]
        return np.asarray(self._sizes / np.where(rows > 0, in_leaf, in_tree))
