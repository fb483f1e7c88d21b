"""Bands of the predictions, each against its own rate.

The safest rows hold few of the events. They can have three times their predicted risk, and still
vanish in the noise of the whole table.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from calibration.logits import sigmoid
from calibration.measures.reliability.curve import Curve

_Numbers = np.ndarray | float
BAND_EDGES = sigmoid(np.arange(-12, 12.5, 0.5))
FEW_ROWS = 3  # so many surprising rows prove nothing
_FALSE_ALARMS = 0.001  # at most, in all bands together


class Band(NamedTuple):
    """The rows whose predictions lie from `low` to `high`.

    `least_gap` is what remains of its gap two standard errors down, over its rarer outcome.
    """

    low: float
    high: float
    rows: int
    mean_prediction: float
    observed_rate: float
    least_gap: float
    gap_in_table: float  # its surplus of positives, without sign, over the whole table's weight


def chance_of(surplus: _Numbers, variance: _Numbers, step: _Numbers) -> np.ndarray:
    """Give how often chance gives so large a surplus, of either sign, where one event adds `step`.

    Where few events are expected, a z score overstates the evidence. Bennett's bound does not.
    """
    excess = np.maximum(np.abs(surplus) * step / variance, 1e-6)
    exponent = variance / step**2 * ((1 + excess) * np.log1p(excess) - excess)
    return np.asarray(2 * ndtr(-np.sqrt(2 * exponent)))


def worst_band(curve: Curve, n_curves: int = 1) -> Band | None:
    """Give the band that is furthest off, of those that are off by more than chance.

    The `n_curves` that are judged together share one allowance for false alarms.
    """
    interval_of_cell = np.unique(np.searchsorted(BAND_EDGES, curve.high), return_inverse=True)[1]
    intervals = np.arange(interval_of_cell.max() + 1)
    first, last = _runs(len(intervals))
    is_inside = (first[:, None] <= intervals) & (intervals <= last[:, None])

    def total(by_cell: np.ndarray) -> np.ndarray:
        return np.asarray(is_inside @ np.bincount(interval_of_cell, by_cell))

    by_interval = curve.effects.at(
        "bands", curve.high[np.searchsorted(interval_of_cell, intervals)]
    )
    effect = np.maximum((is_inside * by_interval).max(axis=1), curve.effects.level)
    mass, expected, positives = map(total, (curve.mass, curve.expected, curve.weight[1]))
    surplus, rarer = positives - expected, np.minimum(expected, mass - expected)
    variance = total(curve.variance.sum(axis=0))
    if curve.class_weights is None:
        # Under uneven weights, the rows that surprise may be heavier than the band's usual row.
        with np.errstate(invalid="ignore"):
            of_negatives, of_positives = (
                total(curve.weight_squared[label]) / total(curve.weight[label]) for label in (0, 1)
            )
        usual = total(curve.weight_squared.sum(axis=0)) / mass
        heaviest = np.fmax(usual, np.where(surplus > 0, of_positives, of_negatives))
        variance = variance * heaviest / usual
    else:
        spread = curve.variance.sum(axis=0) + 1e-300
        heaviest = total(spread * curve.steps()) / total(spread)
    step = effect * heaviest
    variance = effect * variance + 1e-9 * step**2

    is_rare = chance_of(surplus, variance, step) * len(first) * n_curves < _FALSE_ALARMS
    is_off = is_rare & (np.abs(surplus) > FEW_ROWS * step)
    if not is_off.any():
        return None
    least_gap = (np.abs(surplus) - 2 * np.sqrt(variance)) / np.maximum(rarer, 1e-9 * step)
    worst = int(np.where(is_off, least_gap, -np.inf).argmax())
    cells = is_inside[worst][interval_of_cell]
    return Band(
        low=float(curve.low[cells].min()),
        high=float(curve.high[cells].max()),
        rows=int(curve.rows[:, cells].sum()),
        mean_prediction=float(expected[worst] / mass[worst]),
        observed_rate=float(positives[worst] / mass[worst]),
        least_gap=float(least_gap[worst]),
        gap_in_table=float(abs(surplus[worst]) / curve.mass.sum()),
    )


def _runs(n_intervals: int) -> np.ndarray:
    """Give each band's first and last interval, as (2, bands).

    A band is all intervals up to one, all from one, or two neighbours.
    """
    top = n_intervals - 1
    bands = set()
    for index in range(n_intervals):
        bands |= {(0, index), (index, top), (index, min(index + 1, top))}
    return np.array(sorted(bands)).T
