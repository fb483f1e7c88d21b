"""The compiled loop of Shapley values, over `WIDTH` rows at a time, with no branch on a row.

At a point t of the quadrature, a split sends the part `share + pull * trust` of a row to its first
child, and the rest to its second. `pull` would make that part 1 or 0, as the row's value decides,
and is 0 once the row has failed an earlier split on the same feature. `trust` rises from 0 to 1
with t. On the way down, a node's slot of `held` is the part of the row that reaches it. On the way
back, it is the mean value of the leaves below.

With Z for the product of the earlier shares on that feature, `trust` is `t / (Z + t (1 - Z))`. The
feature gains `reach * (first child's mean - second's) * pull`, times `Z / (Z + t (1 - Z))²` and the
point's weight.
"""

import numpy as np
from numba import uint64

from calibration.forest.kernel import compiled
from calibration.forest.shapley.doubles import (
    load,
    multiply_add,
    repeated,
    store,
    where_above,
    where_missing,
)
from calibration.forest.shapley.plan import SUBTREE, ShapleyPlan


@compiled
def add_effects(
    plan: ShapleyPlan,
    leaf_value: np.ndarray,
    values: np.ndarray,
    effects: np.ndarray,
    n_features: int,
    n_blocks: int,
    held: np.ndarray,
    pulls: np.ndarray,
    trusts: np.ndarray,
    weights: np.ndarray,
) -> None:
    """`values` and `effects` are blocks x features x `WIDTH`. The last four are scratch."""
    visits, borders, steps, first_visit, first_step, first_point, points, point_weights = plan
    store(pulls, 0, repeated(1.0))  # what a feature's first split on a path finds above it
    for tree in range(len(first_visit) - 1):
        n_points = first_point[tree + 1] - first_point[tree]
        for number in range(first_visit[tree], first_visit[tree + 1]):
            earlier_share = visits[number].earlier_share
            for point in range(n_points):
                t, at = points[first_point[tree] + point], (number - first_visit[tree]) * n_points
                met = earlier_share + t * (1.0 - earlier_share)
                trusts[at + point] = t / met
                weight = point_weights[first_point[tree] + point]
                weights[at + point] = weight * earlier_share / (met * met)

        for block in range(n_blocks):
            for point in range(n_points):
                store(held, point, repeated(1.0))
            for step in range(first_step[tree], first_step[tree + 1]):
                is_down = steps[uint64(step)] >= 0
                number = steps[uint64(step)] if is_down else ~steps[uint64(step)]
                visit = visits[uint64(number)]
                share, column = visit.share, block * n_features + visit.feature
                at = (number - first_visit[tree]) * n_points
                own, first = visit.slot * n_points, 2 * visit.depth * n_points
                second, has_two_subtrees = first + n_points, visit.second_leaf == SUBTREE

                if is_down:
                    value = load(values, column)
                    pull, other = repeated(visit.pull_left), repeated(visit.pull_right)
                    for border in range(visit.first_border, visit.end_border):
                        pull, other = (
                            where_above(value, borders[border], other, pull),
                            where_above(value, borders[border], pull, other),
                        )
                    pull = where_missing(value, visit.pull_missing, pull)
                    has_met_earlier = load(pulls, visit.earlier_depth) * visit.earlier_side
                    pull = where_above(has_met_earlier, 0.0, pull, 0.0)
                    if visit.first_leaf == SUBTREE:
                        store(pulls, visit.depth, pull)
                        for point in range(n_points):
                            reach = load(held, own + point)
                            part = reach * multiply_add(pull, trusts[uint64(at + point)], share)
                            store(held, first + point, part)
                            if has_two_subtrees:
                                store(held, second + point, reach - part)
                        continue
                    # Between two leaves the way back begins at once, and the lead is one number.
                    low = leaf_value[uint64(visit.second_leaf)]
                    rise = leaf_value[uint64(visit.first_leaf)] - low
                    pull, mean, total = pull * rise, low + share * rise, repeated(0.0)
                    for point in range(n_points):
                        reach = load(held, own + point)
                        total = multiply_add(reach, weights[uint64(at + point)], total)
                        below = multiply_add(pull, trusts[uint64(at + point)], mean)
                        store(held, own + point, below)
                else:
                    pull, total = load(pulls, visit.depth), repeated(0.0)
                    leaf = repeated(0.0 if has_two_subtrees else leaf_value[visit.second_leaf])
                    for point in range(n_points):
                        of_second = load(held, second + point) if has_two_subtrees else leaf
                        lead = load(held, first + point) - of_second
                        reach = load(held, own + point)
                        total = multiply_add(reach * lead, weights[uint64(at + point)], total)
                        part = multiply_add(pull, trusts[uint64(at + point)], share)
                        store(held, own + point, multiply_add(part, lead, of_second))
                store(effects, column, multiply_add(total, pull, load(effects, column)))
