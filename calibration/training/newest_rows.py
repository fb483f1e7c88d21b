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
from calibration.timing import Periods

_THIN_SHARE, _THIN_ROWS, _ALWAYS_THIN = 0.1, 100, 0.01  # shares of a usual period
_FAR_GAPS, _FAR_DAYS = 3, 45
_MANY_DUE, _TELLING = 30, 10  # rows
_NEXT_TO_NONE = 0.1  # of those that were due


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
    column: str, time: np.ndarray, label: np.ndarray, expected: np.ndarray | None = None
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
            return
        n_rows, n_seen = int(rows[first:].sum()), int(others[first:].sum())
        if rate * n_rows >= _MANY_DUE and n_seen < _NEXT_TO_NONE * rate * n_rows:
            but = f" but {n_seen:,}" if n_seen else ""
            yield FailedCheck(
                "labels",
                column,
                f"From {periods.names[first]} on, all{but} of the {counted(n_rows)} hold one "
                f"class, where about {rate * n_rows:,.0f} or more of another were due.",
                f"If their labels have not arrived yet, say how long they take with "
                f"{option('horizon')}, and the last day whose outcomes are complete with "
                f"{option('as-of')}.",
            )
            return


def _lowest_rate(events: np.ndarray, rows: np.ndarray) -> float:
    """Give the lowest rate of the periods that are large enough to tell, or else that of all."""
    overall = events.sum() / rows.sum()
    is_telling = overall * rows >= _TELLING
    return float((events / rows)[is_telling].min(initial=overall))
