"""The check `feed`: tell a broken feed from real drift.

Real customers drift a long way, so the size of a change proves nothing. A feed counts as broken
only where one simple slip explains the change: values that have gone missing, a new scale, renamed
categories, or columns that have swapped places. `n_units` is the number of customers.
"""

from collections.abc import Sequence

import numpy as np

from calibration.calendars import are_periods, is_period, is_running_total
from calibration.checks import FailedCheck
from calibration.errors import listed, shown
from calibration.measures.drift import missing
from calibration.measures.drift.features import FeatureDrift, rough_percent, rounded
from calibration.measures.drift.gaps import FEWEST_ROWS, NEARER, WIDE_GAP, Gaps
from calibration.measures.drift.swaps import find_swaps
from calibration.measures.drift.totals import Bounds, FeatureTotals
from calibration.measures.sample import Sample
from calibration.measures.units import unit_codes
from calibration.parts import ModelParts
from calibration.parts.spread import CategorySpread, NumberSpread, evenly_by_weight
from calibration.scoring.rows import Batch
from calibration.slips import UNIT_FACTORS, unit_changes

_LARGE_FACTOR, _CLOSE_GAP = 60, 0.08
_NO_OVERLAP, _SOME_OVERLAP = 0.95, 0.75  # gaps
_FAR = 10  # times training's range
_LARGEST_COUNT, _MOST_COUNTS = 31, 12
_RENAMED_SHARE = 0.1
_CHECKED_ROWS = 10_000  # of a training sample
_CURE = "Mend the feed, and run again. If the change is here to stay, train a new model."


def check_feed(features: Sequence[FeatureDrift], n_units: float) -> list[FailedCheck]:
    """Judge a feed's used features. Its rows are those of `n_units` customers."""
    if not features or features[0].rows < FEWEST_ROWS:
        return []
    swaps, failures = find_swaps(features, n_units), []
    together = missing.missing_together(features, n_units)
    for drift in features:
        evidence = (
            missing.gone_missing(drift, n_units)
            or together.get(drift.name)
            or _swapped(swaps.get(drift.name))
            or _rescaled(drift, n_units)
            or _renamed(drift, n_units)
            or missing.category_lost(drift, n_units)
            or missing.filled_with_code(drift, n_units)
        )
        if evidence:
            failures.append(FailedCheck("feed", drift.name, evidence, _CURE))
    return failures


def check_sample(
    sample: Sample, model: ModelParts, among: np.ndarray | None = None
) -> list[FailedCheck]:
    """Run the check on the table that a training sample stands for, as a night would.

    `among` marks the rows to judge, of the sample's and then those that were left out.
    """
    weights, of_left_out = sample.feed_weights()
    weights = np.append(weights, np.full(len(sample.left_out), of_left_out))
    rows = np.arange(len(weights)) if among is None else np.flatnonzero(among)
    table = sample.with_left_out().take(rows[evenly_by_weight(weights[rows], _CHECKED_ROWS)])
    used = model.scorer.used
    totals = FeatureTotals.of(Batch.of_table(table, used), used, Bounds.of(model), seed=0)
    units = np.append(sample.units, np.full(len(sample.left_out), "", dtype=object))
    n_units = len(np.unique(unit_codes(units[rows])))
    return check_feed(FeatureDrift.each(model, totals), n_units)


def _swapped(other: str | None) -> str | None:
    """Give the evidence that a column holds the values of the `other` feature, if there is one."""
    if other is None:
        return None
    return (
        f"Its values look like those of {shown(other)} at training, and not like its own, as if "
        "the columns had been swapped."
    )


def _rescaled(drift: FeatureDrift, n_units: float) -> str | None:
    """Give the evidence that a number has a new scale, or a code for missing; or None."""
    spread = drift.spread
    if not isinstance(spread, NumberSpread) or is_running_total(drift.name):
        return None
    # No factor makes or unmakes a zero, so where most rows had that, only the others can tell.
    for tail in (False, True):
        if not tail and not spread.median:
            continue
        gaps = Gaps.of(drift, n_units, tail=tail)
        if not gaps or gaps.beyond_chance < WIDE_GAP:
            continue
        values = gaps.values
        if _are_counts(values, spread) or _is_counter(values, spread, drift):
            continue
        now, then = _range(values[0], values[-1]), _range(spread.low, spread.high)
        ranges = f"Now they are {now}, and at training they were {then}."
        factor = _mending_factor(gaps)
        if factor:
            size = f"{factor:,.0f} times" if factor > 1 else f"1/{1 / factor:,.0f} of"
            return f"Its values are about {size} the usual, as if its unit had changed. {ranges}"
        if _share_far_out(values, spread) > 0.5:
            return (
                "Most of its values lie far outside the usual, as with a new unit or a code for "
                f"missing. {ranges}"
            )
    return None


