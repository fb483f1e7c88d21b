"""Fit the slope and the shifts of a correction by segment.

Each shift is shrunk by empirical Bayes. The true shifts are taken to come from a mixture of normal
distributions round zero, of many widths, whose weights are fitted (Stephens 2017). So a few bad
segments are corrected in full, while the noise in the many sound ones is left alone.
The calibrator is fitted first, which suits a value that is new to the model. Far segments flatten
its slope, so the correction has a slope of its own.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibration.calibrators import logistic
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.logits import from_logits, sigmoid, to_logits
from calibration.training.design import Design

_MOST_TURNS, _STEEPEST = 10, 10
_ROUNDS = 3  # over several classes
_WIDTHS = np.array([0.0, *(0.02 * 2 ** np.arange(0, 7.5, 0.5))])  # in log odds


@dataclass(frozen=True)
class SegmentRows:
    """Calibrated rows, each in a segment. The last is for missing, and an unseen value is -1."""

    n_segments: int
    segment: np.ndarray
    logits: np.ndarray  # (K, n), as `label` is
    label: np.ndarray
    weight: np.ndarray
    unit: np.ndarray  # shared by the rows of one unit in one segment

    @classmethod
    def of(cls, feature: Feature, probability: np.ndarray, design: Design) -> Self:
        """Put the design's rows, with their `(K, n)` probabilities, into the feature's segments."""
        size = len(feature.categories) + 1
        segment = np.nan_to_num(design.encoded(feature), nan=size - 1).astype(np.int64)
        unit = np.unique(design.unit * (size + 1) + segment, return_inverse=True)[1]
        return cls(size, segment, to_logits(probability), design.label, design.weight, unit)

    def take(self, rows: np.ndarray) -> "SegmentRows":
        arrays = (self.segment, self.logits, self.label, self.weight, self.unit)
        return SegmentRows(self.n_segments, *(array[..., rows] for array in arrays))

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Add up a number of each row by segment."""
        return np.bincount(self.segment, terms, self.n_segments)


def out_of_fold(rows: SegmentRows, folds: list[np.ndarray], *, with_slope: bool) -> np.ndarray:
    """Give `(K, n)` probabilities, each under the correction fitted on the other folds."""
    logits = rows.logits.copy()
    for held in folds:
        slope, shifts = fit(rows.take(~held), with_slope=with_slope)
        logits[:, held] = slope * rows.logits[:, held] + shifts[:, rows.segment[held]]
    return from_logits(np.where(rows.segment == UNSEEN, rows.logits, logits))


def fit(rows: SegmentRows, *, with_slope: bool) -> tuple[float, np.ndarray]:
    """Fit a slope, and outputs x segments of shifts, alternately. The shifts hold the intercept."""
    rows = rows.take(rows.segment != UNSEEN)
    slope, shifts = 1.0, _shifts(rows)
    intercept: np.ndarray | float = 0.0
    if with_slope and shifts.any() and rows.label.any() and not rows.label.all():
        for _ in range(_MOST_TURNS):
            offset = shifts[:, rows.segment]
            new_slope, level = logistic.fit_scale(rows.logits, rows.label, rows.weight, offset)
            if not 1 / _STEEPEST < new_slope < _STEEPEST:
                break
            has_settled = abs(new_slope - slope) < 0.005
            slope, intercept = new_slope, level
            rescaled = to_logits(from_logits(slope * rows.logits + intercept))
            shifts = _shifts(replace(rows, logits=rescaled))
            if has_settled:
                break
    return round(slope, 6), (shifts + intercept).round(6) + 0.0


def _shifts(rows: SegmentRows) -> np.ndarray:
    """Fit outputs x segments of shifts. Several classes are fitted in turn against the rest."""
    if len(rows.label) == 1:
        return np.stack([_shrunk_shifts(rows, rows.logits[0], rows.label[0])])
    shifts, powers = np.zeros((len(rows.label), rows.n_segments)), np.exp(rows.logits)
    total = powers.sum(axis=0)
    surplus = [rows.totals(residual) for residual in rows.weight * (rows.label - powers)]
    worst_first = np.argsort(-(np.square(surplus).sum(axis=1) / (powers @ rows.weight)))
    for code in np.tile(worst_first, _ROUNDS):
        rest = np.maximum(total - powers[code], 1e-15)
        shifts[code] = _shrunk_shifts(rows, rows.logits[code] - np.log(rest), rows.label[code])
        powers[code] = np.exp(rows.logits[code] + shifts[code, rows.segment])
        total = rest + powers[code]
    return shifts


def _shrunk_shifts(rows: SegmentRows, logits: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Fit each segment's shift of one class's log odds, under a penalty that suits its noise."""

    def surplus_and_hessian(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each segment's observed minus expected positives, and its sum of p(1 - p)."""
        p = sigmoid(logits + shifts[rows.segment])
        hessian = rows.totals(rows.weight * (p * (1 - p)))
        return rows.totals(rows.weight * (label - p)), np.maximum(hessian, 1e-100)

    shifts = np.zeros(rows.n_segments)
    surplus, hessian = surplus_and_hessian(shifts)
    noise = _variance_of_surplus(rows, sigmoid(logits), label) / hessian**2
    kept, has_rows = np.zeros(rows.n_segments), noise > 0
    kept[has_rows] = _kept_share((surplus / hessian)[has_rows], noise[has_rows])
    penalty = hessian * (1 - kept) / np.maximum(kept, 1e-12)
    for _ in range(50):  # Newton's method
        step = np.clip((surplus - penalty * shifts) / (hessian + penalty), -1, 1)
        shifts += step
        if np.abs(step).max() < 1e-6:
            break
        surplus, hessian = surplus_and_hessian(shifts)
    return shifts.round(6) + 0.0


def _variance_of_surplus(rows: SegmentRows, p: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Give the variance of each segment's surplus if `p` were true, times the design effect."""
    residual = rows.weight * (label - p)
    design_effect = max((np.bincount(rows.unit, residual) ** 2).sum() / (residual**2).sum(), 1.0)
    return design_effect * rows.totals(rows.weight**2 * p * (1 - p))


def _kept_share(raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Give each segment's empirical Bayes shrinkage factor, from its raw shift and its variance."""
    variance = noise[:, None] + _WIDTHS**2
    log_density = -0.5 * (raw[:, None] ** 2 / variance + np.log(variance))
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weights = np.ones(len(_WIDTHS))
    for _ in range(200):  # expectation and maximisation, with one made-up segment that is sound
        belief = density * weights / (density @ weights)[:, None]
        weights = belief.sum(axis=0) + (_WIDTHS == 0) + 1e-12
    return (belief * _WIDTHS**2 / variance).sum(axis=1)
