"""The slips of the check `feed` that concern missing values. Each gives its evidence, or None."""

from collections.abc import Sequence

import numpy as np

from calibration.errors import listed
from calibration.measures.drift.features import FeatureDrift, rough_percent, rounded
from calibration.measures.drift.gaps import FEWEST_ROWS
from calibration.measures.drift.totals import WORD_FOR_MISSING
from calibration.parts.spread import CategorySpread, NumberSpread

_SELDOM_MISSING, _OFTEN_MISSING = 0.01, 0.05  # shares of the rows at training
_FEWEST_TOGETHER, _MANY_TOGETHER = 3, 0.2  # features, and a share of the rows
_MUCH_LOST, _LARGE_RISE = 0.1, 0.35  # of the rows
_CLEAR_RISE = 5  # standard errors
_BY_CHANCE = 0.001
_FAILED_JOIN = "A join may have failed, or a source may be late."


def gone_missing(drift: FeatureDrift, n_units: float) -> str | None:
    """Find a feature that has lost its values."""
    then, now = _shares(drift)
    if drift.feature.kind == "category":
        now = min(now + float(np.mean(drift.sample == WORD_FOR_MISSING)), 1.0)
    rise, error = now - then, np.sqrt(then * (1 - then) / n_units)
    has_lost_half = rise >= (1 - then) / 2 and rise > max(_LARGE_RISE, _CLEAR_RISE * error)
    is_lost = rise >= 0.5 or has_lost_half or (now == 1 and then <= 0.8)
    # A few customers, with many rows each, may all lack a value that some always did.
    is_chance = n_units < FEWEST_ROWS and then**n_units > _BY_CHANCE
    if not is_lost or is_chance:
        return None
    return (
        f"It is missing in {rough_percent(now)} of the rows, and was in {rough_percent(then)} at "
        f"training. {_FAILED_JOIN}"
    )


def missing_together(features: Sequence[FeatureDrift], n_units: float) -> dict[str, str]:
    """Find features that are newly missing in the same rows, and give the evidence by their names.

    New customers lack several features too, but not one that every customer has had.
    """
    gappy = []
    for drift in features:
        then, now = _shares(drift)
        if now - then > _MANY_TOGETHER:
            gappy.append(drift)
    if len(gappy) < _FEWEST_TOGETHER or n_units < FEWEST_ROWS:
        return {}
    is_missing = np.isnan([drift.sample for drift in gappy])
    patterns, rows = np.unique(is_missing, axis=1, return_counts=True)
    rows[patterns.sum(axis=0) < _FEWEST_TOGETHER] = 0
    share = rows.max() / is_missing.shape[1]
    lost = [gappy[index] for index in np.flatnonzero(patterns[:, rows.argmax()])]
    if share <= _MANY_TOGETHER or min(_shares(drift)[0] for drift in lost) > _SELDOM_MISSING:
        return {}
    names = [drift.name for drift in lost]
    evidence = (
        f"About {rough_percent(share)} of the rows lack all of {listed(names, 5)}, as next to "
        f"none did at training. {_FAILED_JOIN}"
    )
    return dict.fromkeys(names, evidence)


def category_lost(drift: FeatureDrift, n_units: float) -> str | None:
    """Find common categories that now arrive as missing, as `NA` does from a careless reader."""
    spread = drift.spread
    then, now = _shares(drift)
    if not isinstance(spread, CategorySpread) or now - then <= _MUCH_LOST:
        return None
    n_common = len(spread.shares) - 2
    usual = np.array(spread.shares[:n_common])
    found = spread.in_bins(drift.above, drift.rows, drift.nulls)[:n_common] / drift.rows
    gone = np.flatnonzero(found < usual / 10)
    if not _stands_for(now - then, usual[gone].sum(), n_units):
        return None
    names = [drift.feature.categories[spread.codes[index]] for index in gone]
    return (
        f"It is missing in {rough_percent(now)} of the rows, and was in {rough_percent(then)} at "
        f"training, while next to no row holds {listed(names, 5)} any longer. That may have been "
        "read as missing."
    )


def filled_with_code(drift: FeatureDrift, n_units: float) -> str | None:
    """Find a number whose missing values now arrive as one code outside training's range."""
    spread, values = drift.spread, drift.sample
    then, now = _shares(drift)
    if not isinstance(spread, NumberSpread) or then < _OFTEN_MISSING or now >= then / 10:
        return None
    codes, rows = np.unique(
        values[(values < spread.low) | (values > spread.high)], return_counts=True
    )
    share = rows.max(initial=0) / len(values)
    if not _stands_for(share, then, n_units):
        return None
    return (
        f"It was missing in {rough_percent(then)} of the rows at training. Now about "
        f"{rough_percent(share)} hold {rounded(codes[rows.argmax()], 6)} instead, which none did "
        "then, as if missing values had been filled with it."
    )


def _shares(drift: FeatureDrift) -> tuple[float, float]:
    """Give a feature's share of missing values at training, and now."""
    return drift.baseline.null_share[drift.name], drift.nulls / drift.rows


def _stands_for(come: float, gone: float, n_units: float) -> bool:
    """Say whether one share of the rows has taken the place of a like one, beyond chance."""
    return gone / 2 < come < 2 * gone and (1 - min(gone, 1)) ** n_units < _BY_CHANCE
