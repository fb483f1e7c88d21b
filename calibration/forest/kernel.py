"""The compiled loops: sweep the tops of all trees over a block of rows, and walk what is left.

Each compiles on first use, for one layout of its arguments. There is no disk cache: it never hits
from a zip, and fails where the home folder is read-only. Indexes are unsigned, which spares
numba's test for negative ones. The walk's `values` is features x rows. The sweep has the address of
each feature's doubles, in whole blocks, so that most columns need no copy. A column of bytes has
its address negated.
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
    widen,
)

# Nothing here allocates, and without reference counts numba has far less to compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
compiled = njit(**_OPTIONS)


@compiled
def sweep(
    plan: SweepPlan,
    addresses: np.ndarray,
    n_rows: int,
    widened: np.ndarray,
    ranks: np.ndarray,
    lanes: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    first_row: int,
    listed: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Add each row's exits' rows of `table` to `sums`, which is outputs x rows x numbers.

    `listed` has each slot's row of `nodes`, in which its exits are noted; or -1.
    """
    _, searches, levels, ranges, sets, keys, tables, steps, runs, slots, exit_node = plan
    for start in range(0, n_rows, BLOCK):
        block = uint64(start)
        level = in_range = in_set = 0
        for feature in range(len(searches)):
            search = searches[feature]
            address, missing = addresses[feature] + 8 * start, search.missing
            if addresses[feature] < 0:
                widen((widened, start - addresses[feature]))
                address = np.int64(widened.ctypes.data)
            rank_in_root((ranks, address, keys, levels[level], search.root_keys))
            level += 1
            while level < search.end_level:
                rank_in_level((ranks, address, keys, levels[level]))
                level += 1
            if addresses[feature] > 0:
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

        for number in range(len(runs)):
            run = runs[number]
            run_steps((lanes, steps, run.first_step, run.end_step))
            for place in range(run.first_slot, run.end_slot):
                slot = slots[place]
                if listed[place] >= 0:
                    noted, own, first = uint64(listed[place]), slot.lane, slot.first_exit
                    for row in range(uint64(BLOCK)):
                        nodes[noted, block + row] = exit_node[first + lanes[own + row]]
                if place % TREES_AT_ONCE == 0:
                    at = slot.output * sums.shape[1] + first_row + start
                    add_exits((sums, at, lanes, table, sums.shape[2], slots, place))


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
    first_row: int,
    outputs: np.ndarray,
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
        output = uint64(outputs[tree])
        for index in range(n_walked):
            row = walked[index]
            leaf, at = uint64(~nodes[tree, row]), uint64(first_row) + row
            sums[output, at, 0] += table[leaf, 0]
            sums[output, at, 1] += table[leaf, 1]
            for number in range(2, table.shape[1]):
                sums[output, at, number] += table[leaf, number]
