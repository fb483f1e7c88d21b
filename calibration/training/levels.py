"""The level of the log odds over time: each period's own, and the one to expect next.

Logits and labels are `(K, n)`. A level is a shift of the logits, with a number for each output.
"""

from itertools import product

import numpy as np

from calibration.calibrators import logistic
from calibration.logits import all_classes, from_logits, row_losses

_PULL = 0.25  # on a level towards 0, in rows: it keeps finite that of a group which lacks a class
_TURNS = 4
_FEWEST_EVENED = 30  # rows of the rarer classes. On fewer, the groups' levels would be noise.
_FARTHEST = 5.0  # that a level is evened out, in log odds
# Standard deviations in log odds: of the level's walk from period to period, and of a passing jolt.
_STEPS = (0.0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)
_JOLTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)
# The prior odds of none, against each other size. A change is taken to last, until one has not.
_NO_WALK, _NO_JOLTS = 7, 50


def by_group(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: np.ndarray, n_groups: int
) -> np.ndarray:
    """Fit outputs x groups of levels, at which each group expects as many of a class as it has.

    `label` may hold probabilities. A group with no rows gets 0.
    """

    def totals(terms: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(group, weight * term, n_groups) for term in terms])

    # A rare class's rows weigh little where the others were thinned.
    pull = _PULL * float(np.quantile(weight, 0.01))
    if label.dtype != bool:  # probabilities lack no class
        pull /= 100
    levels = np.zeros((len(label), n_groups))
    # Each class's step ignores the others', and together they would overshoot.
    damping = 1.0 if len(label) == 1 else 0.5
    for _ in range(50):  # Newton's method
        p = from_logits(logits + levels[:, group])
        step = (totals(label - p) - pull * levels) / (totals(p * (1 - p)) + pull)
        levels += damping * np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-4:
            break
    return levels


def overall(logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit one level for all rows, as `(K, 1)`."""
    return by_group(logits, label, weight, np.zeros(len(weight), np.int64), 1)


def within_groups(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit one slope, never negative, and a level for each group.

    Give the fitted logits, and each row's level as it differs from the mean of all. Both are
    `(K, n)`.
    """
    n_groups = int(group.max()) + 1
    mass = np.maximum(np.bincount(group, weight), 1e-300)
    # About its group's mean, a logit says little of the level, so that a few turns are enough.
    means = np.array([np.bincount(group, weight * row) / mass for row in logits])[:, group]
    centred = logits - means
    slope, intercept = logistic.fit_scale(centred, label, weight)
    for _ in range(_TURNS):
        levels = by_group(slope * centred + intercept, label, weight, group, n_groups)[:, group]
        slope, intercept = logistic.fit_scale(centred, label, weight, levels)
        slope = max(slope, 0.0)
    own = levels + intercept - slope * means
    return slope * logits + own, own - np.average(own, 1, weight, keepdims=True)


def evened_weight(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """Reweigh each group's classes so that all groups have one level.

    Any calibrator that is fitted under these weights takes its shape from within the groups.
    """
    counts = all_classes(label).sum(axis=1)
    if counts.sum() - counts.max() < _FEWEST_EVENED:
        return weight
    fitted, levels = within_groups(logits, label, weight, group)
    levels = np.clip(levels, -_FARTHEST, _FARTHEST)
    evened = weight * np.exp(-(levels * label).sum(axis=0))
    # Each group keeps its sum of residuals, so that one of few events has no more say than before.
    residual = 1.001 - np.exp(-row_losses(from_logits(fitted), label))
    before, after = (np.bincount(group, residual * of_rows)[group] for of_rows in (weight, evened))
    evened *= before / after
    return np.asarray(evened * weight.mean() / evened.mean())


def drift(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, period: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Give the `(K, 1)` shift to the latest level, for logits that are right over all periods.

    `period` numbers two or more periods in order, of which none is empty.
    """
    n_periods = int(period.max()) + 1
    levels = by_group(logits, label, weight, period, n_periods)
    variance = _variances(logits, label, weight, period, n_periods)
    if len(label) > 1:
        # Only differences between classes count. Measured from the mean, the large ones hold still.
        shares = np.average(label, 1, weight, keepdims=True)
        levels = levels - (shares * levels).sum(axis=0)
        variance = variance * (1 - shares) ** 2 + 1e-12
    times = np.bincount(period, time) / np.bincount(period)
    return np.array([[latest(*pair, times)] for pair in zip(levels, variance, strict=True)])


def _variances(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: np.ndarray, n_groups: int
) -> np.ndarray:
    """Give the sampling variances of `by_group`, if these logits were true. No group is empty."""
    by_output = []
    for p, is_member in zip(from_logits(logits), label, strict=True):
        # A weight may depend on the label, as where it undoes thinning.
        of_member, of_other = (_typical(weight[rows]) for rows in (is_member, ~is_member))
        spread = weight * p * (1 - p)
        noise = np.bincount(group, spread * ((1 - p) * of_member + p * of_other), n_groups)
        by_output.append((noise + 1e-12) / (np.bincount(group, spread, n_groups) + 1e-12) ** 2)
    return np.array(by_output)


def _typical(weight: np.ndarray) -> float:
    """Give the weight of the row that holds a random unit of all the weight."""
    return float(weight @ weight / weight.sum()) if len(weight) else 1.0


def latest(levels: np.ndarray, variance: np.ndarray, times: np.ndarray) -> float:
    """Estimate how far the level now lies from the mean of one output's `levels`, in time order.

    The true level is taken to walk at random, and each period to add a passing jolt and its
    sampling noise: a local level model. A Kalman filter runs for each size of step and of jolt, and
    the results are averaged by their likelihood. So few rows, or no drift, move the level little.
    """
    step, jolt = np.array(list(product(_STEPS, _JOLTS))).T ** 2
    log_belief = np.log(np.where(step, 1, _NO_WALK) * np.where(jolt, 1, _NO_JOLTS))
    level, doubt = np.full(len(step), levels[0]), variance[0] + jolt
    waits = np.diff(times) / np.diff(times).mean()
    for seen, noise, wait in zip(levels[1:], variance[1:], waits, strict=True):
        doubt = doubt + step * wait
        total = doubt + jolt + noise
        log_belief -= 0.5 * (np.log(total) + (seen - level) ** 2 / total)
        level = level + doubt / total * (seen - level)
        doubt = doubt * (jolt + noise) / total
    expected = np.average(level, weights=np.exp(log_belief - log_belief.max()))
    shift = expected - np.average(levels, weights=1 / variance)
    # Periods that lack a class lie so far out that they would carry it past every real one.
    return float(np.clip(shift, min(levels.min(), 0), max(levels.max(), 0)))
