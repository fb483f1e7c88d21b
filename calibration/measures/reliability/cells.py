"""The fine cells of the prediction, and the sums that are kept for each.

A cell's number never falls as the prediction rises. So the cells' totals give the ranking of the
rows, but for the order within a cell, and any coarser bins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibration.logits import logit

# Cells on each side of 0.5. Near even odds a cell is 1/2048 of a logit wide, which is narrow
# enough for one scan on usual scores.
FINE = 2**15
# A further scan cuts a crowded cell into at most this many parts.
PARTS = 2**15
# The logits between the first and last decile of usual scores, and how much finer cells may be.
_USUAL_RANGE, _MOST_REFINEMENT = 2.5, 16


class Cut(NamedTuple):
    """Cuts some rising `cells` into equal parts, which start at `low` and are `1 / scale` wide."""

    cells: np.ndarray
    low: np.ndarray
    scale: np.ndarray

    def apply(self, cell: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """Give each row's new cell. Those that stay whole are renumbered too."""
        if not len(self.cells):
            return cell * PARTS
        index = np.searchsorted(self.cells, cell).clip(max=len(self.cells) - 1)
        scale = np.where(self.cells[index] == cell, self.scale[index], 0.0)
        part = np.clip((prediction - self.low[index]) * scale, 0, PARTS - 1)
        return cell * PARTS + part.astype(np.int64)


@dataclass(frozen=True)
class Grid:
    """How one scan divides predictions into cells.

    Cells never straddle an edge of `uniform_bins` equal bins, nor one of the rising `bounds`.
    `cuts` has, for each further scan, a `Cut` by the name of each curve.
    """

    uniform_bins: int = 1
    resolution: int = FINE
    cuts: tuple[Mapping[str, Cut], ...] = ()
    bounds: tuple[float, ...] = ()

    @property
    def can_be_cut(self) -> bool:
        """Whether the cells were not widened, and their numbers would still fit in 64 bits."""
        return FINE <= self.resolution <= 2**60 // PARTS ** (len(self.cuts) + 1)

    def widened(self) -> "Grid":
        """Give the next grid to try, where this one gave too many totals."""
        resolution = FINE if self.resolution > FINE else self.resolution // 8
        return replace(self, resolution=resolution)

    def cell(self, prediction: np.ndarray, curve: str = "") -> np.ndarray:
        """Give the cell of each prediction in [0, 1].

        Cells are even in the 16th root of the odds. That is close to their logarithm over any
        range that matters, but it is bounded, and every machine rounds a square root alike.
        """
        near = tail(prediction)
        root = np.sqrt(np.sqrt(np.sqrt(np.sqrt(near / (1.0 - near)))))
        step = (root * self.resolution).astype(np.int64)
        cell = np.where(prediction > 0.5, 2 * self.resolution + 1 - step, step)
        cell += uniform_bin(prediction, self.uniform_bins)
        if self.bounds:
            cell += np.searchsorted(self.bounds, prediction)
        for cuts in self.cuts:
            cell = cuts[curve].apply(cell, prediction)
        return cell


def resolution_for(deciles: Sequence[float]) -> int:
    """Give a resolution at which predictions with these deciles will not crowd their cells.

    A weak model's predictions lie close together, and would otherwise need a second scan. They
    fill no more of the finer cells than usual predictions do of the usual ones.

    >>> resolution_for([0.02, 0.1, 0.5]) // FINE, resolution_for([0.08, 0.1, 0.12]) // FINE
    (1, 8)
    """
    if len(deciles) < 2:
        return FINE
    low, high = logit(np.array([deciles[0], deciles[-1]]))
    refinement = 1
    while refinement < _MOST_REFINEMENT and refinement * (high - low) < _USUAL_RANGE:
        refinement *= 2
    return FINE * refinement


def tail(prediction: np.ndarray) -> np.ndarray:
    """Give the distance to the nearer of 0 and 1. Summing this keeps rare events' precision."""
    return np.minimum(prediction, 1.0 - prediction)


def uniform_bin(prediction: np.ndarray, n_bins: int) -> np.ndarray:
    """Number equal bins as scikit-learn does: an edge of `linspace` belongs to the lower bin.

    >>> uniform_bin(np.array([0.0, 0.1, 0.1000001, 1.0]), 10).tolist()
    [0, 0, 1, 9]
    """
    # From the nearest inner edge, one comparison decides.
    edge = np.minimum((prediction * n_bins + 0.5).astype(np.int64), n_bins - 1)
    is_below = (prediction <= edge * (1.0 / n_bins)) & (prediction > 0)
    return edge - is_below


def terms(
    prediction: np.ndarray, weight: np.ndarray | None, after: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Give what each row adds to its cell's sums. With no weight, `Curve` derives the rest.

    `after` is the row's second prediction where it has two, to be drawn against its first.
    """
    near = tail(prediction)
    sums = {"tail": near, "tail_squared": near * near}
    if after is not None:
        sums |= {"after": after, "after_squared": after * after}
    if weight is None:
        return sums
    return {name: weight * term for name, term in sums.items()} | {
        "weight": weight,
        "weight_squared": weight * weight,
        "variance": weight * weight * near * (1.0 - near),
    }
