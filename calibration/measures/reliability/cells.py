"""The fine cells of the prediction over which totals are kept.

A cell's number never falls as the prediction rises. The formula is written once, over a few
operations that numpy and Spark both round exactly alike, so the two agree to the last row.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from calibration.engines import Arithmetic

# Cells on each side of 0.5. Near even odds a cell is 1/2048 of a logit wide: narrow enough
# for one scan on usual scores, and few enough for Spark's hash table to stay in the CPU's cache.
FINE = 2**15
# A further scan cuts a crowded cell into at most this many. Three fit in a 64-bit number.
PARTS = 2**15
MOST_CUTS = 3


@dataclass(frozen=True)
class Grid:
    """How one scan cuts the predictions.

    Cells never straddle an edge of `uniform_bins` equal bins, nor one of the rising `bounds`.
    Each of `cuts` lists cells to be cut again, into equal parts, as (column, cell, low, scale).
    """

    uniform_bins: int = 1
    resolution: int = FINE
    cuts: tuple[pd.DataFrame, ...] = ()
    bounds: tuple[float, ...] = ()


def tail(prediction: Any, math: Arithmetic) -> Any:
    """The distance to the nearer of 0 and 1. Summing this keeps rare events' precision."""
    return math.least(prediction, 1.0 - prediction)


def uniform_bin(prediction: Any, n_bins: int, math: Arithmetic) -> Any:
    """Number equal bins as scikit-learn does: an edge of `linspace` belongs to the lower bin.

    >>> from calibration.engines import NUMPY
    >>> import numpy as np
    >>> uniform_bin(np.array([0.0, 0.1, 0.1000001, 1.0]), 10, NUMPY).tolist()
    [0, 0, 1, 9]
    """
    # From the nearest inner edge, one comparison decides.
    edge = math.least(math.floor(prediction * n_bins + 0.5), n_bins - 1)
    return edge - math.where((prediction <= edge * (1.0 / n_bins)) & (prediction > 0), 1, 0)


def cell(prediction: Any, grid: Grid, math: Arithmetic) -> Any:
    """The cell of a prediction in [0, 1], before any cut.

    The 16th root of the odds is close to their logarithm over any range that matters, but it is
    bounded, and square roots are exact and far quicker than the JVM's logarithm.
    """
    near = tail(prediction, math)
    root = math.sqrt(math.sqrt(math.sqrt(math.sqrt(near / (1.0 - near)))))
    step = math.floor(root * grid.resolution)
    across = math.where(prediction > 0.5, 2 * grid.resolution + 1 - step, step)
    number = across + uniform_bin(prediction, grid.uniform_bins, math)
    return number + math.count_below(grid.bounds, prediction) if grid.bounds else number


def cut(number: Any, prediction: Any, low: Any, scale: Any, math: Arithmetic) -> Any:
    """A cell's number after a cut. `scale` is 0 for a cell that stays whole."""
    part = math.floor((prediction - low) * scale)
    return number * PARTS + math.where(part < 0, 0, math.where(part < PARTS, part, PARTS - 1))
