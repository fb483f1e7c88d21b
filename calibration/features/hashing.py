"""Categories that a model knows by a hash: CatBoost's, and those whose text it must not keep."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache
from importlib import import_module

from calibration import extras
from calibration.spelling import spell

_HIDDEN = "\ue000"  # of Unicode's private use area, so that no real category starts with it
_FLAG_PATTERNS = {"true": ("false", "true"), "True": ("False", "True"), "TRUE": ("FALSE", "TRUE")}
_TIME_PATTERNS = tuple(
    f"%Y-%m-%d{between}%H:%M:%S{end}"
    for between in " T"
    for end in ("", "+00:00", "Z", ".000", ".000Z")
)
# The ways in which a value may have been made text for CatBoost. Of equals, the first is likeliest.
PATTERNS = (
    *_TIME_PATTERNS,
    "",
    *_FLAG_PATTERNS,
    *("0." + "0" * decimals for decimals in range(1, 19)),
    *("0" * width for width in range(2, 20)),
)


def category_hash(text: str) -> int:
    """Hash a text as CatBoost does: the low 32 bits of CityHash64 1.0."""
    return _city_hash()(text.encode()) & 0xFFFFFFFF


@cache
def _city_hash() -> Callable[[bytes], int]:
    """ClickHouse's library keeps that old version of the hash."""
    extras.require("clickhouse_cityhash", extra="catboost")
    return import_module("clickhouse_cityhash.cityhash").CityHash64


def hidden(hash_of_text: int) -> str:
    """Give the entry that stands for a category whose text is not kept."""
    return f"{_HIDDEN}{hash_of_text:x}"


def is_hidden(entry: str) -> bool:
    return entry.startswith(_HIDDEN)


def hash_of_entry(entry: str) -> int:
    """Give CatBoost's hash of one of a feature's categories, hidden or not."""
    if is_hidden(entry) and re.fullmatch("[0-9a-f]{1,8}", entry[1:]):
        return int(entry[1:], 16)
    return category_hash(entry)


def written(value: object, pattern: str) -> str:
    """Write a number, flag or time in one of `PATTERNS`. Padding adds zeros, and never rounds.

    >>> written(7.0, ""), written(7, "0.0"), written(1.25, "0.0"), written(7, "000")
    ('7', '7.0', '1.25', '007')
    >>> written(True, ""), written(True, "True")
    ('1', 'True')
    """
    if isinstance(value, date):
        fits = pattern in _TIME_PATTERNS and not getattr(value, "microsecond", 0)
        return value.strftime(pattern) if fits else spell(value)
    if pattern in _FLAG_PATTERNS and value in (0, 1):
        return _FLAG_PATTERNS[pattern][value == 1]
    text = spell(int(value) if isinstance(value, bool) else value)
    if not pattern.startswith("0") or not re.fullmatch(r"-?[0-9.]+", text):
        return text
    whole, _, fraction = text.partition(".")
    least_whole, _, least_fraction = pattern.partition(".")
    fraction = fraction.ljust(len(least_fraction), "0")
    return f"{whole.zfill(len(least_whole))}.{fraction}".removesuffix(".")
