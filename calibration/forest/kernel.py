"""The compiled loops: sweep the tops of all trees over a block of rows, and walk what is left.

Each compiles on first use, for one layout of its arguments. There is no disk cache: it never hits
from a zip, and fails where the home folder is read-only. Indexes are unsigned, which spares
numba's test for negative ones. Both loops have the address of each feature's doubles, in whole
blocks, so that most columns need no copy. A column of bytes has its address negated.
"""

from typing import Any

import numpy as np
from numba import njit, uint32, uint64

from calibration.forest.plan import BLOCK, TREES_AT_ONCE, SweepPlan, WalkPlan
from calibration.forest.vectors import (
    add_exits,
    add_leaf,
    double_at,
    fill_range,
    is_undecided,
    rank_in_level,
    rank_in_root,
    rank_missing,
    round_both_ways,
    run_steps,
    sign_bit,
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
    rounded: np.ndarray,
) -> bool:
    """Add each row's exits' rows of `table` to `sums`, which is outputs x rows x numbers.

    `listed` has each slot's row of `nodes`, in which its exits are noted; or -1.
    `rounded` is filled for the walk, unless it is empty. The result says whether it got a NaN.
    """
    _, searches, levels, ranges, sets, keys, tables, steps, runs, slots, exit_node = plan
    has_missing = False
    for start in range(0, n_rows, BLOCK):
        block = uint64(start)
        level = in_range = in_set = 0
        for feature in range(len(searches)):
            search = searches[feature]
            address, missing = addresses[feature] + 8 * start, search.missing
            if addresses[feature] < 0:
                widen((widened, start - addresses[feature]))
                address = np.int64(widened.ctypes.data)
            if len(rounded):
                stride = rounded.shape[1]
                has_missing |= round_both_ways(
                    (rounded, 2 * feature * stride + start, stride, address)
                )
            ahead = addresses[min(feature + 1, len(searches) - 1)]
            ahead = ahead + 8 * start if ahead > 0 else address
            rank_in_root((ranks, address, keys, levels[level], search.root_keys, ahead))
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
    return has_missing


@compiled
def walk(
    plan: WalkPlan,
    addresses: np.ndarray,
    rounded: np.ndarray,
    has_missing: bool,
    n_rows: int,
    nodes: np.ndarray,
    active: np.ndarray,
    walked: np.ndarray,
    gaps: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    first_row: int,
    outputs: np.ndarray,
) -> None:
    """Move `nodes` (trees x rows) down to leaves, and add those leaves' rows of `table` to `sums`.

    All unfinished rows take half a step before any takes the next, so that their loads overlap.
    Rounding never turns an order round, so only a tie, or a set, needs the exact value.
    """
    splits, border_start, borders = plan
    in_use = ~uint64(not has_missing)  # half of the columns are then enough, which spares the cache
    for tree in range(len(nodes)):
        places, n_walked = nodes[tree], uint64(0)
        for row in range(uint64(n_rows)):
            active[n_walked] = walked[n_walked] = row
            n_walked += uint64(places[row] >= 0)
        n_active = n_walked
        while n_active:
            for index in range(n_active):
                row = uint64(active[index])
                split = splits[uint32(places[row])]
                gaps[index] = split.border - rounded[split.column & in_use, row]
            unfinished = uint64(0)
            for index in range(n_active):
                row = uint64(active[index])
                node = uint64(uint32(places[row]))
                split, right = splits[node], sign_bit((gaps[index],))
                if is_undecided((gaps[index],)):
                    value, address = rounded[split.column, row], addresses[split.column >> 1]
                    if address > 0:
                        value = double_at((address, row))
                    right = uint64(value != value) & split.column
                    for border in range(border_start[node], border_start[node + uint64(1)]):
                        right ^= uint64(value > borders[border])
                child = split.children[right]
                places[row], active[unfinished] = child, row
                unfinished += uint64(child >= 0)
            n_active = unfinished
        totals = sums[outputs[tree], first_row:]
        for index in range(n_walked):
            row = uint64(walked[index])
            add_leaf((totals, row, table, ~places[row], table.shape[1]))
