"""Chance where weights depend on the label, as when they undo the thinning of one class.

A row's residual has the variance w² p (1 - p) only if its weight would have been the same under
the other label. Given that a row was kept, the variance is w1 w0 p (1 - p), where w1 and w0 are
its weights as a positive and as a negative. A row shows one of the two, and the usual weight of
the other class stands in for the other.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from calibration.measures.reliability.bands import BAND_EDGES
from calibration.measures.reliability.curve import Curve

_LEAST_FACTOR = 1.2  # between the classes' weights. A smaller one hardly changes a variance.
_STANDARD_ERRORS = 3
_FEWEST_ROWS = 30  # of a class, for a segment to tell that class's weight by itself


def allow_for_thinning(groups: Sequence[Mapping[str, Curve]]) -> None:
    """Give the curves their `class_weights`, where these differ. The whole table comes first."""
    whole = groups[0]
    whole_is_thinned = any(map(_weight_follows_label, whole.values()))
    for curves in groups:
        if not whole_is_thinned and not any(map(_weight_follows_label, curves.values())):
            continue
        for name, curve in curves.items():
            has_enough = curve.rows.sum(axis=1) >= _FEWEST_ROWS
            weights = np.where(has_enough, _class_weights(curve), _class_weights(whole[name]))
            if not np.isnan(weights).any():
                curve.class_weights = weights


def _weight_follows_label(curve: Curve) -> bool:
    """Say whether the classes' weights differ beyond chance, among rows with like predictions.

    An exposure may rise and fall with the prediction, and yet not depend on the label. So the
    classes are compared within bands, and the bands are pooled as by Mantel and Haenszel.
    """
    band = np.searchsorted(BAND_EDGES, curve.high)
    rows = np.array([np.bincount(band, of_label) for of_label in curve.rows])
    weight = np.array([np.bincount(band, of_label) for of_label in curve.weight])
    is_mixed = rows.all(axis=0)
    if not is_mixed.any():
        return False
    rows, weight = rows[:, is_mixed], weight[:, is_mixed]
    pairs = rows.prod(axis=0) / rows.sum(axis=0)
    of_negatives, of_positives = (weight / rows) @ pairs
    difference = abs(np.log(of_negatives / of_positives))
    relative_variance = max(_unevenness(curve).max() - 1, 0.0)
    standard_error = np.sqrt(relative_variance * curve.effects.unit_rows / pairs.sum())
    return bool(difference > max(np.log(_LEAST_FACTOR), _STANDARD_ERRORS * standard_error))


def _class_weights(curve: Curve) -> np.ndarray:
    """Give the usual weight of a negative and of a positive, or NaN for a class with no rows.

    Heavy rows count for more in it. A few events seldom include a heavy row, so where the weights
    of the rarer class vary at all, they are taken to vary as much as those of the other.
    """
    rows = curve.rows.sum(axis=1)
    with np.errstate(invalid="ignore"):
        mean = curve.weight.sum(axis=1) / rows
        unevenness = _unevenness(curve)
    rarer = rows.argmin()
    if unevenness[rarer] > 1 + 1e-9:
        unevenness[rarer] = unevenness.max()
    return np.asarray(mean * unevenness)


def _unevenness(curve: Curve) -> np.ndarray:
    """Give each class's mean squared weight over its squared mean weight: 1 if all are equal."""
    rows, weight = curve.rows.sum(axis=1), curve.weight.sum(axis=1)
    return np.asarray(rows * curve.weight_squared.sum(axis=1) / weight**2)
