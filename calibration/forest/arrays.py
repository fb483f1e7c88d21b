"""The neutral form that every library's forest is converted to.

A split holds rising *borders* on one feature, and a value goes right when an odd number of them
lie below it. One border is an ordinary threshold; more describe a set of category codes, or a gap
around zero. Converters fold each library's rounding and comparison into the borders, so nothing
downstream knows which library grew the trees.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from calibration import limits
from calibration.errors import InputError
from calibration.logits import by_class, sigmoid, softmax

Link = Literal["sigmoid", "identity", "softmax"]
_SMALLER = "Use fewer or smaller trees."


@dataclass(frozen=True)
class Tree:
    """One tree, on its way from a converter into a `Forest`, whose fields these mirror."""

    feature: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_right: np.ndarray
    border_count: np.ndarray
    borders: np.ndarray
    leaf_value: np.ndarray
    leaf_number: np.ndarray


DTYPES = {
    "roots": "<i4",
    "feature": "<i4",
    "left": "<i4",
    "right": "<i4",
    "missing_right": "|u1",
    "border_count": "<i4",
    "borders": "<f8",
    "leaf_value": "<f8",
    "leaf_number": "<i4",
}


@dataclass(frozen=True, eq=False)
class Forest:
    """All trees, end to end. A row's score is `link(offset + the sum of its leaves' values)`.

    `roots`, `left` and `right` point at nodes: `n >= 0` is split `n`, and `~n` is leaf `n`.
    A split comes before its children. `leaf_number` is the library's own number for a leaf.

    With several classes, `offset` has a number for each. Then either `tree_class` says which class
    each tree adds to, or `leaf_value` is leaves x classes.
    """

    roots: np.ndarray
    feature: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_right: np.ndarray
    border_count: np.ndarray
    borders: np.ndarray
    leaf_value: np.ndarray
    leaf_number: np.ndarray
    link: Link
    offset: float | tuple[float, ...]
    tree_class: np.ndarray | None = None

    @classmethod
    def of(
        cls, trees: Sequence[Tree], link: Link, offset: Any = 0.0, tree_class: Any = None
    ) -> Self:
        """Join trees whose nodes are numbered from zero in each.

        There is an offset for each class, or one for the second of two.
        """
        if not trees:
            raise InputError("The forest has no trees. Train it before you hand it over.")
        if np.size(offset) == 2:
            return cls._of_two_classes(trees, link, np.ravel(offset), tree_class)
        rooted = [
            vars(tree) | {"roots": np.array([0 if len(tree.feature) else ~0])} for tree in trees
        ]
        offsets = np.ravel(offset).astype(float).tolist()
        if len(offsets) == 1:
            return cls(**_joined(rooted), link=link, offset=offsets[0])
        owners = None if tree_class is None else np.array(tree_class, np.int32)
        return cls(**_joined(rooted), link=link, offset=tuple(offsets), tree_class=owners)

    @classmethod
    def _of_two_classes(cls, trees: Sequence[Tree], link: Link, offsets: Any, owners: Any) -> Self:
        """Shares need the second class's numbers alone, and margins its lead over the first."""
        first = -1.0 if link == "softmax" else 0.0
        if owners is None:
            values = [tree.leaf_value[:, 1] + first * tree.leaf_value[:, 0] for tree in trees]
        else:
            values = [t.leaf_value * (own or first) for t, own in zip(trees, owners, strict=True)]
        trees = [replace(tree, leaf_value=one) for tree, one in zip(trees, values, strict=True)]
        return cls.of(trees, "sigmoid" if first else link, offsets[1] + first * offsets[0])

    @classmethod
    def mean(cls, forests: Sequence[Self]) -> Self:
        """The forest whose sum of leaves is the mean of these forests'. They share a link."""
        arrays = _joined([vars(forest) for forest in forests])
        arrays["leaf_value"] /= len(forests)
        if owners := [one.tree_class for one in forests if one.tree_class is not None]:
            arrays["tree_class"] = np.concatenate(owners)
        mean = np.mean([forest.offset for forest in forests], axis=0)
        offset = tuple(mean.tolist()) if mean.ndim else float(mean)
        return cls(**arrays, link=forests[0].link, offset=offset)

    @property
    def n_outputs(self) -> int:
        """1 for two classes, and else their number."""
        return np.size(self.offset)

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_value)

    def border_start(self) -> np.ndarray:
        """Split `n` has `borders[start[n]:start[n + 1]]`."""
        return np.concatenate([[0], np.cumsum(self.border_count, dtype=np.int64)])

    def leaf_start(self) -> np.ndarray:
        """Tree `n` has the leaves from `start[n]` up to `start[n + 1]`."""
        first_split = np.append(self.roots, len(self.feature)).astype(np.int64)
        first_split[first_split < 0] = len(self.feature)  # a tree that is one leaf
        splits_before = np.minimum.accumulate(first_split[::-1])[::-1]
        return splits_before + np.arange(self.n_trees + 1)

    def by_leaf(self, by_node: Sequence[np.ndarray]) -> np.ndarray:
        """Pick the leaves' entries from an array for each tree, in the library's own numbering."""
        numbers = np.split(self.leaf_number, self.leaf_start()[1:-1])
        return np.concatenate([nodes[own] for nodes, own in zip(by_node, numbers, strict=True)])

    def trees(self, start: int, stop: int) -> Self:
        """Give the forest of some consecutive trees."""
        first_leaf, end_leaf = self.leaf_start()[[start, stop]].tolist()
        leaves, splits = slice(first_leaf, end_leaf), slice(first_leaf - start, end_leaf - stop)
        first_border, end_border = self.border_start()[[splits.start, splits.stop]]

        def moved(nodes: np.ndarray) -> np.ndarray:
            return np.where(nodes >= 0, nodes - splits.start, nodes + first_leaf)

        return replace(
            self,
            roots=moved(self.roots[start:stop]),
            feature=self.feature[splits],
            left=moved(self.left[splits]),
            right=moved(self.right[splits]),
            missing_right=self.missing_right[splits],
            border_count=self.border_count[splits],
            borders=self.borders[first_border:end_border],
            leaf_value=self.leaf_value[leaves],
            leaf_number=self.leaf_number[leaves],
            tree_class=None if self.tree_class is None else self.tree_class[start:stop],
        )

    def borders_of(self, feature: int) -> np.ndarray:
        return self.borders[self.feature.repeat(self.border_count) == feature]

    def used_features(self) -> np.ndarray:
        """The positions, rising, of the features that some split reads."""
        return np.unique(self.feature)

    def score(self, leaf_sum: np.ndarray) -> np.ndarray:
        """Turn each row's sums of leaf values into its scores."""
        total = leaf_sum + by_class(self.offset)
        if self.link == "identity":
            return np.clip(total, 0.0, 1.0)
        return sigmoid(total) if self.link == "sigmoid" else softmax(total)

    def leaf_class(self) -> np.ndarray:
        """The class of each leaf's tree, where trees have one."""
        found = np.zeros(len(self.feature) + self.n_leaves, np.int32)
        nodes, owners = self.roots, self.tree_class
        while owners is not None and len(nodes):
            found[nodes] = owners  # a leaf's pointer is negative, so it counts from the end
            splits, owners = nodes[nodes >= 0], np.tile(owners[nodes >= 0], 2)
            nodes = np.concatenate([self.left[splits], self.right[splits]])
        return found[::-1][: self.n_leaves]

    def for_other_class(self) -> Self:
        """The forest whose score is one minus this one's."""
        assert not isinstance(self.offset, tuple)
        offset = -self.offset if self.link == "sigmoid" else 1.0 - self.offset
        return replace(self, leaf_value=-self.leaf_value, offset=offset)

    def validate(self, n_features: int) -> None:
        """Refuse arrays that are not a forest. The kernel checks no bounds: it relies on this."""
        limits.check(self.n_trees, limits.TREES * self.n_outputs, "trees", _SMALLER)
        limits.check(self.n_leaves, limits.LEAVES, "leaves", _SMALLER)
        n_splits = len(self.feature)
        per_split = (self.left, self.right, self.missing_right, self.border_count)
        _require(self.n_trees > 0, "it has no trees")
        _require(
            all(len(array) == n_splits for array in per_split)
            and len(self.leaf_number) == self.n_leaves,
            "its arrays differ in length",
        )
        pointers = np.sort(np.concatenate([self.roots, self.left, self.right]))
        _require(
            np.array_equal(pointers, np.arange(-self.n_leaves, n_splits)),
            "a child is out of range, or a node has not exactly one parent",
        )
        for child in (self.left, self.right):
            _require(((child < 0) | (child > np.arange(n_splits))).all(), "a tree has a cycle")
        _require(
            ((self.feature >= 0) & (self.feature < n_features)).all(),
            "a split reads a feature that does not exist",
        )
        _require((self.missing_right <= 1).all(), "a missing value goes neither left nor right")
        start = self.border_start()
        _require(
            (self.border_count > 0).all() and start[-1] == len(self.borders),
            "its borders do not match its splits",
        )
        rising = self.borders[1:] >= self.borders[:-1]
        rising[start[1:-1] - 1] = True
        _require(rising.all() and not np.isnan(self.borders).any(), "borders are out of order")
        _require((np.abs(self.leaf_value) < 1e100).all(), "a leaf's value is not finite")
        self._validate_classes()

    def _validate_classes(self) -> None:
        count, owners = self.n_outputs, self.tree_class
        is_several = isinstance(self.offset, tuple)
        _require(2 < count <= limits.CLASSES or not is_several, "it has too few or many classes")
        _require(is_several or (self.link != "softmax" and owners is None), "it has no classes")
        width = (count,) if is_several and owners is None else ()
        _require(self.leaf_value.shape[1:] == width, "its leaves do not match its classes")
        _require(
            owners is None or (len(owners) == self.n_trees and np.isin(owners, range(count)).all()),
            "a tree's class does not exist",
        )


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Lay trees or forests end to end, moving each one's pointers past those before it."""
    moved = []
    splits = leaves = 0
    for part in parts:
        pointers = {name: part[name] for name in ("roots", "left", "right")}
        shifted = {
            name: nodes + np.where(nodes >= 0, splits, -leaves) for name, nodes in pointers.items()
        }
        moved.append({**part, **shifted})
        splits += len(part["feature"])
        leaves += len(part["leaf_value"])
    return {
        name: np.concatenate([part[name] for part in moved]).astype(dtype)
        for name, dtype in DTYPES.items()
    }


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise InputError(f"The forest is malformed: {fault}.")
