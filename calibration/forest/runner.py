"""Run a forest over columns of any length and numeric type, a chunk of rows at a time."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from math import prod
from types import ModuleType
from typing import Self

import numpy as np

from calibration.forest.arrays import DTYPES, Forest
from calibration.forest.plan import BLOCK, NO_TREE, WIDE, aligned, plan, walk_plan

_CHUNK_ROWS = 8192
_CHUNK_BYTES = 2**23
_ADDRESS_SIGNS: dict[object, int] = {np.dtype(np.float64): 1, np.dtype(np.uint8): -1}


class Runner:
    """A forest that is ready to run, on one thread. Threads may share it.

    `columns` holds one array for each of `forest.used_features()`, with NaN for a missing value.
    """

    def __init__(self, forest: Forest, leaf_weight: np.ndarray | None = None) -> None:
        self._kernel = _load_kernel()
        self._forest = forest
        self._plan = plan(forest)
        slots = self._plan.slots
        self._slots = np.flatnonzero(slots["tree"] != NO_TREE)
        deepest = np.maximum.reduceat(self._plan.exit_node, slots["first_exit"][self._slots])
        self._deep_slots = self._slots[deepest >= 0]
        self._walk = walk_plan(forest) if len(self._deep_slots) else None
        self._lay_out(leaf_weight)

    def weighted(self, leaf_weight: np.ndarray) -> Self:
        """The same forest with other weights, which is quicker than a new runner."""
        other = copy(self)
        other._lay_out(leaf_weight)
        return other

    def _lay_out(self, leaf_weight: np.ndarray | None) -> None:
        """A leaf's values and then its weights, in a row that the kernel can add at once."""
        weights = [] if leaf_weight is None else [leaf_weight]
        numbers = np.column_stack([self._forest.leaf_value, *weights])
        self._has_weights, exits = bool(weights), self._plan.exit_node
        spare = -numbers.shape[1] % (2 if numbers.shape[1] <= 2 else WIDE)
        self._leaf_table = np.pad(numbers, ((0, 0), (0, spare)))
        width = self._leaf_table.shape[1]
        self._exit_table = aligned(np.zeros(len(exits) * width))
        self._exit_table.reshape(-1, width)[exits < 0] = self._leaf_table[~exits[exits < 0]]

    def sums(self, columns: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's sums of leaf values and of leaf weights, by class if there are several."""
        sums, count = self._run(columns, n_rows, None), self._forest.n_outputs
        if count == 1:
            return sums[0, :, 0], sums[0, :, 1]
        if self._forest.tree_class is not None:
            return sums[:, :, 0], sums[:, :, 1]
        numbers = sums[0].T[: count * (1 + self._has_weights)].copy()
        return numbers[:count], numbers[count:] if self._has_weights else np.zeros_like(numbers)

    def leaves(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """The leaf that each row reaches, as a place among all of the forest's: rows x trees."""
        leaves = np.empty((n_rows, self._forest.n_trees), dtype=np.int32)
        self._run(columns, n_rows, leaves)
        return leaves

    def _run(
        self, columns: Sequence[np.ndarray], n_rows: int, leaves: np.ndarray | None
    ) -> np.ndarray:
        slots, noted = self._plan.slots, self._deep_slots if leaves is None else self._slots
        listed, outputs = np.full(len(slots), -1), slots["output"][noted]
        listed[noted] = np.arange(len(noted))
        fitting = _CHUNK_BYTES // (8 * len(columns) + 4 * len(noted) + 1)
        size = _whole_blocks(max(1, min(n_rows, _CHUNK_ROWS, fitting)))
        # The spare columns keep the features' rows from sharing cache sets.
        values = np.zeros((len(columns), size + 8))
        rounded = np.zeros((2 * len(columns) if self._walk else 0, size + 16), np.float32)
        nodes = np.zeros((len(noted), size), dtype=np.int32)
        lists = (*np.empty((2, size), dtype=np.uint32), np.empty(size, dtype=np.float32))
        lanes = aligned(np.zeros(self._plan.n_lanes * BLOCK, dtype=np.uint8))
        scratch = (aligned(np.zeros(BLOCK)), np.empty(BLOCK, dtype=np.uint32), lanes)
        n_planes = 1 if self._forest.tree_class is None else self._forest.n_outputs
        sums = _aligned_zeros((n_planes, _whole_blocks(n_rows), self._leaf_table.shape[1]))
        copies = values.ctypes.data + values.strides[0] * np.arange(len(columns), dtype=np.int64)
        in_place = np.array([_address(column, n_rows) for column in columns], np.int64)
        in_whole_blocks = n_rows - n_rows % BLOCK
        for start, end in pairwise(
            sorted({*range(0, in_whole_blocks, size), in_whole_blocks, n_rows})
        ):
            count = end - start
            is_copied = (in_place == 0) | (end > in_whole_blocks)
            for feature in np.flatnonzero(is_copied).tolist():
                values[feature, :count] = columns[feature][start:end]
            addresses = np.where(
                is_copied, copies, in_place + np.where(in_place < 0, -1, 8) * start
            )
            out = (self._exit_table, sums, start)
            has_missing = self._kernel.sweep(
                self._plan, addresses, count, *scratch, *out, listed, nodes, rounded
            )
            if self._walk:
                rows, out = (
                    (addresses, rounded, has_missing, count),
                    (self._leaf_table, sums, start),
                )
                self._kernel.walk(self._walk, *rows, nodes, *lists, *out, outputs)
            if leaves is not None:
                leaves[start:end, slots["tree"][noted]] = ~nodes[:, :count].T
        return sums[:, :n_rows]


def precompile() -> None:
    """Compile the sweep, by running a forest of one leaf."""
    leaf = {name: np.zeros(int(name.startswith("leaf")), kind) for name, kind in DTYPES.items()}
    forest = Forest(**leaf | {"roots": np.array([~0], np.int32)}, link="sigmoid", offset=0.0)
    Runner(forest).sums([], 1)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    spare = np.zeros(prod(shape) + WIDE)
    return spare[-spare.ctypes.data % 64 // 8 :][: prod(shape)].reshape(shape)


def _address(column: np.ndarray, n_rows: int) -> int:
    """Where a column's values lie, if they are consecutive doubles or bytes, and else 0."""
    is_plain = column.flags.c_contiguous and column.flags.aligned and len(column) >= n_rows >= BLOCK
    return _ADDRESS_SIGNS.get(column.dtype, 0) * column.ctypes.data if is_plain else 0


def _whole_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK) * BLOCK


def _load_kernel() -> ModuleType:
    """Import numba only where rows are scored: a driver that plans a job never needs it."""
    try:
        from calibration.forest import kernel
    except ImportError as error:
        raise ImportError(
            f"leafcal cannot score in this Python: {error}. Every executor needs numba, "
            "numpy, pandas and pyarrow: install them there, or ship a packed "
            "environment (docs/clusters.md)."
        ) from error
    return kernel
