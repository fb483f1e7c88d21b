"""A forest laid out for the sweep and the walk.

Walking one row down one tree mispredicts a branch at every level. The sweep turns the loops round,
over blocks of 1,024 rows:

1. Each value becomes its rank among its feature's borders, with no branch.
2. Ranks become *lanes* of one byte a row: 255 consecutive ranks, or the answers of 8 category sets.
   Every split is then the same test of a lane, whatever its kind and wherever missing values go.
3. A tree's splits are visited children first. Each chooses between its children's results, for 64
   rows an instruction with AVX-512. The root's result is the leaf. A symmetric tree takes one step
   for each level.
4. The leaves' numbers are added up, four trees at a time.

A byte numbers 256 leaves. A larger tree is swept at the splits nearest its root and walked from
there, on float32 copies, with the double read only on a tie. Vector gathers are slower than this
walk. Walked leaves are added after swept ones, so another choice of top would change the scores'
last bits.

Lane 0 holds zeros. Then come the results of one *run* of trees, scratch lanes, and the lanes of the
features.
"""

from collections import deque
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from calibration import limits
from calibration.forest.arrays import Forest

BLOCK = 1024  # rows swept at once: with AVX-512, one lane fills half of the CPU's registers
FAN_OUT = 8  # keys that one value is compared with at once, in the search for its rank
_ROOT_KEYS = 16  # many values are compared with each of these at once, which is cheaper
TREES_AT_ONCE = 4  # whose leaves are added in one pass over the sums
_TREES_A_RUN = 32  # whose results are still in the CPU's cache when their leaves are added
WIDE = 8  # numbers of a leaf that are added at once, where it has more than two
EXITS = 256  # what a byte can number; a larger tree is swept at its top and walked from there
_SCRATCH = 10  # 256 exits keep at most 8 results waiting; one more lane takes those never read
_ZERO_LANE, _FIRST_SCRATCH = 0, 1 + _TREES_A_RUN
_TABLE_BYTES = 2**30
NO_TREE = 2**32 - 1

_SEARCH = np.dtype(
    [(name, "u4") for name in ("missing", "root_keys", "end_level", "end_range", "end_set")]
)
_RANGE = np.dtype([("lane", "u4"), ("first_rank", "i4"), ("missing", "i4")])
_SET = np.dtype([("lane", "u4"), ("table", "u4")])
_RUN = np.dtype([(name, "u4") for name in ("first_step", "end_step", "first_slot", "end_slot")])
_SPLIT = np.dtype([("border", "f4"), ("column", "u4"), ("children", "i4", 2)])
SLOT = ("tree", "lane", "first_exit", "output")
# A step's fields, 32 bits each. The first three are lanes, and the rest are a byte four times over.
STEP = ("out", "other", "lane", "mask", "flip", "cut", "keep", "offset")


class SweepPlan(NamedTuple):
    """The sweep's tables. A lane is named by its first byte's place among all lanes."""

    n_lanes: int
    searches: np.ndarray  # per used feature: NaN's rank, the root's size, and its end in the next 3
    levels: np.ndarray  # where each level of a search tree starts in `keys`
    ranges: np.ndarray  # lanes that hold 255 consecutive ranks, for splits with one border
    sets: np.ndarray  # lanes that hold the answers, a bit each, of 8 splits with more borders
    keys: np.ndarray
    tables: np.ndarray  # for each set lane, its byte by rank
    steps: np.ndarray  # the splits, children first
    runs: np.ndarray  # each one's part of `steps` and of `slots`
    slots: np.ndarray  # the trees, class by class, each class padded to whole `TREES_AT_ONCE`
    exit_node: np.ndarray  # the node at which each exit leaves the swept top of its tree


def plan(forest: Forest) -> SweepPlan:
    """Lay out a valid forest."""
    order = _Order(forest)
    lanes = _FeatureLanes(forest, first=_FIRST_SCRATCH + _SCRATCH)
    split, out, other, flip, keep, offset = np.array(order.steps, np.int64).reshape(-1, 6).T
    tests = np.empty((3, len(split)), dtype=np.int64)
    for feature in forest.used_features():
        of_feature = np.flatnonzero(forest.feature[split] == feature)
        tests[:, of_feature] = lanes.add(split[of_feature])
    lane, mask, cut = tests
    # Complementing both sides of a comparison reverses it. Flipping their top bits lets the CPU
    # compare signed bytes, which AVX2 does in one instruction.
    flip, cut = 255 * flip ^ 128, np.where(flip, 254 - cut, cut) ^ 128
    bytes_ = np.array([mask, flip, cut, 255 * keep, offset])
    steps = np.column_stack([out * BLOCK, other * BLOCK, lane, *(bytes_ * 0x01010101)])
    return SweepPlan(
        n_lanes=lanes.count,
        searches=np.array(lanes.searches, dtype=_SEARCH),
        levels=np.cumsum([0, *map(len, lanes.levels)], dtype=np.uint32),
        ranges=np.array(lanes.ranges, dtype=_RANGE),
        sets=np.array(lanes.sets, dtype=_SET),
        keys=aligned(np.concatenate([np.empty(0), *lanes.levels])),
        tables=np.frombuffer(lanes.tables, dtype=np.uint8).copy(),
        steps=steps.astype(np.uint32),
        runs=np.array([(a, b, c, d) for (a, c), (b, d) in pairwise(order.run_ends)], dtype=_RUN),
        slots=np.array(order.slots, dtype=[(name, "u4") for name in SLOT]),
        exit_node=np.array(order.exit_node, dtype=np.int32),
    )


