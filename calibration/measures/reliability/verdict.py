"""Judge whether predictions can be taken as probabilities, whatever the report's bins.

Five tests ask whether the gap is more than chance: of the level, the slope, the running sum of
residuals, ECE over fixed bins, and bands of the logit. Those that say yes tell how large it is.

Each fails a true model once in 1,000 runs. That is at 3.3 standard errors for the level, for the
slope once the level is made right, and for ECE above its noise; and at 3.7 for the range of the
running sum. The bands share their one chance, and each is held to the tolerance of its own rate,
after two standard errors are taken off its gap. Where none fails, the rows are too few if chance
alone gives an ECE of over 2.5 times the smallest gap that matters.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from calibration.calibrators import logistic
from calibration.logits import sigmoid
from calibration.measures.reliability.bands import FEW_ROWS, Band, chance_of, worst_band
from calibration.measures.reliability.curve import Curve

# Standard deviations beyond which a gap is not put down to chance. Reports have many segments.
CHANCE = 3.3
_RANGE_BY_CHANCE = 3.7  # as seldom passed by the range of a random walk (Kuiper's statistic)
_GRADE_FALSE_ALARMS = 0.005  # a grade has one test, which may fail as often as the five together
_POINTS = 0.02  # a gap that matters whatever the tolerance
_EQUAL_WIDTHS, _EQUAL_WEIGHTS = 20, 10


class Verdict(IntEnum):
    """The answers, from best to worst. On the rows that a model has `SEEN`, there is no telling."""

    GOOD = 0
    UNSURE = 1
    CLOSE = 2
    OFF = 3
    SEEN = 4

    @property
    def words(self) -> str:
        words = ("calibrated", "too few rows", "slightly off", "not calibrated", "training rows")
        return words[self]

    @property
    def sign(self) -> str:
        return "✓?~✗!"[self]


class Judgement(NamedTuple):
    """A verdict, with its grounds.

    `gap` is the mean distance from the truth that chance does not explain. `band` is given where
    it alone decides the verdict.
    """

    verdict: Verdict
    gap: float = 0.0
    slope_is_off: bool = False
    band: Band | None = None


class _BinnedError(NamedTuple):
    """ECE, with the mean and the standard deviation that chance alone would give it."""

    ece: float
    noise: float
    spread: float


def gap_that_matters(mean_prediction: float, tolerance: float) -> float:
    """Give the smallest gap that matters: 2 points, or a share of the rarer outcome's rate."""
    return min(_POINTS, tolerance * min(mean_prediction, 1 - mean_prediction))


def judge(curve: Curve, tolerance: float, n_curves: int = 1) -> Judgement:
    """Judge a curve. The `n_curves` that are judged together share the false alarms of one."""
    whole = _as_a_whole(curve, tolerance, n_curves)
    if whole.verdict == Verdict.OFF:
        return whole
    band = worst_band(curve, n_curves)
    if not band:
        return whole
    verdict = Verdict.OFF if band.least_gap > tolerance else Verdict.CLOSE
    if verdict == whole.verdict:
        return whole
    return Judgement(verdict, max(whole.gap, band.gap_in_table), whole.slope_is_off, band)


def judge_grade(grade: pd.Series, tolerance: float) -> Verdict:
    """Judge one row of `bins.of_grades` by its observed rate alone, with Jeffreys' test."""
    gap, step = abs(grade.observed_rate - grade.mean_prediction), 1 / grade.effective_rows
    matters = gap_that_matters(grade.mean_prediction, tolerance)
    variance = grade.expected_variance + 1e-9 * step**2
    jeffreys = 2 * min(grade.jeffreys_p, 1 - grade.jeffreys_p)
    # That test goes by the weights that were seen. The bound also knows those that were due.
    bound = chance_of(gap, variance, step)
    if max(jeffreys, bound / 2) < _GRADE_FALSE_ALARMS and gap > FEW_ROWS * step:
        return Verdict.OFF if gap > matters else Verdict.CLOSE
    is_suspect = gap > matters and not grade.rate_low <= grade.mean_prediction <= grade.rate_high
    could_hide = np.sqrt(2 / np.pi * variance) > 2.5 * matters
    return Verdict.UNSURE if is_suspect or could_hide else Verdict.GOOD


