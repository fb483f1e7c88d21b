"""Labels from a log of events: which of its lines count, what they are called, and when it ends."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, tzinfo
from functools import reduce
from operator import or_
from typing import Self

import numpy as np
import pandas as pd

from calibration import names
from calibration.engines import MOST_DAYS, Frame
from calibration.engines.joins import Join, Windows
from calibration.errors import InputError, counted, listed, option, shown
from calibration.measures import labels
from calibration.outcome import ALL, Outcome
from calibration.spelling import class_of, meaning
from calibration.timing import day_number

TRIED = 100_000  # rows, or events, that a check joins before it joins them all
_YES_AND_NO = {"0", "1"}
_LEAST_DAYS = 7  # with events, to know a log's pace
_STRAYS = 0.01  # of the lines
_LEAST_HOLE = 20  # days. Holidays are shorter.
_UNLIKE_OTHERS = 1.8  # times a usual gap. A log by months that lacks one has nearly 2.
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class EventLog:
    """The lines of a log that are events, and how they become labels.

    Attributes:
        classes: The log's column of classes, if the first event's class is the label.
        values: The labels that events give.
        fill: The label of a row with no event in its window.
        days: The days on which the log has lines, in rising order.
        lines: The number of lines on each of these.
        after_midnight: The number of those that have a time of day.
        timeless: The number of lines with no time.
    """

    events: Frame
    windows: Windows
    classes: str | None
    values: Sequence[str]
    fill: str
    days: np.ndarray
    lines: np.ndarray
    after_midnight: np.ndarray
    timeless: int

    @classmethod
    def of(cls, rows: Frame, log: Frame, outcome: Outcome) -> Self:
        """Read a log. The `outcome` has the rows' own spelling of its time."""
        assert outcome.time
        assert outcome.horizon
        (time,) = names.find_all(log.columns, [str(outcome.event_time)], "time", "label table")
        zone = rows.zone(outcome.time) or log.zone(time)
        by_day, timeless = _lines_by_day(log, time, zone)
        if by_day.empty:
            raise InputError(
                f"The label table has no event with a time in {shown(time)}.\n"
                f"Check {option('label-input')} and {option('label-time')}."
            )
        events = log
        if timeless:
            _log.warning("Passed over %s with no time", counted(timeless, "event"))
            events = log.where(log.has_time(time))

        column, counts = _labels_in(events, outcome, time)
        values = sorted(counts)
        if column and _are_classes(values, outcome):
            event, fill = None, labels.fill_of(outcome)
        else:
            event, fill = _names_of_two(values, outcome)
            if column:
                events = _with_the_event(events, column, counts, outcome, event)
            column, values = None, [event]
        windows = Windows(outcome.time, outcome.horizon, time, zone, outcome.label, event)
        days, (lines, after_midnight) = by_day.index.to_numpy(), by_day.to_numpy().T
        return cls(events, windows, column, values, fill, days, lines, after_midnight, timeless)

    @property
    def zone(self) -> tzinfo | None:
        return self.windows.zone

    @property
    def no_events(self) -> tuple[str, str]:
        """The labels of rows that have no event: with a key, and with none."""
        return self.fill, labels.UNLABELLED

    @property
    def last_day(self) -> date:
        """The last event's day. Events that are dated in the future say nothing of the log."""
        today = date.today()
        past = self.days[self.days <= day_number(today)]
        return np.datetime64(int(past[-1]), "D").item() if len(past) else today

    def falls_silent(self, first: float, last: float) -> float | None:
        """Give the day between these two on which the log stops short, if it does.

        It is as busy as ever up to that day. Then comes a gap unlike any before, and only strays.
        """
        is_read = (self.days >= first) & (self.days <= max(last, day_number(date.today())))
        days, so_far = self.days[is_read], np.cumsum(self.lines[is_read])
        if len(days) < _LEAST_DAYS:
            return None
        gaps = np.diff(days, append=max(last, days[-1]) + 1)
        longest_before = np.maximum.accumulate(np.append(1, gaps[:-1]))
        are_strays_left = so_far >= (1 - _STRAYS) * so_far[-1]
        stops = np.flatnonzero((gaps > 2 * longest_before) & are_strays_left & (days < last))
        if not len(stops) or stops[0] < _LEAST_DAYS:
            return None
        stop = stops[0]
        lately = (so_far[stop] - so_far[stop - _LEAST_DAYS]) / _LEAST_DAYS
        return float(days[stop]) if 4 * lately >= so_far[stop] / (stop + 1) else None

    def holes(self, first: float, last: float) -> list[tuple[float, float]]:
        """Give the days round each of one or two long gaps that begin between these days.

        More such gaps are the log's habit, and two that lie a year apart are a season.
        """
        resumes = self.days[self.days >= last].min(initial=np.inf)
        end = min(resumes, max(last, day_number(date.today())))
        days = self.days[(self.days >= first) & (self.days <= end)]
        gaps = np.diff(days)
        if len(gaps) < 3:
            return []
        usual = np.sort(gaps)[-3]
        found = np.flatnonzero(gaps > max(_LEAST_HOLE, _UNLIKE_OTHERS * usual))
        if np.any(np.abs(np.diff(days[found]) - 365) < _LEAST_HOLE):
            return []
        return [(float(days[index]), float(days[index + 1])) for index in found]

    def lines_between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Count the lines after each of some days, up to and including each of some others."""
        so_far = np.append(0, np.cumsum(self.lines))
        by_start = so_far[np.searchsorted(self.days, starts, side="right")]
        by_end = so_far[np.searchsorted(self.days, ends, side="right")]
        return np.asarray(by_end - by_start)

    def lines_due(self, silence: float, last: float) -> float:
        """Give the lines that were due from a `silence` to the day `last`, at the pace before.

        It is 0 for a log that is too short to have shown its usual gaps.
        """
        length = self.windows.horizon.ends(np.array([silence]))[0] - silence
        if silence - self.days[0] < max(length, 2 * (last - silence)):
            return 0
        is_recent = (self.days > silence - _LEAST_DAYS) & (self.days <= silence)
        return float(self.lines[is_recent].sum() / _LEAST_DAYS * (last - silence))

    def label(self, rows: Frame, join: Join) -> Frame:
        """Give each row its label, whether or not its window is over."""
        if self.classes:
            join = join._replace(carried=[self.classes])
        return rows.join_events(self.events, join, self.windows)

    def between(self, first: float, last: float) -> Self:
        """Keep the events from one day to another."""
        return self._within([(first, last)])

    def soon_after(self, starts: Sequence[float]) -> Self:
        """Keep the first events in the windows of some days: whole days, of about `TRIED` lines."""
        spans = []
        for start, end in zip(starts, self.windows.horizon.ends(np.array(starts)), strict=True):
            is_later = self.days > start
            are_enough = np.cumsum(self.lines[is_later]) >= TRIED
            spans.append((start, float(self.days[is_later][are_enough].min(initial=end))))
        return self._within(spans)

    def _within(self, spans: Sequence[tuple[float, float]]) -> Self:
        day = self.events.day(self.windows.event_time, self.zone)
        is_within = reduce(or_, ((day >= first) & (day <= last) for first, last in spans))
        return replace(self, events=self.events.where(is_within))


def _lines_by_day(log: Frame, time: str, zone: tzinfo | None) -> tuple[pd.DataFrame, int]:
    """Count each day's lines, as `rows` and `after_midnight`; and the lines that have no time."""
    keys = {"day": log.day(time, zone), "has_clock": log.time(time) > log.day(time)}
    counts = log.count(keys, 2 * MOST_DAYS)
    timeless = int(counts["rows"][counts["day"].isna()].sum())
    counts = counts.dropna(subset="day")
    counts = counts.assign(after_midnight=counts["rows"] * counts["has_clock"].astype(bool))
    return counts.groupby("day")[["rows", "after_midnight"]].sum(), timeless


