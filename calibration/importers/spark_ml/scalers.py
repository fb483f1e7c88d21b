"""Spark ML's scalers, each with its operations in Spark's own order, so that they round alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Line(NamedTuple):
    """Each entry of a vector becomes `(value - shift) * scale + offset`."""

    shift: np.ndarray
    scale: np.ndarray
    offset: np.ndarray


def _over(numerator: float, spread: np.ndarray) -> np.ndarray:
    """An entry that never varied gets 0."""
    return np.asarray(numerator / np.where(spread == 0, np.inf, spread))


def _centred(centre: Any, spread: Any, centres: bool, scales: bool) -> Line:
    zeros = np.zeros(len(centre))
    scale = _over(1.0, spread.toArray()) if scales else zeros + 1
    return Line(centre.toArray() if centres else zeros, scale, zeros)


def _standard(stage: Any) -> Line:
    return _centred(stage.mean, stage.std, stage.getWithMean(), stage.getWithStd())


def _robust(stage: Any) -> Line:
    return _centred(stage.median, stage.range, stage.getWithCentering(), stage.getWithScaling())


def _min_max(stage: Any) -> Line:
    low, high, least = stage.getMin(), stage.getMax(), stage.originalMin.toArray()
    scale = _over(high - low, stage.originalMax.toArray() - least)
    return Line(least, scale, np.where(scale == 0, (low + high) / 2, low))


def _max_abs(stage: Any) -> Line:
    largest = stage.maxAbs.toArray()
    zeros = np.zeros(len(largest))
    return Line(zeros, 1 / np.where(largest == 0, 1.0, largest), zeros)


SCALERS: dict[str, Callable[[Any], Line]] = {
    "StandardScalerModel": _standard,
    "RobustScalerModel": _robust,
    "MinMaxScalerModel": _min_max,
    "MaxAbsScalerModel": _max_abs,
}
