"""The check `labels` where snapshots are out of step with their log of events.

Months differ in length, and a snapshot often bears the date on which its day or month began. Either
can leave many events in no window. Every probability is then too low, and no report shows it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from calibration.calendars import names_no_day
from calibration.checks import FailedCheck
from calibration.engines import Frame
from calibration.errors import counted, option
from calibration.jobs.labelling.events import TRIED, EventLog
from calibration.jobs.labelling.late_labels import LateLabels
from calibration.jobs.labelling.maturity import Maturity
from calibration.jobs.labelling.missing_labels import MANY_DUE
from calibration.outcome import Outcome
from calibration.timing import Horizon, as_timestamps, time_text

_DAYS_A_MONTH = 365.25 / 12
_MOST_SHORT = 5  # days by which a window may miss whole months, and still be meant as them
_LONG_WEEKEND = 4  # days by which a business day may move
_BUNCHED = 4  # times the lines of the next day
_MUCH_LOST = 0.05  # of the lines
_NEXT_TO_NONE = 0.2


def short_windows(days: np.ndarray, log: EventLog, time: str) -> Iterator[FailedCheck]:
    """Fail monthly rows whose windows end just before the days on which events are bunched.

    From February 28, one month ends on March 28, and contracts often end on the 31st.
    """
    horizon, dates = log.windows.horizon, as_timestamps(days)
    months = _in_months(horizon)
    if not months or len(days) < 2 or dates.to_period("M").has_duplicates:
        return
    whole_ends = _months_later(days, months)
    ends = horizon.ends(days)
    is_short = (ends < whole_ends) & (whole_ends - ends <= _MOST_SHORT)
    lost = log.lines_between(ends[is_short], whole_ends[is_short]).sum()
    kept = log.lines_between(days, ends).sum()
    on_last_days = log.lines_between(whole_ends - 1, whole_ends).sum()
    is_bunched = on_last_days >= _BUNCHED * log.lines_between(whole_ends, whole_ends + 1).sum()
    if is_bunched and lost >= max(2 * MANY_DUE, _MUCH_LOST * (lost + kept)):
        first = is_short.argmax()
        longest = (whole_ends - days).max()
        if not dates.is_month_end.all() and dates.day.nunique() > 1:
            longest = max(longest, np.ceil(months * _DAYS_A_MONTH) + _LONG_WEEKEND)
        yield FailedCheck(
            "labels",
            time,
            f"{lost / (lost + kept):.0%} of the events come just too late for their windows. With "
            f"the horizon {horizon}, that of {time_text(days[first])} ends on "
            f"{time_text(ends[first])}, and not on {time_text(whole_ends[first])}.",
            f"To count them, give {option('horizon', f'{longest:.0f}d')}.",
        )


def _in_months(horizon: Horizon) -> int:
    """Give the nearest whole number of months."""
    return horizon.months or round(horizon.days / _DAYS_A_MONTH)


def _months_later(days: np.ndarray, months: int) -> np.ndarray:
    """Give the day of the snapshot so many months after each, as it is or as it would be."""
    dates = as_timestamps(days)
    shift = int(dates.is_month_end.all())  # whole months lead from one month's end to another's
    by_calendar = Horizon(months, "m").ends(days + shift) - shift
    month = dates.to_period("M")
    later = month.get_indexer(month + months)
    return np.where(later >= 0, days[later], by_calendar)


@dataclass(frozen=True)
class Snapshots:
    """The mature rows, whose latest are tried against the log. `by_day` has each `day`'s `rows`.

    A snapshot that was taken later than its time says lacks those who left meanwhile. So its rows
    have next to no events at the start of their windows, though the log has many there.
    """

    rows: Frame
    by_day: pd.DataFrame
    late: LateLabels
    maturity: Maturity
    outcome: Outcome

    def taken_at_days_end(self) -> Iterator[FailedCheck]:
        """Fail rows that bear only a date, and lack the many events of that day."""
        log, days = self._log, self._days
        on_own_days = log.after_midnight[np.isin(log.days, days)].sum()
        in_windows = log.lines_between(days, log.windows.horizon.ends(days)).sum()
        if on_own_days < max(2 * MANY_DUE, _MUCH_LOST * in_windows):
            return
        seen = self._events_within(Horizon(1, "d"))
        if seen >= _NEXT_TO_NONE * self._share * on_own_days:
            return
        later = self._events_within(log.windows.horizon) - seen
        due = later * on_own_days / max(in_windows, 1)
        if self._lacks(seen, due):
            yield self._failure(
                f"The log has {counted(on_own_days, 'event')} on the rows' own days, after "
                "midnight, but the rows have next to none of them. They seem to have been taken "
                "at the end of the day, while a date counts as its start.",
                Horizon(1, "d"),
            )

    def taken_at_periods_end(self) -> Iterator[FailedCheck]:
        """Fail rows that bear the first day of a month or quarter, and lack its events.

        After a notice period, events cannot come at once either. So a full date is taken at its
        word, unless that leaves the windows empty.
        """
        dates = as_timestamps(self.by_day["day"].to_numpy())
        if len(dates) < 2 or not dates.is_month_start.all():
            return
        months = int(np.diff(12 * dates.year + dates.month).min())
        period = Horizon(months, "m")
        horizon = self._log.windows.horizon
        is_one_period = _in_months(horizon) <= months
        if not (is_one_period or self._are_named_by_period()):
            return
        in_log = self._log.lines_between(self._days, period.ends(self._days)).sum()
        seen = self._events_within(period)
        if seen >= _NEXT_TO_NONE * self._share * in_log:
            return
        due = self._events_within(Horizon(2 * months, "m")) - seen
        if self._lacks(seen, due):
            yield self._failure(
                f"The rows from {time_text(self._days[0])} on have {counted(seen, 'event')} within "
                f"{counted(months, 'month')} of their time, and {due:,} in as long again. They "
                "seem to have been taken at the end of the period whose first day they bear, "
                "unless no event can come so soon, as after a notice period.",
                period,
            )

    @property
    def _log(self) -> EventLog:
        assert self.late.log
        return self.late.log

    @cached_property
    def _latest(self) -> pd.DataFrame:
        """The last lines of `by_day`: as many as have `TRIED` rows, and at least one."""
        n_days = int((self.by_day["rows"][::-1].cumsum() <= TRIED).sum())
        return self.by_day.tail(max(1, n_days))

    @property
    def _days(self) -> np.ndarray:
        return np.asarray(self._latest["day"])

    @property
    def _share(self) -> float:
        """The share of those days' rows that is tried."""
        return float(min(1, TRIED / self._latest["rows"].sum()))

    def _are_named_by_period(self) -> bool:
        """Say whether the times are written as months or quarters, which leaves their day open."""
        first_rows = self.maturity.kept(self.rows).first_rows([self.maturity.time], 1)
        return any(names_no_day(text) for (text,) in first_rows)

    def _events_within(self, horizon: Horizon) -> int:
        """Count the tried rows that have an event so soon. One with a time of day is not tried."""
        rows, log, first, last = self.rows, self._log, self._days[0], self._days[-1]
        day = self.maturity.days(rows)
        is_midnight = rows.time(self.maturity.time) == day
        tried = rows.where((day >= first) & (day <= last) & is_midnight).thinned(self._share)
        near = log.between(first, horizon.ends(self._days)[-1])
        near = replace(near, windows=log.windows._replace(horizon=horizon))
        counts = near.label(tried, self.late.join).tally(log.windows.label)
        return sum(count for value, count in counts if value not in log.no_events)

    def _lacks(self, seen: int, due: float) -> bool:
        """Say whether next to none of many events were seen, among customers who have many rows.

        A customer's only row, as on joining, may well have no event at first.
        """
        if due < 2 * MANY_DUE or seen >= _NEXT_TO_NONE * due:
            return False
        keys = self.outcome.without_time(self.late.join.row_keys)
        mature = self.maturity.kept(self.rows)
        return bool(self.by_day["rows"].sum() >= 2 * mature.count_units(keys))

    def _failure(self, evidence: str, late_by: Horizon) -> FailedCheck:
        last, mended = self._days[-1], late_by.ends(self._days)[-1]
        cure = (
            "If they were, date each snapshot by the midnight at which it was taken: "
            f"{time_text(last)} becomes {time_text(mended)}."
        )
        return FailedCheck("labels", self.maturity.time, evidence, cure)
