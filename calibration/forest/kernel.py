"""The compiled loops: sweep the tops of all trees over a block of rows, and walk what is left.

Each compiles on first use, for one layout of its arguments. There is no disk cache: it never hits
from a zip, and fails where the home folder is read-only. Indexes are unsigned, which spares
numba's test for negative ones. The walk's `values` is features x rows. The sweep has the address of
each feature's doubles, in whole blocks, so that most columns need no copy.
"""

from typing import Any

import numpy as np
from numba import njit, uint64

from calibration.forest.plan import BLOCK, TREES_AT_ONCE, SweepPlan
from calibration.forest.vectors import (
    add_exits,
    fill_range,
    rank_in_level,
    rank_in_root,
    rank_missing,
    run_steps,
)

# Nothing here allocates, and without reference counts numba has far less to compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
compiled = njit(**_OPTIONS)


@compiled
def sweep(
    plan: SweepPlan,
    addresses: np.ndarray,
    n_rows: int,
    ranks: np.ndarray,
    lanes: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    listed: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Add each row's exits' rows of `table` to `sums`. For `listed` trees, note them in `nodes`."""
    _, searches, levels, ranges, sets, keys, tables, steps, first_exit, exit_node = plan
    for start in range(0, n_rows, BLOCK):
        block = uint64(start)
        level = in_range = in_set = 0
        for feature in range(len(searches)):
            search = searches[feature]
            address, missing = addresses[feature] + 8 * start, search.missing
            rank_in_root((ranks, address, keys, levels[level], search.root_keys))
            level += 1
            while level < search.end_level:
                rank_in_level((ranks, address, keys, levels[level]))
                level += 1
            rank_missing((ranks, address, missing))
            while in_range < search.end_range:
                span = ranges[in_range]
                fill_range((lanes, span.lane, ranks, span.first_rank, missing, span.missing))
                in_range += 1
            while in_set < search.end_set:
                lane, answers = sets[in_set].lane, sets[in_set].table
                for row in range(uint64(BLOCK)):
                    lanes[lane + row] = tables[answers + ranks[row]]
                in_set += 1

        run_steps((lanes, steps, len(steps)))

        for place in range(len(listed)):
            lane, first = uint64((1 + listed[place]) * BLOCK), first_exit[listed[place]]
            for row in range(uint64(BLOCK)):
                nodes[place, block + row] = exit_node[first + lanes[lane + row]]
        for tree in range(0, len(first_exit), TREES_AT_ONCE):
            a = first_exit[tree]
            b = first_exit[tree + 1]
            c = first_exit[tree + 2]
            d = first_exit[tree + 3]
            add_exits((sums, block, lanes, table, (1 + tree) * BLOCK, a, b, c, d))


@compiled
def walk(
    splits: np.ndarray,
    borders: np.ndarray,
    values: np.ndarray,
    n_rows: int,
    nodes: np.ndarray,
    active: np.ndarray,
    walked: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Move `nodes` (trees x rows) down to leaves, and add those leaves' rows of `table` to `sums`.

    All unfinished rows take one step before any takes the next, so that their loads overlap.
    """
    for tree in range(len(nodes)):
        n_active = uint64(0)
        for row in range(uint64(n_rows)):
            active[n_active] = row
            n_active += uint64(nodes[tree, row] >= 0)
        n_walked = n_active
        for index in range(n_walked):
            walked[index] = active[index]
        while n_active:
            unfinished = uint64(0)
            for index in range(n_active):
                row = active[index]
                split = splits[uint64(nodes[tree, row])]
                value = values[split.feature, row]
                right = value > split.border
                for border in range(split.more_borders, split.end_border):
                    right ^= value > borders[border]
                right |= (value != value) & (split.missing_right != 0)
                node = split.left + (split.right - split.left) * right
                nodes[tree, row] = node
                active[unfinished] = row
                unfinished += uint64(node >= 0)
            n_active = unfinished
        for index in range(n_walked):
            row = walked[index]
            leaf = uint64(~nodes[tree, row])
            sums[row, 0] += table[leaf, 0]
            sums[row, 1] += table[leaf, 1]
