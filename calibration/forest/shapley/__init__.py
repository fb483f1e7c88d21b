"""Exact Shapley values of a forest's sum of leaves: path-dependent TreeSHAP (Lundberg et al. 2020).

A leaf's *cover* is the share of the reference population that reaches it.

A Shapley value is an average over orders of the features. It can be written as an integral over t
from 0 to 1, where each other feature is known with the chance t. The integrand is a polynomial, so
Gauss-Legendre quadrature gives it exactly, with half as many points as a tree's longest path has
features (Wettenstein, Mitchell and Yu 2026).
"""

from collections.abc import Sequence

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.plan import aligned
from calibration.forest.shapley.plan import plan

_CHUNK_VALUES = 2**14  # with as many effects, they stay in the CPU's second cache


class Shapley:
    """A forest that is ready to be explained, on one thread. Threads may share it."""

    def __init__(self, forest: Forest, leaf_cover: np.ndarray) -> None:
        self._plan = plan(forest, leaf_cover)
        self._n_slots = 2 * int(self._plan.visits["depth"].max(initial=0)) + 2
        points = np.diff(self._plan.first_point)
        self._n_points = int(points.max(initial=0))
        self._n_constants = int((points * np.diff(self._plan.first_visit)).max(initial=0))

    def effects(
        self, leaf_value: np.ndarray, columns: Sequence[np.ndarray], n_rows: int
    ) -> np.ndarray:
        """Used features x rows. `columns` are as a `Runner` takes them."""
        # Imported here, so that a run without reasons never compiles it.
        from calibration.forest.shapley.doubles import WIDTH
        from calibration.forest.shapley.kernel import add_effects

        n_features = len(columns)
        chunk = WIDTH * max(8, _CHUNK_VALUES // max(n_features, 1) // WIDTH)
        scratch = (
            aligned(np.empty(self._n_slots * self._n_points * WIDTH)),
            aligned(np.empty(self._n_slots * WIDTH)),
            *np.empty((2, self._n_constants)),
        )
        found = np.empty((n_features, n_rows))
        by_feature = np.zeros((n_features, chunk))
        for start in range(0, n_rows if n_features else 0, chunk):
            count = min(chunk, n_rows - start)
            for row, column in zip(by_feature, columns, strict=True):
                row[:count] = column[start : start + count]
            values = aligned(by_feature.reshape(n_features, -1, WIDTH).swapaxes(0, 1))
            effects = aligned(np.zeros(len(values)))
            n_blocks = -(-count // WIDTH)
            add_effects(self._plan, leaf_value, values, effects, n_features, n_blocks, *scratch)
            in_rows = effects.reshape(-1, n_features, WIDTH).swapaxes(0, 1)
            found[:, start : start + count] = in_rows.reshape(n_features, -1)[:, :count]
        return found
