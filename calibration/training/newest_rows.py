"""With a time, a model's level comes from its newest rows. Make sure that they can bear that.

They cannot if they are only a few, as a snapshot that is half loaded or a mistyped year leaves
them, or if their labels have not arrived.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calibration.checks import FailedCheck
from calibration.errors import counted, option
from calibration.measures.sample import Sample
from calibration.outcome import Outcome
from calibration.timing import Periods, day_number

_THIN_SHARE, _THIN_ROWS, _ALWAYS_THIN = 0.1, 100, 0.01  # shares of a usual period
_FAR_GAPS, _FAR_DAYS = 3, 45
_MANY_DUE, _TELLING = 30, 10  # rows
_NEXT_TO_NONE, _FAR_FEWER = 0.1, 0.5  # of those that were due
_FALLING, _HAS_FALLEN = 0.8, 0.9  # of the rate of the period before, and of the lowest earlier one
_SETTLED = 0.75  # the first periods, as a share of all
_CLEAR_GAP = 4  # standard errors


def with_thin_end_pooled(sample: Sample) -> Sample:
    """Give the rows of the last periods the time of the one before, while they are very few.

    The sample's `last_time` is the true one, but for such rows that lie far from all others.
    """
    if sample.time is None:
        return sample
    time = sample.time
    period = Periods.of(time).index(time)
    rows = np.bincount(period)
    usual = np.median(rows[period])
    fewest = max(min(_THIN_SHARE * usual, _THIN_ROWS), _ALWAYS_THIN * usual)
    last_period = np.flatnonzero(np.cumsum(rows[::-1])[::-1] >= fewest)[-1]
    pooled = np.minimum(time, time[period == last_period].max())

    far = max(_FAR_GAPS * np.diff(np.unique(pooled)).max(initial=0), _FAR_DAYS)
    beyond = np.unique(time[time >= pooled.max()])
    n_near = 1 + np.cumprod(np.diff(beyond) <= far).sum()
    return replace(sample, time=pooled, last_time=float(beyond[n_near - 1]))


def check_arrived(
    outcome: Outcome, time: np.ndarray, label: np.ndarray, expected: np.ndarray | None = None
) -> Iterator[FailedCheck]:
    """Fail the check `labels` where the last periods hold next to nothing but one class.

    They are held against the lowest rate of any earlier period, so weekends and seasons pass. With
    no earlier period, a parent's `expected` probabilities stand in, as classes x rows.
    """
    periods = Periods.of(time)
    period = periods.index(time)
    usual = np.bincount(label[period == period.max()]).argmax()
    rows, others = np.bincount(period), np.bincount(period, label != usual)
    for first in reversed(range(len(periods))):
        if first:
            rate = _lowest_rate(others[:first], rows[:first])
        elif expected is not None:
            rate = float(1 - expected[usual].mean())
        else:
            break
        n_rows, n_seen = int(rows[first:].sum()), int(others[first:].sum())
        if rate * n_rows >= _MANY_DUE and n_seen < _NEXT_TO_NONE * rate * n_rows:
            but = f" but {n_seen:,}" if n_seen else ""
            yield FailedCheck(
                "labels",
                outcome.time,
                f"From {periods.names[first]} on, all{but} of the {counted(n_rows)} hold one "
                f"class, where about {rate * n_rows:,.0f} or more of another were due.",
                f"If their labels have not arrived yet, say how long they take with "
                f"{option('horizon')}, and the last day whose outcomes are complete with "
                f"{option('as-of')}.",
            )
            return
    if outcome.is_as_of_assumed:
        yield from _check_tail(outcome, periods, others, rows)


def _check_tail(
    outcome: Outcome, periods: Periods, events: np.ndarray, rows: np.ndarray
) -> Iterator[FailedCheck]:
    """Fail events that tail off over the last periods, where nobody has said that they are whole.

    In an old extract, or a log that is filled in late, each of those periods has had less time than
    the one before. And a few events that are booked ahead carry a log's as-of day far on.
    """
    starts = np.array(periods.starts)
    ends = outcome.horizon.ends(starts) if outcome.horizon else starts
    n_settled = min(int((ends <= starts[-1]).sum()), int(_SETTLED * len(starts)))
    if n_settled < 2:
        return
    lowest = _lowest_rate(events[:n_settled], rows[:n_settled])
    due, seen = lowest * rows[-1], events[-1]
    if seen >= _FAR_FEWER * due or due - seen <= _CLEAR_GAP * np.sqrt(due):
        return
    rate_before, last_rate = events[-2:] / rows[-2:]
    is_falling = last_rate < _FALLING * rate_before and rate_before < _HAS_FALLEN * lowest
    runs_far_on = False
    if outcome.event_time and outcome.horizon and outcome.as_of:
        runs_far_on = day_number(outcome.as_of) > outcome.horizon.ends(ends)[-1]
    if is_falling or runs_far_on:
        yield FailedCheck(
            "labels",
            outcome.time,
            f"The events tail off over the last periods, as if they had not all arrived. In "
            f"{periods.names[-1]}, {seen:,.0f} of {counted(rows[-1])} have one, where about "
            f"{due:,.0f} or more were due.",
            f"Give the last day whose outcomes are complete with {option('as-of')}, and how long "
            f"they take with {option('horizon')}.",
        )


def _lowest_rate(events: np.ndarray, rows: np.ndarray) -> float:
    """Give the lowest rate of the periods that are large enough to tell, or else that of all."""
    overall = events.sum() / rows.sum()
    is_telling = overall * rows >= _TELLING
    return float((events / rows)[is_telling].min(initial=overall))
