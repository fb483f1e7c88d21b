"""Run a forest over columns of any length and numeric type, a chunk of rows at a time."""

from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.plan import BLOCK, aligned, plan

_CHUNK_ROWS = 8192
_CHUNK_BYTES = 2**23
_SPLIT = np.dtype(
    [
        ("border", "f8"),
        *((name, "i4") for name in ("left", "right")),
        *((name, "u4") for name in ("feature", "missing_right", "more_borders", "end_border")),
    ]
)


class Runner:
    """A forest that is ready to run, on one thread. Threads may share it.

    `columns` holds one array for each of `forest.used_features()`, with NaN for a missing value.
    """

    def __init__(self, forest: Forest, leaf_weight: np.ndarray | None = None) -> None:
        self._kernel = _load_kernel()
        self._forest = forest
        self._plan = plan(forest)
        weight = np.zeros(forest.n_leaves) if leaf_weight is None else leaf_weight
        self._leaf_table = np.column_stack([forest.leaf_value, weight])
        exits, first_exit = self._plan.exit_node, self._plan.first_exit[: forest.n_trees]
        self._deep_trees = np.flatnonzero(np.maximum.reduceat(exits, first_exit) >= 0)
        self._splits = _splits(forest) if len(self._deep_trees) else None
        # An exit that is no leaf adds nothing, and nor does the plan's padding.
        self._exit_table = aligned(np.zeros(2 * len(exits) + 2))
        self._exit_table.reshape(-1, 2)[:-1][exits < 0] = self._leaf_table[~exits[exits < 0]]

    def sums(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Each row's sums of leaf values and of leaf weights: rows x 2."""
        return self._run(columns, n_rows, None)

    def leaves(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """The leaf that each row reaches, as a place among all of the forest's: rows x trees."""
        leaves = np.empty((n_rows, self._forest.n_trees), dtype=np.int32)
        self._run(columns, n_rows, leaves)
        return leaves

    def _run(
        self, columns: Sequence[np.ndarray], n_rows: int, leaves: np.ndarray | None
    ) -> np.ndarray:
        listed = self._deep_trees if leaves is None else np.arange(self._forest.n_trees)
        fitting = _CHUNK_BYTES // (8 * len(columns) + 4 * len(listed) + 1)
        size = _whole_blocks(max(1, min(n_rows, _CHUNK_ROWS, fitting)))
        # The spare columns keep the features' rows from sharing cache sets.
        values = np.zeros((len(columns), size + 8))
        nodes = np.zeros((len(listed), size), dtype=np.int32)
        ranks, spare = np.empty((2, size), dtype=np.uint32)
        lanes = aligned(np.zeros(self._plan.n_lanes * BLOCK, dtype=np.uint8))
        sums = np.zeros((_whole_blocks(n_rows), 2))
        copies = values.ctypes.data + values.strides[0] * np.arange(len(columns), dtype=np.int64)
        # The sweep reads a column where it lies, but the walk needs all of them in one array.
        in_place = np.array(
            [0 if self._splits is not None else _address(column, n_rows) for column in columns],
            np.int64,
        )
        in_whole_blocks = n_rows - n_rows % BLOCK
        for start, end in pairwise(
            sorted({*range(0, in_whole_blocks, size), in_whole_blocks, n_rows})
        ):
            count, out = end - start, sums[start:]
            is_copied = (in_place == 0) | (end > in_whole_blocks)
            for feature in np.flatnonzero(is_copied).tolist():
                values[feature, :count] = columns[feature][start:end]
            addresses = np.where(is_copied, copies, in_place + 8 * start)
            self._kernel.sweep(
                self._plan, addresses, count, ranks, lanes, self._exit_table, out, listed, nodes
            )
            if self._splits is not None:
                borders, table = self._forest.borders, self._leaf_table
                self._kernel.walk(
                    self._splits, borders, values, count, nodes, ranks, spare, table, out
                )
            if leaves is not None:
                leaves[start : start + count] = ~nodes[:, :count].T
        return sums[:n_rows]


def _address(column: np.ndarray, n_rows: int) -> int:
    """Where a column's values lie, if they are consecutive doubles, and else 0."""
    is_plain = column.dtype == np.float64 and column.flags.c_contiguous and column.flags.aligned
    return column.ctypes.data if is_plain and len(column) >= n_rows >= BLOCK else 0


def _whole_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK) * BLOCK


def _splits(forest: Forest) -> np.ndarray:
    """The splits as the walk reads them: all that a step needs lies in half a cache line."""
    start = forest.border_start()
    splits = np.empty(len(forest.feature), dtype=_SPLIT)
    splits["border"] = forest.borders[start[:-1]]
    splits["more_borders"], splits["end_border"] = start[:-1] + 1, start[1:]
    splits["left"], splits["right"] = forest.left, forest.right
    splits["feature"] = np.searchsorted(forest.used_features(), forest.feature)
    splits["missing_right"] = forest.missing_right
    return aligned(splits)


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
