"""The neutral form that every library's forest is converted to.

A split holds rising *borders* on one feature, and a value goes right when an odd number of them
lie below it. One border is an ordinary threshold; more describe a set of category codes, or a gap
around zero. Converters fold each library's rounding and comparison into the borders, so nothing
downstream knows which library grew the trees.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calibration import limits
from calibration.errors import InputError
from calibration.logits import sigmoid

Link = Literal["sigmoid", "identity"]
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
    offset: float

    @classmethod
    def of(cls, trees: Sequence[Tree], link: Link, offset: float = 0.0) -> Self:
        """Join trees whose nodes are numbered from zero in each."""
        if not trees:
            raise InputError("The forest has no trees. Train it before you hand it over.")
        rooted = [
            vars(tree) | {"roots": np.array([0 if len(tree.feature) else ~0])} for tree in trees
        ]
        return cls(**_joined(rooted), link=link, offset=offset)

    @classmethod
    def mean(cls, forests: Sequence[Self]) -> Self:
        """The forest whose sum of leaves is the mean of these forests'. They share a link."""
        arrays = _joined([vars(forest) for forest in forests])
        arrays["leaf_value"] /= len(forests)
        offset = sum(forest.offset for forest in forests) / len(forests)
        return cls(**arrays, link=forests[0].link, offset=offset)

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_value)

    def border_start(self) -> np.ndarray:
        """Split `n` has `borders[start[n]:start[n + 1]]`."""
        return np.concatenate([[0], np.cumsum(self.border_count, dtype=np.int64)])

    def borders_of(self, feature: int) -> np.ndarray:
        return self.borders[self.feature.repeat(self.border_count) == feature]

    def used_features(self) -> np.ndarray:
        """The positions, rising, of the features that some split reads."""
        return np.unique(self.feature)

    def score(self, leaf_sum: np.ndarray) -> np.ndarray:
        """Turn each row's sum of leaf values into its score."""
        total = leaf_sum + self.offset
        return sigmoid(total) if self.link == "sigmoid" else np.clip(total, 0.0, 1.0)

    def for_other_class(self) -> Self:
        """The forest whose score is one minus this one's."""
        offset = -self.offset if self.link == "sigmoid" else 1.0 - self.offset
        return replace(self, leaf_value=-self.leaf_value, offset=offset)

    def validate(self, n_features: int) -> None:
        """Refuse arrays that are not a forest. The kernel checks no bounds: it relies on this."""
        limits.check(self.n_trees, limits.TREES, "trees", _SMALLER)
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
