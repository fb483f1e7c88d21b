"""The check `labels` where rows have a time: have the outcomes of all mature rows arrived?

The labels are counted by the day of the row, which takes a whole join. So for events a few rows of
the first and the last day are tried first: if both days have events, neither end lacks them.
A hole in the middle shows in the log itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration.checks import Checks, FailedCheck
from calibration.engines import MOST_DAYS, Frame
from calibration.errors import InputError, counted, listed, option
from calibration.jobs.labelling import alignment
from calibration.jobs.labelling.events import TRIED
from calibration.jobs.labelling.late_labels import LateLabels
from calibration.jobs.labelling.maturity import Maturity
from calibration.jobs.labelling.missing_labels import (
    MANY_DUE,
    Barren,
    barren_end,
    by_period_and_class,
)
from calibration.measures import labels
from calibration.outcome import Outcome
from calibration.timing import Periods, time_text

_CLEAR_GAP = 5  # standard errors
_MOST_SEEN = 0.8  # of the events that were due, in windows that the log has cut short
_MUCH_OF_A_WINDOW = 0.2


def check(
    rows: Frame, late: LateLabels, maturity: Maturity, outcome: Outcome, checks: Checks
) -> None:
    """Refuse events that meet no window, and fail labels that lack some of their periods."""
    arrival = _Arrival(rows, late, maturity, outcome)
    if late.log is None:
        checks.enforce(arrival.late_periods())
        return
    mature = rows.where(maturity.is_mature(rows))
    by_day = mature.count({"day": maturity.days(mature)}, MOST_DAYS).sort_values("day")
    days = by_day["day"].to_numpy()
    if not len(days):
        return
    snapshots = alignment.Snapshots(rows, by_day, late, maturity, outcome)
    checks.enforce(snapshots.taken_at_days_end())
    checks.enforce(snapshots.taken_at_periods_end())
    checks.enforce(alignment.short_windows(days, late.log, maturity.time))
    last_end = late.log.windows.horizon.ends(days)[-1]
    silence = late.log.falls_silent(days[0], last_end)
    holes = late.log.holes(max(days[0], outcome.trained_until or -np.inf), last_end)
    if silence is None and not holes and arrival.has_events_on(by_day.iloc[[0, -1]]):
        return
    arrival.require_events()
    checks.enforce(arrival.early_periods())
    checks.enforce(arrival.late_periods())
    if silence is not None:
        checks.enforce(arrival.cut_windows(silence))
        checks.enforce(arrival.stalled_log(silence, last_end))
    for hole in holes:
        checks.enforce(arrival.holed_windows(*hole))


class _Shortfall(NamedTuple):
    """Some `rows`, of which far fewer were `seen` to have an event than were `due` to."""

    rows: int
    seen: int
    due: float


@dataclass(frozen=True)
class _Arrival:
    """Some rows, and the labels that have arrived for them."""

    rows: Frame
    late: LateLabels
    maturity: Maturity
    outcome: Outcome

    def has_events_on(self, days: pd.DataFrame) -> bool:
        """Say whether a sample shows an event on each of two days, given their `day` and `rows`."""
        log = self.late.log
        assert log
        first, last = days["day"].tolist()
        day = self.maturity.days(self.rows)
        rows = self.rows.where((day == first) | (day == last))
        rows = rows.thinned(TRIED / int(days["rows"].min()))
        late = replace(self.late, log=log.soon_after([first, last]))
        counts = replace(self, rows=rows, late=late).counts
        has_event = ~counts["label"].isin(log.no_events)
        return set(counts["period"][has_event]) == {first, last}

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The mature `rows` of each `label` and `period`, which is a day."""
        labelled = self.late.joined_to(self.rows.where(self.maturity.is_mature(self.rows)))
        keys = {
            "period": self.maturity.days(labelled),
            "label": labelled.key(self.late.columns[:1]),
        }
        return labelled.count(keys, MOST_DAYS)

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """The labelled rows, with days down the side in order, and classes along the top."""
        return by_period_and_class(self.counts, self.outcome).sort_index()

    def require_events(self) -> None:
        """Refuse a log none of whose events lies in a mature row's window."""
        log, days = self.late.log, self.counts["period"]
        assert log
        if not self.counts["label"].isin(log.no_events).all():
            return
        if not self.late.matches.matched:
            raise InputError(
                "No event has the key of any row, so none lies in a window.\n"
                f"Check that {option('on')} (or {option('id')}) names keys that both tables spell "
                "alike."
            )
        raise InputError(
            f"No event lies in the window of a mature row. The events run from {_span(log.days)}, "
            f"those rows from {_span(days)}, and the horizon is {log.windows.horizon}.\n"
            f"An event counts if it is later than its row's time. Check {option('time')}, "
            f"{option('label-time')} and {option('horizon')}."
        )

    def late_periods(self) -> Iterator[FailedCheck]:
        """Fail mature rows whose last days hold one class, where earlier ones promise others."""
        barren = barren_end(self.by_class)
        if barren is None or not self._is_sure(barren):
            return
        first_late = self.by_class.index[barren.start]
        yield FailedCheck(
            "labels",
            self.maturity.time,
            f"The last periods, {self._periods(barren.start, None)}, {barren.evidence}",
            f"If the labels from {time_text(first_late)} on have not arrived yet, say how long "
            f"they take with {option('horizon')}, and the last day whose outcomes are complete "
            f"with {option('as-of')}.",
        )

    def cut_windows(self, silence: float) -> Iterator[FailedCheck]:
        """Fail rows whose windows outlast the log, if they have far fewer events than were due."""
        by_day = self._by_day
        is_cut = by_day["end"] > silence
        short = self._shortfall(by_day[is_cut], by_day[~is_cut].tail(is_cut.sum()))
        if short:
            yield FailedCheck(
                "labels",
                self.maturity.time,
                f"The events break off on {time_text(silence)}. Of the {counted(short.rows)} whose "
                f"windows go on after that, {short.seen:,} have one, where about {short.due:,.0f} "
                "would at the rate of the rows before.",
                f"If the later events have not arrived yet, give "
                f"{option('as-of', time_text(silence))}, or check {option('horizon')}.",
            )

    def holed_windows(self, before: float, after: float) -> Iterator[FailedCheck]:
        """Fail rows whose windows meet a hole in the log, if they have far fewer events."""
        by_day = self._by_day
        days, ends = by_day.index.to_numpy(), by_day["end"].to_numpy()
        in_hole = np.minimum(ends, after - 1) - np.maximum(days, before)
        holed = by_day[in_hole >= _MUCH_OF_A_WINDOW * (ends - days)]
        neighbours = [
            by_day[ends <= before].tail(len(holed)),
            by_day[days >= after - 1].head(len(holed)),
        ]
        short = self._shortfall(holed, pd.concat(neighbours))
        if short:
            yield FailedCheck(
                "labels",
                self.maturity.time,
                f"The log has no event between {time_text(before)} and {time_text(after)}. Of the "
                f"{counted(short.rows)} whose windows meet that gap, {short.seen:,} have one, "
                f"where about {short.due:,.0f} would at the rate of the rows beside them.",
                f"If those events were lost, load them, or leave out the rows of "
                f"{listed(map(time_text, holed.index), 4)} with {option('where')}.",
            )

    @cached_property
    def _by_day(self) -> pd.DataFrame:
        """Each day's `rows` that have a key, their `events`, and the `end` of their windows."""
        log = self.late.log
        assert log
        counts = self.counts[self.counts["label"] != labels.UNLABELLED]
        counts = counts.assign(events=counts["rows"] * (counts["label"] != log.fill))
        by_day = counts.groupby("period")[["rows", "events"]].sum()
        return by_day.assign(end=log.windows.horizon.ends(by_day.index.to_numpy()))

    def _shortfall(self, judged: pd.DataFrame, usual: pd.DataFrame) -> _Shortfall | None:
        """Hold some lines of `_by_day` against others, and give any clear lack of events."""
        if not usual["events"].sum():
            return None
        rows, seen = judged["rows"].sum(), judged["events"].sum()
        ratio = rows / usual["rows"].sum()
        due = usual["events"].sum() * ratio
        error = np.sqrt(due * (1 + ratio) * self._repeats)
        if seen < _MOST_SEEN * due and due - seen > _CLEAR_GAP * error:
            return _Shortfall(rows, seen, due)
        return None

    def stalled_log(self, silence: float, last_end: float) -> Iterator[FailedCheck]:
        """Fail a steady log that stops before the last mature window does, where much was due."""
        assert self.late.log
        due = self.late.log.lines_due(silence, last_end)
        if due >= 2 * MANY_DUE:
            yield FailedCheck(
                "labels",
                self.maturity.time,
                f"The events break off on {time_text(silence)}, but windows go on to "
                f"{time_text(last_end)}. At the log's pace, about {due:,.0f} more were due.",
                f"If they have not arrived yet, give {option('as-of', time_text(silence))}.",
            )

    def early_periods(self) -> Iterator[FailedCheck]:
        """Fail rows whose windows were over before the log began, where many events were due."""
        log, days = self.late.log, self.by_class.index.to_numpy()
        assert log
        barren = barren_end(self.by_class[::-1])
        if barren is None:
            return
        # An unknown time is often written as 1970-01-01, or as a still earlier day.
        first_event = log.days[(log.days > 0) | (days[0] <= 0)].min(initial=np.inf)
        n_early = int((log.windows.horizon.ends(days) < first_event).sum())
        if not n_early or not self._is_sure(barren):
            return
        trained_until = self.outcome.trained_until
        if trained_until is not None and days[n_early - 1] <= trained_until:
            return  # a refresh uses none of those rows
        yield FailedCheck(
            "labels",
            self.maturity.time,
            f"The first event is on {time_text(first_event)}, after the windows of the first "
            f"periods, {self._periods(0, n_early)}. At the later periods' rate, about "
            f"{barren.due:,} of the first {counted(barren.rows)} would have had one.",
            f"If the log began later than the rows, give it whole, or leave out the rows before "
            f"that day with {option('where')}.",
        )

    def _is_sure(self, barren: Barren) -> bool:
        """Say whether a stretch is beyond chance even though one event labels several rows."""
        return barren.surprise >= MANY_DUE * self._repeats

    @cached_property
    def _repeats(self) -> float:
        """About how many rows one event labels, as the windows of a key's rows overlap."""
        if self.maturity.horizon is None:
            return 1
        days = self.by_class.index.to_numpy()
        days_within = np.searchsorted(days, self.maturity.horizon.ends(days)) - np.arange(len(days))
        keys = self.outcome.without_time(self.late.join.row_keys)
        rows_a_key = self.counts["rows"].sum() / max(self.rows.count_units(keys), 1)
        return float(np.clip(rows_a_key, 1, days_within.max(initial=1)))

    def _periods(self, start: int, end: int | None) -> str:
        """Name the periods that hold some of the days."""
        days = self.by_class.index.to_numpy()
        periods = Periods.of(days)
        return listed(
            [periods.names[index] for index in np.unique(periods.index(days[start:end]))], 4
        )


def _span(days: np.ndarray | pd.Series) -> str:
    return f"{time_text(days.min())} to {time_text(days.max())}"
