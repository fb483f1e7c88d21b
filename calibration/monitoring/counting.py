"""The compiled loop that counts a column's values above each of a few bounds."""

import numpy as np
from numba import types

from calibration.forest.kernel import compiled

_BLOCK = 2048  # values, which stay in the CPU's first cache while each bound is tried


def counts(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How many of the values are known, and then how many lie above each bound."""
    found = np.zeros(len(bounds) + 1, dtype=np.int64)
    _add_counts(np.ascontiguousarray(values, dtype=np.float64), bounds, found)
    return found


@compiled
def _add_counts(values: np.ndarray, bounds: np.ndarray, found: np.ndarray) -> None:
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        known = 0
        for row in range(len(block)):
            known += block[row] == block[row]
        found[0] += known
        for place in range(len(bounds)):
            bound, above = bounds[place], 0
            for row in range(len(block)):
                above += block[row] > bound
            found[place + 1] += above


# Once, for Arrow's read-only arrays and for any others alike.
_DOUBLES = types.Array(types.float64, 1, "C", readonly=True, aligned=False)
_add_counts.compile((_DOUBLES, _DOUBLES, types.int64[::1]))
_add_counts.disable_compile()
