"""The population stability index, and how much of it chance explains."""

import numpy as np

_LEAST_SHARE = 1e-4  # stands in for an empty bin's share, whose logarithm PSI needs
_SELDOM_DEVIATIONS = 3.3  # standard deviations, which chance passes once in 2,000 times


def psi(counts: np.ndarray, shares: tuple[float, ...]) -> float:
    return _index(np.maximum(counts / counts.sum(), _LEAST_SHARE), np.maximum(shares, _LEAST_SHARE))


def beyond_chance(counts: np.ndarray, shares: tuple[float, ...], training_rows: float) -> float:
    """PSI, less the most that chance plausibly gives. An empty bin counts as half a row."""
    rows = counts.sum()
    now, then = counts / rows, np.array(shares)
    # Where a bin is too rare to show in one of the two samples, they do not differ.
    now = np.maximum(now, np.clip(then, _LEAST_SHARE, max(0.5 / rows, _LEAST_SHARE)))
    then = np.maximum(then, np.clip(now, _LEAST_SHARE, max(0.5 / training_rows, _LEAST_SHARE)))
    # What PSI is on average where nothing has changed.
    usual = float(_freedom(shares) * (1 / rows + 1 / training_rows))
    # The upper tail of chi-squared, by Wilson and Hilferty's cube.
    spread = 2 / (9 * _freedom(shares))
    most = usual * (1 - spread + _SELDOM_DEVIATIONS * spread**0.5) ** 3
    return max(_index(now, then) - most, 0.0)


def _freedom(shares: tuple[float, ...]) -> int:
    return max(int(np.count_nonzero(shares)) - 1, 1)


def _index(now: np.ndarray, then: np.ndarray) -> float:
    return float((now - then) @ np.log(now / then))