def _as_a_whole(curve: Curve, tolerance: float, n_curves: int) -> Judgement:
    """Judge a curve by the four tests that look at all of its rows."""
    chance, range_by_chance = -ndtri(ndtr(-np.array([CHANCE, _RANGE_BY_CHANCE])) / n_curves)
    total = curve.mass.sum()
    residual = (curve.weight[1] - curve.expected) / total
    centred = curve.logits() - curve.mean_logit()
    variance = curve.variance.sum(axis=0) / total**2
    level_excess = curve.effects.level * _heavy_misses(curve, 1.0)
    slope_excess = curve.effects.slope * _heavy_misses(curve, centred**2)
    excess = max(level_excess, slope_excess)

    share_below = (np.cumsum(curve.mass) - curve.mass / 2) / total
    by_width = _binned(np.ceil(curve.high * _EQUAL_WIDTHS - 1e-9), residual, variance * excess)
    by_weight = _binned(share_below * _EQUAL_WEIGHTS, residual, variance * excess)
    walk = np.ptp(np.cumsum(np.append(0.0, residual)))

    gaps = []
    if abs(residual.sum()) > chance * np.sqrt(variance.sum() * level_excess):
        gaps.append(abs(residual.sum()))
    slope_is_off = _slope_is_off(curve, slope_excess, chance)
    if slope_is_off:
        gaps.append(_gap_to_best_line(curve))
    if walk > range_by_chance * np.sqrt(variance.sum() * excess):
        gaps.append(walk)
    if by_width.ece - by_width.noise > chance * by_width.spread:
        gaps.append(by_width.ece - by_width.noise)

    matters = gap_that_matters(curve.expected.sum() / total, tolerance)
    # With a handful of events expected, one more is many standard errors but proves nothing.
    independent_rows = total**2 / (curve.mass @ curve.steps()) / excess
    if gaps and max(by_width.ece, by_weight.ece, *gaps) * independent_rows > FEW_ROWS:
        gap = max(by_width.ece - by_width.noise, by_weight.ece - by_weight.noise, *gaps)
        return Judgement(Verdict.OFF if gap > matters else Verdict.CLOSE, gap, slope_is_off)
    could_hide = max(by_width.noise, by_weight.noise) > 2.5 * matters
    verdict = Verdict.UNSURE if could_hide or gaps else Verdict.GOOD
    return Judgement(verdict, by_width.ece - by_width.noise)


def _slope_is_off(curve: Curve, excess: float, chance: float) -> bool:
    """Say whether the residuals tilt along the logit by more than `chance` standard errors.

    The level is made right first, or a mere shift of the logit would pass for a wrong slope.
    `excess` multiplies the variance.
    """
    logits = curve.logits()
    if len(logits) < 2 or not curve.weight.sum(axis=1).all():
        return False
    levelled = sigmoid(logits + np.log(curve.odds_factor()))
    information = levelled * (1 - levelled)
    centred = logits - np.average(logits, weights=curve.mass * information + 1e-300)
    variance = centred**2 @ (curve.weight_products * information)
    tilt = centred @ (curve.weight[1] - curve.mass * levelled)
    return bool(abs(tilt) > chance * np.sqrt(variance * excess))


def _heavy_misses(curve: Curve, leverage: np.ndarray | float) -> float:
    """Give how many times heavier the rows behind the residuals are than expected; at least 1.

    Under uneven weights, one heavy event is many standard errors. With equal weights this is 1.
    """
    prediction = curve.expected / curve.mass
    squared_residual = leverage * np.array([prediction, 1 - prediction]) ** 2
    expected = leverage * prediction * (1 - prediction)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = (curve.weight_squared * squared_residual).sum()
        if curve.class_weights is not None:
            return float(np.fmax(squares / (leverage * curve.variance).sum(), 1.0))
        seen = squares / (curve.weight * squared_residual).sum()
        usual = (curve.weight_squared * expected).sum() / (curve.weight * expected).sum()
        return float(np.fmax(seen / usual, 1.0))


def _binned(position: np.ndarray, residual: np.ndarray, variance: np.ndarray) -> _BinnedError:
    """Give ECE over the bins that the whole part of each cell's `position` numbers."""
    bins = position.astype(np.int64).clip(0)
    # The absolute value of a normal error has the mean sqrt(2 / pi) and the variance 1 - 2 / pi.
    return _BinnedError(
        ece=np.abs(np.bincount(bins, residual)).sum(),
        noise=np.sqrt(2 / np.pi * np.bincount(bins, variance)).sum(),
        spread=np.sqrt((1 - 2 / np.pi) * variance.sum()),
    )


def _gap_to_best_line(curve: Curve) -> float:
    """Give the mean distance between the predictions and their best line in log odds."""
    rate, logits = curve.weight[1] / curve.mass, curve.logits()
    line = rate
    if curve.weight.sum(axis=1).all():
        (slope,), intercept = logistic.fit([logits], rate, curve.mass)
        line = sigmoid(slope * logits + intercept)
    return float(np.abs(line * curve.mass - curve.expected).sum() / curve.mass.sum())
