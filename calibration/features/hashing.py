"""CatBoost's categories, which a forest knows by the hash of their exact text."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from functools import cache, cached_property
from importlib import import_module

import pyarrow as pa

from calibration import extras
from calibration.features.categories import Categories, hidden, is_hidden
from calibration.spelling import spell, value_of

HASH_PACKAGE = "clickhouse-cityhash"  # which scoring such a category needs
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


class HashedCategories(Categories):
    """CatBoost's categories, in which spaces and letter case count.

    A new value's code is `-2 - hash`. A value that is no text is first written in the `pattern` of
    training. So is a text that spells such a value, if training `held` numbers.
    """

    _needs_hashes = True

    def __init__(self, entries: Sequence[str], held: str, pattern: str) -> None:
        super().__init__(entries, exact_case=True)
        self._held, self._pattern = held, pattern

    def text_to_hash(self, value: object) -> str:
        """Give the text that CatBoost is to hash for a value."""
        if isinstance(value, str):
            if self._held == "text" or self._is_listed(value):
                return value
            value = value_of(value)
        text = written(value, self._pattern)
        if self._is_listed(text):
            return text
        code = self._by_likeness.get(self._likeness(spell(value)))
        return text if code is None else self._entries[code]

    def hidden_entry(self, text: str) -> str:
        return hidden(category_hash(text))

    def lose_digits_in(self, floats: pa.Array) -> bool:
        return any(map(is_hidden, self._entries)) or super().lose_digits_in(floats)

    def _is_listed(self, text: str) -> bool:
        """Whether a text is one of the categories, in the clear or hidden."""
        return text in self._by_text or self.hidden_entry(text) in self._by_text

    def _code(self, value: object) -> float:
        """Give one value's code. A value that is new to the model gets `-2 - hash`."""
        text = self.text_to_hash(value)
        if text in self._by_text:
            return self._by_text[text]
        hash_of_text = category_hash(text)
        return self._by_text.get(hidden(hash_of_text), -2 - hash_of_text)

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self._entries)}


def category_hash(text: str) -> int:
    """Hash a text as CatBoost does: the low 32 bits of CityHash64 1.0."""
    return _city_hash()(text.encode()) & 0xFFFFFFFF


@cache
def _city_hash() -> Callable[[bytes], int]:
    """Import that old version of the hash from ClickHouse's library, which keeps it."""
    extras.require("clickhouse_cityhash", extra="catboost")
    return import_module("clickhouse_cityhash.cityhash").CityHash64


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
