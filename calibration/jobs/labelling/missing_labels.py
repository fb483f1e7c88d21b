"""The check `labels`, on joined labels that are plainly incomplete.

Rows with no label and labels with no row are usual, and so is a rare event. So each sign here is
one that chance does not give. engines/matching.py has the part of the check that concerns keys.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration import limits, names
from calibration.calendars import is_period, says_when_taken
from calibration.checks import FailedCheck
from calibration.engines import Frame
from calibration.errors import counted, listed, option, shown
from calibration.measures import labels
from calibration.measures.reliability import periods
from calibration.outcome import NEGATIVE, Outcome
from calibration.spelling import class_of, meaning

MANY_DUE = 15  # events. Chance gives none of so many once in three million runs.
_STRAYS = 0.02  # of a label table's lines
_MOST_COUNTS = 100_000


def events_alone(counts: labels.Counts, outcome: Outcome, unlabelled: int) -> Iterator[FailedCheck]:
    """Fail a label table that lists only events, where the other rows are left out.

    Where those are most of the rows, a few stray lines of another value do not count.
    """
    positive = meaning(outcome.positive or outcome.model_positive)
    lines = sum(count for _, count in counts)
    may_have_strays = unlabelled > lines and not outcome.classes
    most_strays = _STRAYS * lines if may_have_strays else 0
    forms = {
        meaning(str(value))
        for value, count in counts
        if count > most_strays or meaning(str(value)) == positive
    }
    forms.discard(None)
    if len(forms) != 1 or forms == {"0"} or outcome.has_several:
        return
    if positive is None or forms <= {"1", positive}:
        yield FailedCheck(
            "labels",
            outcome.label,
            f"The label table lists only events, or nearly, and the {counted(unlabelled)} that it "
            "lacks are left out. So the rows that are used are events.",
            f"If those rows had no event, add {option('unlabelled', NEGATIVE)}.",
        )


def absent_classes(
    values: Sequence[str], shares: Mapping[str, float], label: str, matched: int
) -> Iterator[FailedCheck]:
    """Fail a label table that lacks a common class, where rows with no label are left out."""
    classes = list(shares)
    present = {class_of(value, classes) for value in values}
    absent = [name for index, name in enumerate(classes) if index not in present]
    commonest = max(absent, key=shares.__getitem__, default=None)
    if commonest is not None and shares[commonest] * matched >= MANY_DUE:
        yield FailedCheck(
            "labels",
            label,
            f"The label table lacks the class {shown(commonest)}, which {shares[commonest]:.0%} of "
            "the rows are expected to have, and rows with no label are left out.",
            f"If those rows have that class, add {option('unlabelled', commonest)}.",
        )


def period_columns(rows: Frame, outcome: Outcome) -> list[str]:
    """Give the columns that say when a row was taken, by their names or as parts of a key."""
    in_keys = [*outcome.row_keys, *outcome.ids]

    def says_when(name: str) -> bool:
        if names.has(in_keys, name):
            return is_period(name) or _holds_dates(rows, name)
        return says_when_taken(name)

    return [name for name in rows.columns if says_when(name) and rows.family(name)[0] != "other"]


def _holds_dates(rows: Frame, name: str) -> bool:
    """Say whether a column's first values begin with a year, as dates and quarters do."""
    first_rows = rows.first_rows([name], 10)
    return all(re.match(r"(19|20)[0-9]{2}-[0-9Q]", text) for (text,) in first_rows)


def late_periods(labelled: Frame, outcome: Outcome, column: str) -> Iterator[FailedCheck]:
    """Fail labels whose last periods hold one class, where the earlier ones promise many others."""
    counts = _by_period(labelled, outcome, column)
    late = barren_end(counts)
    if late:
        yield FailedCheck(
            "labels",
            column,
            f"The last periods, {listed(counts.index[late.start :], 4)}, {late.evidence}",
            f"If their labels have not arrived yet, leave those periods out with "
            f"{option('where')}, or name the {option('time')}, with {option('horizon')} and "
            f"{option('as-of')}.",
        )


class Barren(NamedTuple):
    """The last lines of a table of counts, from `start` on, with none of the events `due`."""

    start: int
    rows: int
    due: int
    surprise: float  # minus the log of the chance that all events fall in the other lines

    @property
    def evidence(self) -> str:
        return (
            f"hold one class only. At the earlier periods' rate, about {self.due:,} of their "
            f"{counted(self.rows)} would have another."
        )


def barren_end(counts: pd.DataFrame) -> Barren | None:
    """Find last periods of one class that chance does not explain, in counts by class."""
    if len(counts) < 2 or counts.empty or np.count_nonzero(counts.iloc[-1]) > 1:
        return None
    rows = counts.sum(axis=1).to_numpy()
    events = rows - counts[counts.iloc[-1].idxmax()].to_numpy()
    with_events = np.flatnonzero(events)
    if not len(with_events):
        return None
    first_late = with_events[-1] + 1
    early_rows, late_rows = rows[:first_late].sum(), rows[first_late:].sum()
    surprise = events.sum() * np.log(rows.sum() / early_rows)
    # Weekends and seasons leave gaps too, but those have been seen before.
    gaps = np.diff(np.cumsum(rows)[with_events]) - rows[with_events[1:]]
    if surprise < MANY_DUE or late_rows <= 2 * gaps.max(initial=0):
        return None
    return Barren(first_late, late_rows, round(events.sum() / early_rows * late_rows), surprise)


def _by_period(labelled: Frame, outcome: Outcome, column: str) -> pd.DataFrame:
    """Count the labelled rows, with periods down the side in order, and classes along the top.

    The result is empty for a column whose values are too many, or have no clear order.
    """
    keys = {"period": labelled.key([column]), "label": labelled.key([outcome.label])}
    counts = labelled.count(keys, _MOST_COUNTS)
    by_class = by_period_and_class(counts[counts["period"] != ""], outcome)
    order = sorted(by_class.index, key=periods.sort_key)
    if len(order) > 10 * limits.SEGMENTS or not periods.have_clear_order(order):
        return pd.DataFrame()
    return by_class.reindex(order)


def by_period_and_class(counts: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Spread the `rows` of each `period` and `label` over classes. Rows with no label drop out."""
    counts = counts[~counts["label"].isin(labels.LEFT_OUT)]
    named = counts["label"].replace(labels.ASSUMED_NEGATIVE, labels.assumed_class(outcome) or "0")
    counts = counts.assign(label=named.map(meaning))
    return counts.groupby(["period", "label"])["rows"].sum().unstack(fill_value=0)
