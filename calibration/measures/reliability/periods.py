"""The order of periods, as people write them."""

import re
from collections.abc import Iterable

from calibration.spelling import as_number

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, month in enumerate(_MONTHS.split(), 1)
    for spelling in (month, month[:3])
}


def place(value: str | None) -> tuple[int, list[object]]:
    """A key to sort by. Digits count as numbers, and null comes last.

    >>> sorted(["2024-10", None, "2024-9"], key=place), sorted(["Apr", "Mar"], key=place)
    (['2024-9', '2024-10', None], ['Mar', 'Apr'])
    """
    if value is None:
        return 2, []
    if (number := _MONTH_NUMBERS.get(value.lower(), as_number(value))) is not None:
        return 0, [number]
    parts = re.split(r"([0-9]{1,18})", _year_first(value))
    return 1, [int(part) if n % 2 else part for n, part in enumerate(parts)]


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
    """Whether they are numbers, months, times with a clear year, or such as Q1 and Q2."""
    texts = [_year_first(value) for value in values if value is not None]
    patterns = {re.sub("[0-9]+", "0", text) for text in texts}
    return (
        len(texts) < 2
        or all(place(text)[0] == 0 for text in texts)
        or all(
            re.fullmatch(r"[A-Z]{0,2} ?[0-9]{4}([-/._ ]?[QHWMqhwm]?[0-9].*)?", text)
            for text in texts
        )
        or (len(patterns) == 1 and patterns.pop().count("0") == 1)
    )