def _labels_in(log: Frame, outcome: Outcome, time: str) -> tuple[str | None, dict[str, int]]:
    """Give the log's column that is named as the label, and its values' lines, if it has one."""
    assert outcome.join
    is_needed = outcome.has_several or outcome.classes == ALL
    has_other_role = names.has([time, *outcome.join.label_keys], outcome.label)
    if not is_needed and (has_other_role or not names.has(log.columns, outcome.label)):
        return None, {}
    (column,) = names.find_all(log.columns, [outcome.label], "label", "label table")
    return column, {str(value): lines for value, lines in log.tally(column)}


def _are_classes(values: Sequence[str], outcome: Outcome) -> bool:
    """Say whether the log's values are classes, of which the first in a window is the label."""
    forms = {meaning(value) for value in values} - {None}
    if outcome.has_several:
        return True
    if forms <= _YES_AND_NO:
        return False
    if labels.assumed_class(outcome) is not None:
        return outcome.classes == ALL or meaning(labels.assumed_class(outcome)) != "0"
    if outcome.classes == ALL and len(forms) <= 2:
        raise InputError(
            f"The events in {shown(outcome.label)} are {listed(values)}, and the rows with none "
            f"have no class.\nName theirs, as in {option('unlabelled', 'none')}."
        )
    return outcome.classes == ALL


