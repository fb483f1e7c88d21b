"""One feature, and how any column becomes its numbers."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration import extras
from calibration.errors import InputError, StrayTextError, counted, shown
from calibration.features.columns import (
    Column,
    Family,
    as_arrow,
    distinct_values,
    family,
    holds_rounded,
    matches,
    plain_text,
    rounded_message,
)
from calibration.spelling import (
    ISO_TIME,
    MISSING_WORDS,
    NUMBER,
    NUMBER_LIKE,
    as_number,
    in_utc,
    key_text,
    spell,
    stray_text_message,
)

MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNSEEN = -1.0
_KIND_WORDS = {"number": "numbers", "category": "categories", "time": "dates or timestamps"}


@dataclass(frozen=True)
class Feature:
    """A column that the forest reads.

    A `number` is itself, with true as 1. A `time` is days since 1970 in UTC; one with no zone is
    read as UTC. A `category` is its place in `categories`, and missing where it has none.
    With `keeps_unseen`, a category that is new to the model is `UNSEEN` instead.

    A `hashed` category is CatBoost's. It is matched by its exact text, and a new one is -2 less its
    hash. Where it was fitted on numbers, the texts 7.0 and true stand for 7 and 1.
    """

    name: str
    kind: Literal["number", "category", "time"]
    categories: tuple[str, ...] = ()
    keeps_unseen: bool = False
    hashed: Literal["text", "number"] | None = None

    def __hash__(self) -> int:
        return hash((self.name, self.kind, len(self.categories)))  # which may be very many

    def check(self, held: Family, type_name: object) -> None:
        """Refuse a column whose type cannot hold this feature."""
        if held == "other" or (self.kind, held) in (("number", "time"), ("time", "number")):
            raise InputError(
                f"Feature {shown(self.name)} must hold {_KIND_WORDS[self.kind]}, but its type "
                f"here is {type_name}.\nCast the column to the type that the model was trained on."
            )

    def read(self, column: Column) -> np.ndarray:
        """Check a column's type, and give its numbers with NaN where a value is missing."""
        if isinstance(column, pd.Series) and self.kind == "number" and _is_numpy_number(column):
            return np.asarray(column)
        array = as_arrow(column)
        if array.null_count < len(array):
            self.check(family(array.type), array.type)
        return self.encode(array)[0]

    def encode(self, array: pa.Array) -> tuple[np.ndarray, int]:
        """Give the numbers, and how many of them are categories new to the model.

        A time that is already a number of days passes unchanged.
        """
        if array.null_count == len(array):
            return np.full(len(array), np.nan), 0
        if self.kind == "category":
            if holds_rounded(array) and self._loses_digits(array):
                raise InputError(rounded_message(self.name))
            codes = self._codes_of(array)
            unseen = codes <= UNSEEN
            if not self.keeps_unseen:
                codes[unseen] = np.nan
            return codes, int(np.count_nonzero(unseen))
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if family(array.type) == "time":
            return _days(array), 0
        if family(array.type) == "text":
            is_time = self.kind == "time"
            return (_by_distinct_value(array, self._day, {}) if is_time else self._parse(array)), 0
        if pa.types.is_decimal(array.type):
            # Through text a decimal rounds as it does in Spark; Arrow's own cast can be a bit off.
            array = array.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_boolean(array.type):
            array = array.cast(pa.uint8())
        return array.to_numpy(zero_copy_only=False), 0

    def without_unseen(self, values: np.ndarray) -> np.ndarray:
        """The feature's numbers, with NaN for a category that is new to the model."""
        return np.where(values <= UNSEEN, np.nan, values) if self.keeps_unseen else values

    def is_unseen(self, array: pa.Array) -> np.ndarray:
        """Which rows of a category hold a value that is new to the model."""
        return np.asarray(self._codes_of(array) <= UNSEEN)

    @cached_property
    def _codes(self) -> dict[object, int]:
        """Each category's code by its exact text, its tidied text and, if unique, its value."""
        numbered = list(enumerate(self.categories))
        if self.hashed:
            return {text: code for code, text in numbered}
        by_value: dict[object, list[int]] = {}
        for code, text in numbered:
            by_value.setdefault(_value(spell(text)), []).append(code)
        unique = {
            key: codes[0] for key, codes in by_value.items() if key is not None and len(codes) == 1
        }
        return unique | {spell(t): c for c, t in numbered} | {t: c for c, t in numbered}

    @cached_property
    def _whole_codes(self) -> pd.Series:
        """`_code` of every whole number that has one."""
        texts = (
            key
            for key in self._codes
            if isinstance(key, str) and re.fullmatch(r"-?[0-9]{1,19}", key)
        )
        values = (
            key for key in self._codes if isinstance(key, int | Decimal) and -(2**63) < key < 2**63
        )
        whole = sorted(n for n in {*map(int, texts), *map(int, values)} if -(2**63) <= n < 2**63)
        return pd.Series([*map(self._code, whole)], pd.Index(whole, np.int64), float)

    def _loses_digits(self, floats: pa.Array) -> bool:
        """Whether some category is a whole number that such a float cannot hold."""
        as_float = getattr(floats.type, "value_type", floats.type).to_pandas_dtype()
        whole = (int(text) for text in self.categories if re.fullmatch(r"-?[0-9]{8,38}", text))
        return any(int(as_float(number)) != number for number in whole)

    def _codes_of(self, array: pa.Array) -> np.ndarray:
        """With thousands of categories, `_code` is too slow to call for each in every batch."""
        if pa.types.is_dictionary(array.type) and len(array.dictionary) > len(array):
            array = array.dictionary_decode()
        if self.hashed and pa.types.is_integer(array.type):
            array = array.cast(pa.string())
        if not pa.types.is_signed_integer(array.type):
            return _by_distinct_value(
                array, self._code, self._codes if family(array.type) == "text" else {}
            )
        places = self._whole_codes.index.get_indexer(
            np.asarray(array.fill_null(0).cast(pa.int64()))
        )
        codes = np.append(self._whole_codes.to_numpy(), UNSEEN)[places]
        return np.where(array.is_null(), np.nan, codes) if array.null_count else codes

    def hashed_text(self, value: object) -> str:
        if isinstance(value, str) and self.hashed == "text":
            return value
        text = key_text(value)
        spellings = ({"true": "1", "false": "0"}.get(text, text), text, str(value))
        return next((one for one in spellings if one in self._codes), spellings[0])

    def _code(self, value: object) -> float:
        if self.hashed and value == value:
            text = self.hashed_text(value)
            return self._codes[text] if text in self._codes else -2 - category_hash(text)
        if not (text := spell(value)) or value != value:
            return np.nan
        return self._codes.get(text, self._codes.get(_value(text), UNSEEN))

    def _day(self, text: str) -> float:
        if text.strip().lower() in MISSING_WORDS:
            return np.nan
        try:
            time = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
        except ValueError:
            raise InputError(
                f"Feature {shown(self.name)} must hold dates or timestamps, "
                f"but holds {shown(text)}.\n"
                "Write them as 2024-01-31 or 2024-01-31 09:30:00, "
                "or give a CSV file's pattern as input.options.dateFormat."
            ) from None
        since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
        return float(since // timedelta(microseconds=1)) / MICROSECONDS_A_DAY

    def _parse(self, array: pa.Array) -> np.ndarray:
        text = plain_text(array)
        text = pc.if_else(pc.is_in(text, pa.array(MISSING_WORDS)), None, text)
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        if len(stray := array.filter(pc.invert(matches(text, NUMBER)))):
            stray = stray.filter(pc.invert(matches(plain_text(stray), NUMBER_LIKE))) or stray
            raise StrayTextError(
                stray_text_message(shown(self.name), counted(len(stray)), shown(stray[0].as_py()))
            )
        return np.asarray(pc.utf8_ltrim(text, "+").cast(pa.float64()))


def category_hash(text: str) -> int:
    """CatBoost's: the low 32 bits of CityHash64 1.0, a version that ClickHouse's library keeps."""
    return _city_hash()(text.encode()) & 0xFFFFFFFF


@cache
def _city_hash() -> Callable[[bytes], int]:
    extras.require("clickhouse_cityhash", extra="catboost")
    return import_module("clickhouse_cityhash.cityhash").CityHash64


def _value(text: str) -> object:
    """The number or the moment that a text spells, or None."""
    if re.fullmatch(ISO_TIME, text.lower()):
        with suppress(ValueError, OverflowError):
            return in_utc(datetime.fromisoformat(text))
    return {"true": 1, "false": 0}.get(text, as_number(text))


def _is_numpy_number(column: pd.Series) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"


def _by_distinct_value(
    array: pa.Array, number: Callable[[Any], float], known: Mapping[Any, int]
) -> np.ndarray:
    """`known` has the numbers of the values that need no call."""
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    values = [*distinct_values(encoded.dictionary), None]
    numbers = np.array([*map(known.get, values)], float)
    for place in np.flatnonzero(np.isnan(numbers)).tolist():
        numbers[place] = np.nan if values[place] is None else number(values[place])
    return numbers.take(np.asarray(encoded.indices.cast(pa.int32()).fill_null(len(values) - 1)))


def _days(array: pa.Array) -> np.ndarray:
    zone = array.type.tz if pa.types.is_timestamp(array.type) else None
    microseconds = array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray(microseconds.to_numpy(zero_copy_only=False) / MICROSECONDS_A_DAY)