class WalkPlan(NamedTuple):
    """The walk's tables. A usual step reads 16 bytes of `splits`, and none of the others.

    A split's border is rounded, or NaN where it has more than one. Its column is twice its
    feature's place, plus 1 if missing values go right.
    """

    splits: np.ndarray
    border_start: np.ndarray
    borders: np.ndarray


def walk_plan(forest: Forest) -> WalkPlan:
    start = forest.border_start()
    splits = np.empty(len(forest.feature), dtype=_SPLIT)
    with np.errstate(over="ignore"):
        splits["border"] = np.where(forest.border_count == 1, forest.borders[start[:-1]], np.nan)
    splits["children"] = np.column_stack([forest.left, forest.right])
    place = np.searchsorted(forest.used_features(), forest.feature)
    splits["column"] = 2 * place + forest.missing_right
    return WalkPlan(aligned(splits), start.astype(np.uint64), forest.borders.copy())


def aligned(values: np.ndarray) -> np.ndarray:
    """A flat copy that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(values.nbytes + 64, dtype=np.uint8)
    start = -spare.ctypes.data % 64
    copy = spare[start : start + values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy


class _Step(NamedTuple):
    split: int
    out: int  # the lane for the result
    other: int  # the lane of the child that was swept first
    flip: bool  # whether that is the left child, so that the test is reversed
    keep: bool  # whether the child that was swept last is a subtree, and not an exit
    offset: int  # how many exits that child has


class _Order:
    """The order in which splits are swept, and how each one numbers the exits below it.

    A step gives `other + offset` to the rows that pass its test, and to the rest the result of the
    step before, which is still in the CPU's registers. Exits are numbered from zero below each
    split, so an exit is itself just zeros: lane 0, or the last result with `keep` off.
    """

    def __init__(self, forest: Forest) -> None:
        self.steps: list[_Step] = []
        self.run_ends = [(0, 0)]  # in the steps and in the slots
        self.slots: list[tuple[int, int, int, int]] = []
        self.exit_node = [0]  # for padding: an exit that is no leaf adds nothing
        self._forest, self._border_start = forest, forest.border_start().tolist()
        outputs = np.zeros(forest.n_trees, int) if forest.tree_class is None else forest.tree_class
        for output in np.unique(outputs).tolist():
            for tree in np.flatnonzero(outputs == output).tolist():
                self._add_tree(tree, output)
            for _ in range(-len(self.slots) % TREES_AT_ONCE):
                self._add_slot(NO_TREE, _ZERO_LANE, 0, output)
        if len(self.slots) % _TREES_A_RUN:
            self.run_ends.append((len(self.steps), len(self.slots)))

    def _add_tree(self, tree: int, output: int) -> None:
        root, first_exit = self._forest.roots.item(tree), len(self.exit_node)
        lane = 1 + len(self.slots) % _TREES_A_RUN if root >= 0 else _ZERO_LANE
        self._children = self._top(root)
        self._exits: dict[int, int] = {}
        self._count_exits(root)
        self.exit_node += self._sweep(root, out=lane, free=_FIRST_SCRATCH + 1)
        self._add_slot(tree, lane, first_exit, output)

    def _add_slot(self, tree: int, lane: int, first_exit: int, output: int) -> None:
        self.slots.append((tree, lane * BLOCK, first_exit, output))
        if len(self.slots) % _TREES_A_RUN == 0:
            self.run_ends.append((len(self.steps), len(self.slots)))

    def _top(self, root: int) -> dict[int, tuple[int, int]]:
        """The splits nearest the root, as many as a byte allows, with their children."""
        top: dict[int, tuple[int, int]] = {}
        waiting = deque([root])
        while waiting and len(top) < EXITS - 1:
            if (node := waiting.popleft()) >= 0:
                top[node] = (self._forest.left.item(node), self._forest.right.item(node))
                waiting.extend(top[node])
        return top

    def _count_exits(self, node: int) -> int:
        self._exits[node] = sum(map(self._count_exits, self._children.get(node, ()))) or 1
        return self._exits[node]

    def _ask_the_same(self, one: int, other: int) -> bool:
        if self._exits[one] != self._exits[other] or self._exits[one] == 1:
            return self._exits[one] == self._exits[other]
        pairs = zip(self._children[one], self._children[other], strict=True)
        return self._question(one) == self._question(other) and all(
            starmap(self._ask_the_same, pairs)
        )

    def _question(self, split: int) -> tuple[object, ...]:
        forest, start, end = self._forest, self._border_start[split], self._border_start[split + 1]
        return (
            forest.feature.item(split),
            forest.missing_right.item(split),
            forest.borders[start:end].tobytes(),
        )

    def _exits_like(self, node: int) -> list[int]:
        """In the order that sweeping the node would give them."""
        n_steps, exits = len(self.steps), self._sweep(node, out=0, free=0)
        del self.steps[n_steps:]
        return exits

    def _sweep(self, node: int, out: int, free: int) -> list[int]:
        """Add the steps below and at a node, and give its exits in the order of their numbers.

        The node's result goes to the lane `out`. Lanes from `free` on may be used meanwhile.
        """
        if node not in self._children:
            return [node]
        left, right = self._children[node]
        if left in self._children and self._ask_the_same(left, right):
            # As in CatBoost's trees: one child's result serves both.
            exits = self._sweep(left, out=free, free=free)
            self.steps.append(_Step(node, out, free, flip=False, keep=True, offset=len(exits)))
            return exits + self._exits_like(right)
        smaller, larger = sorted((left, right), key=self._exits.__getitem__)
        # The child that is swept last stays in the registers, and the other must wait in a lane.
        # An exit needs no lane, as it is all zeros. Of two subtrees the larger goes first: the
        # depth of waiting lanes then grows only with the logarithm of the exits.
        if smaller in self._children:
            first, last = larger, smaller
        else:
            first, last = smaller, larger
        first_needs_lane = first in self._children
        first_exits = self._sweep(first, out=free, free=free)
        next_free = free + 1 if first_needs_lane else free
        last_exits = self._sweep(last, out=_FIRST_SCRATCH, free=next_free)
        step = _Step(
            split=node,
            out=out,
            other=free if first_needs_lane else _ZERO_LANE,
            flip=first == left,
            keep=last in self._children,
            offset=len(last_exits),
        )
        self.steps.append(step)
        return last_exits + first_exits


class _FeatureLanes:
    """The lanes that answer every swept split as `(lane & mask) > cut`."""

    def __init__(self, forest: Forest, first: int) -> None:
        self.count = first
        self.searches: list[tuple[int, ...]] = []
        self.levels: list[np.ndarray] = []
        self.ranges: list[tuple[int, int, int]] = []
        self.sets: list[tuple[int, int]] = []
        self.tables = bytearray()
        self._forest = forest
        self._start = forest.border_start()

    def add(self, splits: np.ndarray) -> np.ndarray:
        """Add one feature, and give the lane, mask and cut of each of its splits."""
        single = self._forest.border_count[splits] == 1
        thresholds = self._forest.borders[self._start[splits[single]]]
        keys = np.unique(np.concatenate([thresholds, *map(self._borders, splits[~single])]))
        tests = np.empty((3, len(splits)), dtype=np.int64)
        tests[:, single] = self._add_ranges(splits[single], np.searchsorted(keys, thresholds))
        tests[:, ~single] = self._add_sets(splits[~single], keys)
        root, *lower = _search_tree(keys)
        self.levels += [np.pad(root, (0, -len(root) % FAN_OUT)), *lower]  # each starts a cache line
        ends = (len(self.levels), len(self.ranges), len(self.sets))
        self.searches.append((len(keys) + 1, len(root), *ends))
        return tests

    def _borders(self, split: int) -> np.ndarray:
        return self._forest.borders[self._start[split] : self._start[split + 1]]

    def _new_lane(self) -> int:
        self.count += 1
        return (self.count - 1) * BLOCK

    def _add_ranges(self, splits: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        window, cut = np.divmod(ranks, 255)
        kinds, kind = np.unique(
            2 * window + self._forest.missing_right[splits], return_inverse=True
        )
        lane = (self.count + kind) * BLOCK
        self.ranges += [(self._new_lane(), 255 * (k // 2), 255 * (k % 2)) for k in kinds.tolist()]
        return np.array([lane, np.full(len(splits), 255), cut])

    def _add_sets(self, splits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        tests: dict[tuple[bytes, int], tuple[int, int, int]] = {}
        found = []
        for split in splits:
            borders, missing = self._borders(split), int(self._forest.missing_right[split])
            if (question := (borders.tobytes(), missing)) not in tests:
                if (bit := len(tests) % 8) == 0:
                    self.sets.append((self._new_lane(), len(self.tables)))
                    self.tables += bytes(len(keys) + 2)
                    limits.check(
                        len(self.tables), _TABLE_BYTES, "bytes of category splits", "Use fewer."
                    )
                right = np.r_[0, np.searchsorted(borders, keys, side="right") % 2, missing]
                np.frombuffer(self.tables, np.uint8)[-len(right) :] |= right.astype("u1") << bit
                tests[question] = (self.sets[-1][0], 1 << bit, 0)
            found.append(tests[question])
        return np.array(found, dtype=np.int64).reshape(-1, 3).T


def _search_tree(keys: np.ndarray) -> list[np.ndarray]:
    """Sorted keys as the levels of a B-tree, root first, the others padded to whole nodes."""
    if len(keys) <= _ROOT_KEYS:
        return [keys]
    padded = np.concatenate([keys, np.full(FAN_OUT - len(keys) % FAN_OUT, np.inf)])
    return [*_search_tree(keys[FAN_OUT - 1 :: FAN_OUT]), padded]
