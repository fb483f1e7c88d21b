"""Know a column of periods by its name or its values, and read the time that a text names."""

import re
from collections.abc import Sequence
from datetime import datetime

from calibration.spelling import ENGLISH_MONTH, MONTH_STARTS, NUMBER, parse_time

# Words of a column's name. The first kind say by themselves when a row was taken, the second do so
# after a word such as `snapshot`, and the rest are only periods.
_WHEN = "date|week|month|quarter|period|snapshot|yyyymm|yyyymmdd|dt|ds"
_LENGTHS = "day|year"
_PERIOD_WORD = re.compile(f"{_WHEN}|{_LENGTHS}|weekday|hour|time|season|vintage|cohort|ym|ts")
_TAKEN = "snapshot|as_?of|run|report(ing)?|obs(ervation)?|scor(e|ing)|ref(erence)?"
_WHEN_TAKEN = re.compile(
    f"({_TAKEN})[_ ]?({_WHEN}|{_LENGTHS})|as_?of|{_WHEN}"
    "|(year[_ ]?)?(week|month|quarter|period)([_ ]?(end|start|id|key))?",
    re.IGNORECASE,
)
_RUNNING_TOTAL = re.compile(r"\b(f?ytd|qtd|(year|quarter) to date)\b")
_WEEKDAY = (
    "mon|tue|wed|thu|fri|sat|sun|din|woe|don|vri|zat|zon|lun|mer|jeu|ven|sam|dim|die|mit|fre|son"
    "|gio|sab|dom|seg|ter|qua|qui|sex|sáb|mié|jue|vie"
)
_SEASON = "spring|summer|autumn|fall|winter"
_NUMBERED = "[qh][1-4]|w(?:eek)? ?[0-9]{1,2}"
_NAMED = rf"(?:{MONTH_STARTS}|{_WEEKDAY})[a-zçéûì-]{{0,10}}\.?|{_SEASON}|{_NUMBERED}"
_YEAR = "(?:fy ?)?(?:19|20)[0-9]{2}"
_PERIOD = re.compile(
    rf"(?:{_YEAR}[ ./-]?|[0-9]{{1,2}}[ ./-]+)?(?:{_NAMED})(?:[ ./-]?[0-9]{{2,4}})?"
    rf"|{_YEAR}(?:[./m-]?[0-9]{{1,2}}){{0,2}}(?:[ t][0-9:.]+)?"
    rf"|[0-9]{{1,2}}[./-]{_YEAR}"
)
_WHOLE_YEAR = "(?P<year>(?:1[89]|2[01])[0-9]{2}|9999)"
# The periods that can mean one thing only. Each stands for its first instant.
_CLEAR_PERIODS = [
    re.compile(pattern)
    for pattern in (
        rf"{_WHOLE_YEAR}(?:(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})?)?",
        rf"{_WHOLE_YEAR}(?:[/_m-]|-m)(?P<month>[0-9]{{1,2}})",
        rf"(?P<month>[0-9]{{1,2}})[/-]{_WHOLE_YEAR}",
        rf"{_WHOLE_YEAR}[ /_-]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[ /_-]?{_WHOLE_YEAR}",
        rf"(?P<name>{ENGLISH_MONTH})\.?(?:,? |[/_-])?{_WHOLE_YEAR}",
        rf"{_WHOLE_YEAR}[ /_-]?(?P<name>{ENGLISH_MONTH})",
    )
]
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LONGEST_PERIOD = len("september, 2024")


def read_time(text: str) -> datetime:
    """Read a time, or the start of a period. Raise a ValueError unless it can mean only one.

    >>> [str(read_time(text).date()) for text in ("2024-03", "Q2 2024", "Mar 2024", "20240305")]
    ['2024-03-01', '2024-04-01', '2024-03-01', '2024-03-05']
    """
    text = text.strip().lower()
    if len(text) > _LONGEST_PERIOD and ":" in text:
        return parse_time(text)
    if parts := _period_parts(text):
        month = int(parts.get("month", 1))
        if "quarter" in parts:
            month = 3 * int(parts["quarter"]) - 2
        if "name" in parts:
            month = _MONTHS.index(parts["name"][:3]) + 1
        return datetime(int(parts["year"]), month, int(parts.get("day", 1)))
    if re.fullmatch(NUMBER, text):  # Python would take some counts of seconds for dates
        raise ValueError(f"{text} is a plain number")
    return parse_time(text)


def names_no_day(text: str) -> bool:
    """Say whether a time is written as a whole month, quarter or year.

    >>> [names_no_day(text) for text in ("2024-03", "202403", "20240301", "2024-03-01")]
    [True, True, False, False]
    """
    parts = _period_parts(text.strip().lower())
    return bool(parts) and "day" not in parts


def _period_parts(text: str) -> dict[str, str]:
    """Give the year and whatever else a clear period names. Any other text has no parts."""
    for pattern in _CLEAR_PERIODS:
        if match := pattern.fullmatch(text):
            return {name: part for name, part in match.groupdict().items() if part}
    return {}


def is_period(name: str) -> bool:
    """Say whether a column's name ends in a unit of time.

    >>> [is_period(name) for name in ("month", "SnapshotDate", "week_no", "monthly_fee")]
    [True, True, True, False]
    """
    words = _words(name)
    if len(words) > 1 and words[-1] in ("id", "key", "no", "num", "number", "name", "end", "start"):
        words.pop()
    return bool(words and _PERIOD_WORD.fullmatch(words[-1]))


def is_running_total(name: str) -> bool:
    """Say whether a column's name is that of a running total of the year or quarter.

    >>> [is_running_total(name) for name in ("spend_ytd", "YearToDateSales", "daytd")]
    [True, True, False]
    """
    return bool(_RUNNING_TOTAL.search(" ".join(_words(name))))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def says_when_taken(name: str) -> bool:
    """Say whether a column's name is that of a row's own time, and not of some other date.

    >>> [says_when_taken(name) for name in ("Month", "snapshot_date", "contract_end_date")]
    [True, True, False]
    """
    return bool(_WHEN_TAKEN.fullmatch(name))


def are_periods(name: str, values: Sequence[str]) -> bool:
    """Say whether the categories of a column are periods, or the names of months or weekdays.

    >>> are_periods("m", ["Jan", "June"]), are_periods("m", ["2024-Q1", "2024-03", "202403"])
    (True, True)
    >>> are_periods("month", ["1", "2"]), are_periods("plan", ["monthly", "annual"])
    (True, False)
    """
    if is_period(name) and all(re.search("[0-9]", value) for value in values):
        return True
    return all(_PERIOD.fullmatch(value.lower()) for value in values)
