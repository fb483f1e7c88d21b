"""Which column is the rows' time, and which rows are old enough to have an outcome."""

import logging
from dataclasses import dataclass, replace
from datetime import date, tzinfo
from functools import reduce
from operator import and_
from typing import Self

from calibration import names
from calibration.engines import Column, Frame
from calibration.errors import InputError, option, shown
from calibration.measures import labels
from calibration.outcome import Outcome
from calibration.timing import Horizon, day_number, time_text

PUBLISHED_TIME = "run_date"
_log = logging.getLogger("leafcal")


def with_time(rows: Frame, outcome: Outcome) -> Outcome:
    """Give the outcome with the table's spelling of its time. With none, it has no horizon either.

    Published scores have `run_date` for a time, where there is a horizon and no other is found.
    """
    time = outcome.time
    if time in outcome.remembered and not names.has(rows.columns, time):
        time = None
    if time and not names.has(rows.columns, time) and looks_published(rows):
        time = PUBLISHED_TIME  # a shared file's time is that of the training table
    if time is None and outcome.horizon and names.has(rows.columns, PUBLISHED_TIME):
        time = PUBLISHED_TIME
    if time is None:
        return replace(outcome, time=None, horizon=None)
    return replace(outcome, time=names.find(rows.columns, time, "time"))


def looks_published(rows: Frame) -> bool:
    """Say whether a table has the columns of scores that leafcal published by date."""
    has_model_id = any(names.folded(name).endswith("model_id") for name in rows.columns)
    return has_model_id and names.has(rows.columns, PUBLISHED_TIME)


def require_time(asked: Outcome, found: Outcome) -> None:
    """Refuse an option that needs a time where none is `found`, and a time with another role."""
    if found.time:
        if names.has([found.label, *names.as_list(found.weight)], found.time):
            raise InputError(
                f"{shown(found.time)} is the time, and also the label or the weight.\n"
                f"Give {option('time')} the column that says when a row's features were known."
            )
        return
    needs = {
        "label-time": asked.event_time,
        "horizon": asked.horizon and not asked.is_horizon_remembered,
        "as-of": asked.as_of,
    }
    absent = f" The table lacks the model's, {shown(asked.time)}." if asked.time else ""
    for flag, is_given in needs.items():
        if is_given:
            raise InputError(
                f"{option(flag)} needs each row's time.{absent}\n"
                f"Name the column that says when its features were known, with {option('time')}."
            )


@dataclass(frozen=True)
class Maturity:
    """The rule by which a row has an outcome: it has a time, and its window is over by `as_of`.

    Attributes:
        whole: All of the run's rows. How to read their times is found out once.
        as_of: None where no row is too young.
        zone: On pandas, the clock that days are counted on.
        after: The time up to which rows are left out, as a model was fitted on them.
    """

    whole: Frame
    time: str
    horizon: Horizon | None
    as_of: date | None
    zone: tzinfo | None = None
    after: float | None = None

    @classmethod
    def of(cls, rows: Frame, outcome: Outcome, zone: tzinfo | None = None) -> Self:
        """Settle the as-of day, and refuse times that cannot be read."""
        assert outcome.time
        rows.time(outcome.time)
        as_of = outcome.as_of or (date.today() if outcome.horizon else None)
        if as_of:
            _log.info("Taking outcomes as complete up to and including %s", as_of)
        return cls(rows, outcome.time, outcome.horizon, as_of, zone)

    def days(self, rows: Frame, after: Horizon | None = None) -> Column:
        """Give the day of each row's time, or that of a horizon later."""
        return rows.day(self.time, self.zone, after)

    def is_mature(self, rows: Frame) -> Column:
        """Say which rows have a time, and a window that is over."""
        last_day = day_number(self.as_of) if self.as_of else float("inf")
        return self.days(rows, self.horizon) <= last_day

    def kept(self, rows: Frame) -> Frame:
        """Give the rows that are neither too young nor too old."""
        conditions = self._ages(rows).values()
        return rows.where(reduce(and_, conditions)) if conditions else rows

    def applied(self, rows: Frame, label: str) -> Frame:
        """Give rows with a marker in place of the label, where they have none that counts."""
        needed = {labels.NULL_TIME: rows.has_time(self.time), **self._ages(rows)}
        return rows.mark(names.find(rows.columns, label, "label"), needed)

    def _ages(self, rows: Frame) -> dict[str, Column]:
        """Give the conditions on a row's age, each under the marker of the rows that fail it."""
        conditions = {}
        if self.as_of:
            conditions[labels.IMMATURE] = self.is_mature(rows)
        if self.after is not None:
            conditions[labels.TRAINING_PERIOD] = rows.time(self.time) > self.after
        return conditions

    def require_mature_rows(self, rows: Frame) -> None:
        """Refuse rows that are all too young. It reads only as far as the first that is not."""
        rows.take_times_from(self.whole)
        if self.as_of is None or rows.where(self.is_mature(rows)).first_rows([self.time], 1):
            return
        ends = self.days(rows, self.horizon)
        first_end = rows.count({"has_time": rows.has_time(self.time)}, 3, ends)["low"].dropna()
        if first_end.empty:  # no rows, or no times: later steps say so
            return
        raise InputError(
            f"Every row is immature: outcomes are complete up to {self.as_of}, and the earliest "
            f"window ends on {time_text(first_end.min())}.\n"
            f"Give earlier rows, wait for the outcomes, or check {option('horizon')} and "
            f"{option('as-of')}."
        )
