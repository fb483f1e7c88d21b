"""The order of periods, as people write them."""

import re
from collections.abc import Iterable

from calibration.spelling import as_number

_MONTHS = "january february march april may june july august september october november december"
_YEAR_FIRST = re.compile(r"[A-Z]{0,2} ?[0-9]{4}([-/._ ]?[QHWMqhwm]?[0-9].*)?")
_MONTH_NUMBERS = {
    spelling: number
    for number, month in enumerate(_MONTHS.split(), 1)
    for spelling in (month, month[:3])
}


def sort_key(value: str | None) -> tuple[int, list[object]]:
    """Give a key that sorts periods in time. Digits count as numbers, and null comes last.

    >>> sorted(["2024-10", None, "2024-9"], key=sort_key), sorted(["Apr", "Mar"], key=sort_key)
    (['2024-9', '2024-10', None], ['Mar', 'Apr'])
    """
    if value is None:
        return 2, []
    number = _MONTH_NUMBERS.get(value.lower(), as_number(value))
    if number is not None:
        return 0, [number]
    parts = re.split(r"([0-9]{1,18})", _year_first(value))
    parts[1::2] = map(int, parts[1::2])
    return 1, list(parts)


def _year_first(value: str) -> str:
    """Turn a month, quarter or week round where its year comes last. Other text stays as it is.

    >>> [_year_first(text) for text in ("01/2025", "Q3 2024", "Dec-2024", "01/02/2025")]
    ['2025-01', '2024-Q3', '2024-12', '01/02/2025']
    """
    match = re.fullmatch(r"(\w+)[-/. ]([0-9]{4})", value)
    if not match:
        return value
    part, year = match.groups()
    part = str(_MONTH_NUMBERS.get(part.lower(), part))
    return f"{year}-{part}" if re.fullmatch("[QHWMqhwm]?[0-9]{1,2}", part) else value


def have_clear_order(values: Iterable[str | None]) -> bool:
    """Say whether periods are numbers, months, times with a clear year, or such as Q1 and Q2."""
    texts = [_year_first(value) for value in values if value is not None]
    are_numbers = all(sort_key(text)[0] == 0 for text in texts)
    patterns = {re.sub("[0-9]+", "0", text) for text in texts}
    differ_in_one_number = len(patterns) == 1 and patterns.pop().count("0") == 1
    start_with_year = all(map(_YEAR_FIRST.fullmatch, texts))
    return len(texts) < 2 or are_numbers or start_with_year or differ_in_one_number