def _names_of_two(values: Sequence[str], outcome: Outcome) -> tuple[str, str]:
    """Give the label of a row with an event, and of one with none."""
    positive, remembered = outcome.positive, outcome.model_positive
    if positive and remembered and {meaning(positive), meaning(remembered)} == _YES_AND_NO:
        return remembered, positive  # the run is about the class that the model does not predict
    assumed = labels.assumed_class(outcome)
    classes = () if outcome.classes == ALL else outcome.classes
    says_yes = [name for name in (*classes, *values) if meaning(name) == "1"]
    event = positive or remembered or (says_yes[0] if says_yes else "1")
    if classes and class_of(event, classes) is None:
        raise InputError(
            f"Say which of {listed(classes)} a row with an event has, with {option('positive')}."
        )
    if assumed is not None and meaning(assumed) == meaning(event):
        raise InputError(
            f"A row with an event is {shown(event)}, so one with none cannot be.\n"
            f"Leave out {option('unlabelled')}."
        )
    others = [name for name in classes if meaning(name) != meaning(event)]
    if assumed is not None and (positive or remembered or classes):
        return event, assumed
    if others:
        return event, others[0]
    return event, "1" if meaning(event) == "0" else "0"


def _with_the_event(
    log: Frame, column: str, counts: Mapping[str, int], outcome: Outcome, event: str
) -> Frame:
    """Keep the lines that name the event, where the log's column of labels says which do."""
    forms = {meaning(value) for value in counts} - {None}
    wanted = meaning(event)
    if forms <= _YES_AND_NO:
        wanted = wanted if wanted in forms else "1"
    elif wanted in _YES_AND_NO:  # the column is some other detail, such as an amount
        if wanted in forms and outcome.positive and not outcome.model_positive:
            raise _refuse_positive(column, counts, event, "may be one of them, or any event")
        if len(forms) > 1:
            _log.warning(
                "Every line of the label table counts as an event, whatever its %s. To count one "
                "kind, name it with %s; to tell them all apart, add %s.",
                shown(column),
                option("positive"),
                option("classes", "all"),
            )
        return log
    elif wanted not in forms:
        raise _refuse_positive(column, counts, event, "is not among them")
    if forms <= {wanted}:
        return log

    kept = [value for value in counts if meaning(value) == wanted] or ["1"]
    others = sum(lines for value, lines in counts.items() if value not in kept)
    _log.warning(
        "Passed over %s of the label table whose %s is not %s",
        counted(others, "line"),
        shown(column),
        shown(kept[0]),
    )
    label = log.key([column])
    return log.where(reduce(or_, (label == value for value in kept)))


def _refuse_positive(column: str, values: Iterable[str], event: str, fault: str) -> InputError:
    return InputError(
        f"The events' column {shown(column)} holds {listed(values)}, and the positive value "
        f"{shown(event)} {fault}.\nTo count every event, give {option('label')} a name that the "
        f"label table lacks. To count one kind, keep only its lines, or name it with "
        f"{option('positive')}."
    )
