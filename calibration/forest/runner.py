"""Run a forest over columns of any length and numeric type, a chunk of rows at a time."""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.plan import BLOCK, aligned, plan

_CHUNK_ROWS = 16 * BLOCK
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
        self._walks = bool((self._plan.exit_node >= 0).any())
        self._splits = _splits(forest) if self._walks else None
        self._exit_table = aligned(self._leaf_table[~np.minimum(self._plan.exit_node, -1)])

    def sums(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Each row's sums of leaf values and of leaf weights: rows x 2."""
        sums = np.zeros((_whole_blocks(n_rows), 2))
        for rows, leaves in self._run(columns, n_rows, None if self._walks else sums):
            for tree in leaves:
                sums[rows] += self._leaf_table.take(tree, axis=0)
        return sums[:n_rows]

    def leaves(self, columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """The leaf that each row reaches, as a place among all of the forest's: rows x trees."""
        found = np.empty((n_rows, self._forest.n_trees), dtype=np.int32)
        for rows, leaves in self._run(columns, n_rows, None):
            found[rows] = leaves.T
        return found

    def _run(
        self, columns: Sequence[np.ndarray], n_rows: int, sums: np.ndarray | None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Add to `sums` where it is given; else yield each chunk's leaves, trees x rows."""
        n_listed = self._forest.n_trees if sums is None else 0
        fitting = _CHUNK_BYTES // (8 * len(columns) + 4 * n_listed + 1)
        size = _whole_blocks(max(1, min(n_rows, _CHUNK_ROWS, fitting)))
        # The spare columns keep the features' rows from sharing cache sets.
        values = np.zeros((len(columns), size + 8))
        exits = np.zeros((n_listed, size), dtype=np.int32)
        ranks = np.empty(max(BLOCK, size), dtype=np.uint32)
        lanes = aligned(np.zeros(self._plan.n_lanes * BLOCK, dtype=np.uint8))
        for start in range(0, n_rows, size):
            count = min(size, n_rows - start)
            rows = slice(start, start + count)
            for feature, column in enumerate(columns):
                values[feature, :count] = column[rows]
            out = np.empty((0, 2)) if sums is None else sums[start:]
            self._kernel.sweep(
                self._plan, values, count, ranks, lanes, self._exit_table, out, exits
            )
            if sums is None:
                nodes = self._plan.exit_node.take(exits)
                if self._walks:
                    borders = self._forest.borders
                    self._kernel.walk(self._splits, borders, values, count, nodes, ranks)
                yield rows, ~nodes[:, :count]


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
            f"leafcal cannot score in this Python: {error}. Every executor needs numba, numpy, "
            "pandas and pyarrow: install them there, or ship a packed environment "
            "(docs/nightly.md)."
        ) from error
    return kernel
