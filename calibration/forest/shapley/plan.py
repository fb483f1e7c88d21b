"""A forest laid out for the kernel of Shapley values.

A split's *first* child is a subtree if either is. Its `share` is that child's part of its cover.
"""

from typing import NamedTuple

import numpy as np

from calibration.forest.arrays import Forest

SUBTREE = -1  # in the place of a leaf's number
_VISIT = np.dtype(
    [
        *((name, "f8") for name in ("share", "earlier_share", "earlier_side")),
        *((name, "f8") for name in ("pull_left", "pull_right", "pull_missing")),
        *((name, "u4") for name in ("feature", "first_border", "end_border")),
        *((name, "i4") for name in ("first_leaf", "second_leaf", "depth", "slot", "earlier_depth")),
    ]
)


class ShapleyPlan(NamedTuple):
    """The trees that have a split. Each array of `first_...` ends with the end of the last tree."""

    visits: np.ndarray  # the splits, depth first
    borders: np.ndarray
    steps: np.ndarray  # `n` on the way down to visit `n`, and `~n` on the way back
    first_visit: np.ndarray
    first_step: np.ndarray
    first_point: np.ndarray
    points: np.ndarray  # of each tree's quadrature over [0, 1]
    point_weights: np.ndarray


class _Path(NamedTuple):
    """What the splits above have asked of one feature."""

    share: float = 1.0  # of the cover that meets their conditions
    depth: int = 0  # of the last of them
    side: float = 1.0  # 1 if its first child leads here, and else -1


def plan(forest: Forest, leaf_cover: np.ndarray) -> ShapleyPlan:
    walk = _Walk(forest, leaf_cover)
    first_visit, first_step, rules = [0], [0], []
    for root in forest.roots[forest.roots >= 0].tolist():
        longest = walk.add_tree(root)
        first_visit.append(len(walk.visits))
        first_step.append(len(walk.steps))
        # So many points integrate a product over the path's other features exactly.
        rules.append((longest + 1) // 2)
    legendre = {count: np.polynomial.legendre.leggauss(count) for count in set(rules)}
    points, weights = np.hstack([np.empty((2, 0)), *(legendre[count] for count in rules)])
    return ShapleyPlan(
        visits=np.array(walk.visits, dtype=_VISIT),
        borders=forest.borders,
        steps=np.array(walk.steps, dtype=np.int32),
        first_visit=np.array(first_visit, dtype=np.int64),
        first_step=np.array(first_step, dtype=np.int64),
        first_point=np.cumsum([0, *rules], dtype=np.int64),
        points=(points + 1) / 2,
        point_weights=weights / 2,
    )


class _Walk:
    def __init__(self, forest: Forest, leaf_cover: np.ndarray) -> None:
        self.visits: list[tuple[float, ...]] = []
        self.steps: list[int] = []
        self._children = list(zip(forest.left.tolist(), forest.right.tolist(), strict=True))
        self._feature = np.searchsorted(forest.used_features(), forest.feature).tolist()
        self._missing_right = forest.missing_right.tolist()
        self._border_start = forest.border_start().tolist()
        # A leaf's pointer is negative, so it counts from the end of this list.
        self._cover = [0.0] * len(self._children) + leaf_cover[::-1].tolist()
        for split, (left, right) in reversed(list(enumerate(self._children))):
            self._cover[split] = self._cover[left] + self._cover[right]

    def add_tree(self, root: int) -> int:
        """Add a tree's visits and steps, and give the most features on any of its paths."""
        longest = 0
        # A node with its slot and its paths; or the number of a visit to go back to.
        waiting: list[tuple[int, int, dict[int, _Path]] | int] = [(root, 0, {})]
        while waiting:
            if isinstance(entry := waiting.pop(), int):
                self.steps.append(~entry)
                continue
            node, slot, paths = entry
            feature, depth = self._feature[node], slot // 2 + 1
            earlier = paths.get(feature, _Path())
            longest = max(longest, len(paths) + (feature not in paths))
            self.steps.append(len(self.visits))
            first, second = self._add_visit(node, slot, earlier)
            if first >= 0:
                waiting.append(len(self.visits) - 1)
            for child, side, child_slot in ((second, -1.0, 2 * depth + 1), (first, 1.0, 2 * depth)):
                if child >= 0:
                    share = earlier.share * self._cover[child] / self._cover[node]
                    waiting.append(
                        (child, child_slot, paths | {feature: _Path(share, depth, side)})
                    )
        return longest

    def _add_visit(self, node: int, slot: int, earlier: _Path) -> tuple[int, int]:
        left, right = self._children[node]
        first, second = (right, left) if left < 0 <= right else (left, right)
        share, other_share = (self._cover[child] / self._cover[node] for child in (first, second))
        pulls = (other_share, -share) if first == left else (-share, other_share)
        leaves = (~child if child < 0 else SUBTREE for child in (first, second))
        self.visits.append(
            (
                *(share, earlier.share, earlier.side),
                *(*pulls, pulls[self._missing_right[node]]),
                *(self._feature[node], *self._border_start[node : node + 2]),
                *(*leaves, slot // 2 + 1, slot, earlier.depth),
            )
        )
        return first, second
