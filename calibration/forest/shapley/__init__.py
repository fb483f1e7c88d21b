"""Compute the exact Shapley values of a forest's sum of leaves, which are the features' *effects*.

They are those of path-dependent TreeSHAP (Lundberg et al. 2020). A leaf's *cover* is the share of
the reference population that reaches it.

A Shapley value is an average over orders of the features. It can be written as an integral over t
from 0 to 1, where each other feature is known with the chance t. The integrand is a polynomial, so
Gauss-Legendre quadrature gives it exactly, with half as many points as a tree's longest path has
features (Wettenstein, Mitchell and Yu 2026).
"""

from collections.abc import Sequence
from math import ceil

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.plan import aligned, aligned_zeros
from calibration.forest.shapley.plan import plan

_CHUNK_VALUES = 2**14  # with as many effects, they stay in the CPU's second cache


class Shapley:
    """A forest that is ready to be explained. Each call uses one thread; threads may share it."""

    def __init__(self, forest: Forest, leaf_cover: np.ndarray) -> None:
        self._plan = plan(forest, leaf_cover)
        # The kernel's scratch arrays must be large enough for any one tree.
        points_by_tree = np.diff(self._plan.first_point)
        visits_by_tree = np.diff(self._plan.first_visit)
        self._n_slots = 2 * int(self._plan.visits["depth"].max(initial=0)) + 2
        self._n_points = points_by_tree.max(initial=0)
        self._n_constants = (points_by_tree * visits_by_tree).max(initial=0)

    def effects(
        self, leaf_value: np.ndarray, columns: Sequence[np.ndarray], n_rows: int
    ) -> np.ndarray:
        """Give each feature's effect on each row's sum of `leaf_value`: used features x rows.

        `leaf_value` has one number for each leaf, and `columns` are as a `Runner` takes them.
        """
        # Imported here, so that a run without reasons never compiles it.
        from calibration.forest.shapley.doubles import WIDTH
        from calibration.forest.shapley.kernel import add_effects

        n_features = len(columns)
        result = np.empty((n_features, n_rows))
        if not n_features:
            return result
        chunk_rows = WIDTH * max(8, _CHUNK_VALUES // n_features // WIDTH)
        chunk = np.zeros((n_features, chunk_rows))
        held = aligned_zeros(self._n_slots * self._n_points * WIDTH)
        pulls = aligned_zeros(self._n_slots * WIDTH)
        trusts, weights = np.empty((2, self._n_constants))
        for start in range(0, n_rows, chunk_rows):
            count = min(chunk_rows, n_rows - start)
            for feature, column in enumerate(columns):
                chunk[feature, :count] = column[start : start + count]
            # The kernel takes and gives blocks x features x `WIDTH`.
            values = aligned(chunk.reshape(n_features, -1, WIDTH).swapaxes(0, 1))
            effects = aligned_zeros(len(values))
            n_blocks = ceil(count / WIDTH)
            add_effects(
                self._plan,
                leaf_value,
                values,
                effects,
                n_features,
                n_blocks,
                held,
                pulls,
                trusts,
                weights,
            )
            by_feature = effects.reshape(-1, n_features, WIDTH).swapaxes(0, 1)
            result[:, start : start + count] = by_feature.reshape(n_features, -1)[:, :count]
        return result
