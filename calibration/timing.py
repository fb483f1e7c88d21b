"""Time as training and reports count it: a horizon, and the periods that a table's times fall in.

A *time* here is a number of days since 1970 on the table's own clock, as `Frame.time` reads it.
Every engine divides the same microseconds by the same number, so times compare to the bit.
"""

import re
from dataclasses import dataclass
from datetime import date
from typing import Literal, Self, cast

import numpy as np
import pandas as pd

MOST_PERIODS = 36
MICROSECONDS_A_DAY = 86_400 * 10**6
Unit = Literal["d", "w", "m"]
_LONGEST = {"d": 36_500, "w": 5_200, "m": 1_200}  # a hundred years


def as_timestamps(times: np.ndarray) -> pd.DatetimeIndex:
    """Turn times into pandas' own, to the nearest microsecond. NaN becomes NaT."""
    is_known = ~np.isnan(times)
    microseconds = np.round(np.where(is_known, times, 0) * MICROSECONDS_A_DAY).astype("M8[us]")
    return pd.DatetimeIndex(microseconds).where(is_known)


def day_number(day: date) -> int:
    """Give the time at which a day begins."""
    return (day - date(1970, 1, 1)).days


def time_text(time: float) -> str:
    """Write a time as a date, with its time of day unless that is midnight.

    >>> time_text(19_783.0), time_text(19_783.5)
    ('2024-03-01', '2024-03-01 12:00:00')
    """
    return str(as_timestamps(np.array([time]))[0]).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Horizon:
    """How long after a row's time its outcome is known: some days, weeks or calendar months."""

    count: int
    unit: Unit

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `90d`, `4w` or `3m`, and raise a ValueError for anything else.

        >>> Horizon.parse("3 months"), str(Horizon.parse("90D"))
        (Horizon(count=3, unit='m'), '90d')
        """
        match = re.fullmatch(
            r"([0-9]{1,6}) ?(?:(d)(?:ays?)?|(w)(?:eeks?)?|(m)(?:onths?)?)", text.strip().lower()
        )
        if not match:
            raise ValueError("Give whole days, weeks or months, as in 90d, 4w or 3m")
        count, unit = int(match[1]), match[2] or match[3] or match[4]
        if not 0 < count <= _LONGEST[unit]:
            raise ValueError("Give from one day to a hundred years")
        return cls(count, cast(Unit, unit))

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"

    @property
    def months(self) -> int:
        return self.count if self.unit == "m" else 0

    @property
    def days(self) -> int:
        """The days to add after the `months`."""
        return self.count * {"d": 1, "w": 7, "m": 0}[self.unit]

    def ends(self, times: np.ndarray) -> np.ndarray:
        """Give the end of each time's window. A day that its month lacks becomes the month's last.

        >>> time_text(Horizon(1, "m").ends(np.array([19_753.0]))[0])  # from 2024-01-31
        '2024-02-29'
        """
        microseconds = np.round(np.nan_to_num(times) * MICROSECONDS_A_DAY).astype(np.int64)
        ends = self.ends_in_microseconds(microseconds) / MICROSECONDS_A_DAY
        return np.where(np.isnan(times), np.nan, ends)

    def ends_in_microseconds(self, microseconds: np.ndarray) -> np.ndarray:
        """Give the `ends` of times that are counted in whole microseconds."""
        if not self.months:
            return microseconds + self.days * MICROSECONDS_A_DAY
        day = (microseconds // MICROSECONDS_A_DAY).astype("M8[D]")
        month = day.astype("M8[M]")
        later_month = month + np.timedelta64(self.months, "M")
        same_day = later_month + (day - month)
        last_day = later_month + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        days = (np.minimum(same_day, last_day) - day).astype(np.int64)
        return microseconds + days * MICROSECONDS_A_DAY


@dataclass(frozen=True)
class Periods:
    """The periods that hold some times, in order: the time at which each `starts`, and its name.

    They are the distinct times, if there are at most 36. Otherwise they are the finest of days,
    weeks, months, quarters, years and decades that gives at most 36.

    >>> Periods.of(np.array([19_783.0, 19_814.0])).names
    ('2024-03-01', '2024-04-01')
    >>> Periods.of(19_783.0 + np.arange(366)).names[:2]
    ('2024-03', '2024-04')
    """

    starts: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, times: np.ndarray) -> Self:
        """Find the periods of these times. NaN is passed over."""
        distinct = np.unique(times[~np.isnan(times)])
        if len(distinct) <= MOST_PERIODS:
            return cls(tuple(distinct.tolist()), tuple(map(time_text, distinct)))
        return cls.of_days(np.floor(distinct))

    @classmethod
    def of_days(cls, days: np.ndarray) -> Self:
        """Find the periods of over 36 distinct times, from the days on which they fall."""
        timestamps = as_timestamps(np.unique(days))
        for length in ("D", "W", "M", "Q", "Y"):
            periods = timestamps.to_period(length).unique()
            if len(periods) <= MOST_PERIODS:
                # The days' own numbers, as pandas 2 has no timestamp for a period after 2262.
                starts = periods.asfreq("D", "start").asi8.astype(np.float64).tolist()
                return cls(tuple(starts), tuple(map(_name, periods)))
        decades = np.unique(timestamps.year // 10 * 10)
        starts = (decades - 1970).astype("M8[Y]").astype("M8[D]").astype(np.float64).tolist()
        return cls(tuple(starts), tuple(f"{year}s" for year in decades))

    def __len__(self) -> int:
        return len(self.starts)

    def start_of(self, time: float) -> float:
        """Give the start of the period that holds a time."""
        return self.starts[self.index(np.array([time]))[0]]

    def index(self, times: np.ndarray) -> np.ndarray:
        """Number each time's period. NaN, and a time before the first period, get -1."""
        found = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(np.isnan(times), -1, found)


def _name(period: pd.Period) -> str:
    """Name a period as ISO 8601 does, and a quarter as 2024-Q1."""
    if period.freqstr.startswith("W"):
        monday = period.asfreq("D", "start")
        year, week, _ = date(monday.year, monday.month, monday.day).isocalendar()
        return f"{year}-W{week:02}"
    return str(period).replace("Q", "-Q")
