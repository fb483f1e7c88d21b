"""The types of options' values. Each takes a Python value, or text as people type it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Annotated

from pydantic import BeforeValidator, Field

from calibration import names
from calibration.checks import Checks
from calibration.settings.declaring import RUN_DATE
from calibration.spelling import from_percent
from calibration.timing import Horizon


def _one_value(value: object) -> object:
    """Refuse a list or a mapping, and let any other value pass."""
    if isinstance(value, list | dict):
        raise ValueError("Give one value")
    return value


def _name(value: object) -> str:
    """Give a column's name as text: pandas allows a column any label."""
    return str(_one_value(value))


def _names(value: names.OneOrMany) -> list[str]:
    """Read a name or a list of names. Refuse a nested or null item."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict | None) for item in items):
        raise ValueError("Give a name, or a list of names")
    return names.as_list(value)


def _checks(value: names.OneOrMany) -> list[str]:
    """Read entries of `accept`. YAML takes `feed: fee` for a mapping, which means `feed:fee`."""
    entries = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Mapping):
            entries += [f"{check}:{_name(column)}" for check, column in item.items()]
        else:
            entries += _names(item)
    Checks(entries)  # which refuses an unknown check
    return entries


def _condition(value: object) -> object:
    """Refuse a condition with no text, as an unset variable leaves: it would choose every row."""
    if not str(value).strip():
        raise ValueError("Give a condition in SQL, or leave it out")
    return value


def day(value: object) -> str:
    """Give a date, or its text, as YYYY-MM-DD. Refuse any other spelling."""
    text = value.isoformat().removesuffix("T00:00:00") if isinstance(value, date) else str(value)
    with suppress(ValueError):
        if date.fromisoformat(text).isoformat() == text:
            return text
    raise ValueError("Write it as 2024-01-31")


def _day_or_run_date(value: object) -> str:
    """Give a day, or the placeholder that a command fills with one."""
    return RUN_DATE if value == RUN_DATE else day(value)


def _horizon(value: object) -> str:
    """Give a horizon in its shortest spelling, such as 90d."""
    return str(Horizon.parse(str(value)))


def _path(value: object) -> object:
    """Turn a path object into text, and let any other value pass."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _whole_number(value: object) -> object:
    """Keep pydantic from reading True as 1, and let its version 2.7 read `+1`."""
    return str(value).removeprefix("+") if isinstance(value, bool | str) else value


Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
AcceptedChecks = Annotated[tuple[str, ...], BeforeValidator(_checks)]
Value = Annotated[object, BeforeValidator(_one_value)]
Condition = Annotated[str, BeforeValidator(_condition)]
Day = Annotated[str, BeforeValidator(day)]
DayOrRunDate = Annotated[str, BeforeValidator(_day_or_run_date)]
HorizonText = Annotated[str, BeforeValidator(_horizon)]
PathText = Annotated[str, BeforeValidator(_path)]
WholeNumber = Annotated[int, BeforeValidator(_whole_number)]
Number = Annotated[float, BeforeValidator(from_percent)]
Share = Annotated[Number, Field(gt=0, lt=1)]
LibraryParams = dict[str, object]  # another library's own settings