def _mending_factor(gaps: Gaps) -> float | None:
    """Give the factor by which the values have grown, if undoing it brings them near training's."""
    values, edges = gaps.values, gaps.edges
    factor = min(unit_changes(), key=lambda factor: gaps.to(values / factor))
    gap, gap_left = gaps.of_feed, gaps.to(values / factor)
    size = max(factor, 1 / factor)
    # Real drift may come on top of a slip, but it does not take every row a hundredfold away.
    is_far = size >= _LARGE_FACTOR and gap > _NO_OVERLAP and values[0] < values[-1]
    if is_far and gap_left < _SOME_OVERLAP:
        return factor
    if gap_left > gap / NEARER:
        return None
    # The richest tenth of the customers also look somewhat like all of them, times 10.
    is_inside = np.mean((values > edges[0]) & (values <= edges[-1])) > 0.99
    may_be_a_segment = is_inside and size < _LARGE_FACTOR
    if may_be_a_segment and gap_left > max(_CLOSE_GAP, gaps.chance / 2):
        return None
    return factor


def _are_counts(values: np.ndarray, spread: NumberSpread) -> bool:
    """Say whether a column of whole numbers now has a few small ones: 10 may then follow 1."""
    distinct = np.unique(values)
    every = np.append(distinct, [spread.low, spread.high])
    is_small = spread.low / _FAR <= distinct[-1] and np.abs(distinct).max() <= _LARGEST_COUNT
    return bool(is_small and len(distinct) <= _MOST_COUNTS and _are_whole(every))


def _is_counter(values: np.ndarray, spread: NumberSpread, drift: FeatureDrift) -> bool:
    """Say whether a column is a date counter or a serial number, which rises with no slip."""
    if not _are_whole(np.append(values, [spread.low, spread.high])):
        return False
    distinct = np.unique(values).astype(np.int64)
    if np.gcd.reduce(np.diff(distinct)) >= min(UNIT_FACTORS):  # as a new unit leaves them
        return False
    is_dense = spread.high - spread.low < 10 * (drift.baseline.rows or 0)
    return is_period(drift.name) or (is_dense and len(distinct) > 0.95 * len(values))


def _are_whole(values: np.ndarray) -> bool:
    return bool(((values == values.round()) & (np.abs(values) < 2**53)).all())


def _share_far_out(values: np.ndarray, spread: NumberSpread) -> float:
    """Give the share of values ten ranges outside training's, or under a tenth of its least."""
    margin = _FAR * (spread.high - spread.low)
    # A date such as 202501 is many ranges from 202412, but it keeps its size.
    margin = max(margin, min(abs(spread.low), abs(spread.high)) / 2)
    floor = spread.low - margin
    if spread.low > 0:
        floor = max(floor, spread.low / _FAR)
    return float(np.mean((values < floor) | (values > spread.high + margin)))


def _range(low: float, high: float) -> str:
    if low == high:
        return f"all about {rounded(low, 3)}"
    return f"about {rounded(low, 3)} to {rounded(high, 3)}"


def _renamed(drift: FeatureDrift, n_units: float) -> str | None:
    """Give the evidence that new categories have replaced known ones, one for one; or None."""
    spread, feature = drift.spread, drift.feature
    newly_unknown = drift.part_in("max_unseen_share")
    if not isinstance(spread, CategorySpread) or newly_unknown <= _RENAMED_SHARE:
        return None
    if are_periods(feature.name, [feature.categories[code] for code in spread.codes]):
        return None
    # The last share of each is that of all the rarer values that the model knows.
    then = np.array(spread.shares[:-1])
    now = spread.in_bins(drift.above, drift.rows, drift.nulls)[:-1] / drift.rows
    then[-1] -= drift.baseline.unseen_share[feature.name]
    now[-1] -= drift.unseen / drift.rows
    is_gone = (now < then / 10) & (then > 1e-9)
    gone_share = then[is_gone].sum()
    is_alike = gone_share > newly_unknown / 2 and (1 - min(gone_share, 1)) ** n_units < 0.001
    # One new period or campaign takes the place of many old ones. New names come one for one.
    n_new_values = len(np.unique(drift.sample[drift.sample < 0]))
    if not is_alike or 2 * n_new_values < is_gone.sum():
        return None
    common = zip(spread.codes, is_gone[:-1], strict=False)
    gone = [feature.categories[code] for code, has_gone in common if has_gone]
    return (
        f"{rough_percent(drift.unseen / drift.rows)} of the rows hold values that the model does "
        f"not know, and {listed(gone, 5) or 'those that it knows'} no longer "
        f"{'occurs' if len(gone) == 1 else 'occur'}, as if they had been renamed."
    )
