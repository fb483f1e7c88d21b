"""The value of `--run-date`: one date, or for `score` a range such as 2025-01-01..2025-01-31."""

from datetime import date, timedelta
from typing import Annotated

from pydantic import BeforeValidator

from calibration import limits
from calibration.settings.types import day

_TO = ".."


def is_range(run_date: object) -> bool:
    """Whether a run date is written as a range, even if that holds only one date."""
    return _TO in str(run_date)


def dates_in(run_dates: str) -> list[str]:
    """List the dates of a range, with both of its ends. Raise a `ValueError` for a bad range.

    >>> dates_in("2024-02-28..2024-03-01")
    ['2024-02-28', '2024-02-29', '2024-03-01']
    """
    try:
        first, last = (date.fromisoformat(day(end)) for end in run_dates.split(_TO))
    except ValueError:
        raise ValueError("Write a range with both of its ends, as 2024-01-01..2024-01-31") from None
    if last < first:
        raise ValueError(f"The range ends before it begins. Write it as {last}{_TO}{first}")
    n_dates = (last - first).days + 1
    way_out = "Check the years, or run the range in parts."
    limits.check(n_dates, limits.RUN_DATES, f"run dates in {run_dates}", way_out)
    return [str(first + timedelta(days=offset)) for offset in range(n_dates)]


def _one_date(value: object) -> str:
    """Give a date as YYYY-MM-DD, and refuse a range by name."""
    if is_range(value):
        raise ValueError("Only score takes a range of dates. Give one date, such as 2024-01-31")
    return day(value)


def _date_or_range(value: object) -> str:
    """Give a date as YYYY-MM-DD, or a checked range as it is."""
    if not is_range(value):
        return day(value)
    dates_in(str(value))
    return str(value)


RunDate = Annotated[str, BeforeValidator(_one_date)]
RunDates = Annotated[str, BeforeValidator(_date_or_range)]
