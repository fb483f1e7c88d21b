"""One feature, and how any column becomes its numbers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.errors import InputError, StrayTextError, counted, shown
from calibration.features.columns import (
    UNITS_A_DAY,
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
from calibration.features.hashing import category_hash, hidden, is_hidden, written
from calibration.spelling import (
    MISSING_WORDS,
    NUMBER,
    NUMBER_LIKE,
    id_hash,
    parse_time,
    spell,
    stray_text_message,
    value_of,
)

MICROSECONDS_A_DAY = UNITS_A_DAY["us"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNSEEN = -1.0
_KIND_WORDS = {"number": "numbers", "category": "categories", "time": "dates or timestamps"}


@dataclass(frozen=True)
class Feature:
    """A column that the forest reads.

    A `number` is itself, with true as 1. A `time` is days since 1970 in UTC; one with no zone is
    read as UTC. A `category` is its place in `categories`, and missing where it has none.
    With `keeps_unseen`, a category that is new to the model is `UNSEEN` instead.

    A value finds its category as it is spelt. Failing that it finds the only one that is the same
    number or time or, unless `exact_case`, the same text in another letter case. A hidden category
    is found by the hash of its text.

    A `hashed` category is CatBoost's, and a new one is -2 less its hash. A value that is no text is
    first written in the `pattern` of training. So is one that text spells, if `hashed` is "number".
    """

    name: str
    kind: Literal["number", "category", "time"]
    categories: tuple[str, ...] = ()
    keeps_unseen: bool = False
    hashed: Literal["text", "number"] | None = None
    pattern: str = ""
    exact_case: bool = False

    def __hash__(self) -> int:
        return hash((self.name, self.kind, len(self.categories)))  # which may be very many

    @property
    def keeps_spaces(self) -> bool:
        """Whether spaces round a value tell categories apart, so that a reader must not trim."""
        return bool(self.hashed) and any(text != text.strip() for text in self.categories)

    def check(self, held: Family, type_name: object) -> None:
        """Refuse a column whose type cannot hold this feature."""
        if held == "other" or (self.kind, held) in (("number", "time"), ("time", "number")):
            raise InputError(
                f"Feature {shown(self.name)} must hold {_KIND_WORDS[self.kind]}, but its type "
                f"here is {type_name}.\nCast the column to the type that the model was trained on."
            )

    def read(self, column: Column) -> np.ndarray:
        """Give a column's numbers, with NaN where a value is missing."""
        return self.encode(column)[0]

    def encode(self, column: Column) -> tuple[np.ndarray, int]:
        """Check a column's type. Give its numbers, and how many are categories new to the model."""
        if isinstance(column, pd.Series) and self.kind == "number" and _is_numpy_number(column):
            return np.asarray(column), 0
        array = as_arrow(column)
        if array.null_count == len(array):
            return np.full(len(array), np.nan), 0
        self.check(family(array.type), array.type)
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
        return np.asarray(self._codes_of(as_arrow(array)) <= UNSEEN)

    def hiding(self, is_private: np.ndarray) -> Self:
        """Keep only a hash of some categories. Each keeps its code."""
        categories = list(self.categories)
        for code in np.flatnonzero(is_private).tolist():
            if not is_hidden(categories[code]):
                categories[code] = self._hidden(categories[code])
        return replace(self, categories=tuple(categories))

    def hashed_text(self, value: object) -> str:
        """Give the text that CatBoost is to hash for a value."""
        if isinstance(value, str):
            if self.hashed == "text" or self._is_listed(value):
                return value
            value = value_of(value)
        text = written(value, self.pattern)
        if self._is_listed(text):
            return text
        code = self._alike.get(self._likeness(spell(value)))
        return text if code is None else self.categories[code]

    def _hidden(self, text: str) -> str:
        return hidden(category_hash(text) if self.hashed else id_hash(spell(text)))

    def _is_listed(self, text: str) -> bool:
        return text in self._codes or self._hidden(text) in self._codes

    @cached_property
    def _has_hidden(self) -> bool:
        return any(map(is_hidden, self.categories))

    @cached_property
    def _codes(self) -> dict[str, int]:
        """Each category's code by its exact text and, but for CatBoost, by its tidied text."""
        exact = {text: code for code, text in enumerate(self.categories)}
        if self.hashed:
            return exact
        return {spell(text): code for text, code in exact.items()} | exact

    @cached_property
    def _alike(self) -> dict[object, int]:
        """Each category's code by its `_likeness`, where no other has the same."""
        groups: dict[object, list[int]] = {}
        for code, text in enumerate(self.categories):
            if not is_hidden(text):
                groups.setdefault(self._likeness(text), []).append(code)
        return {likeness: codes[0] for likeness, codes in groups.items() if len(codes) == 1}

    def _likeness(self, text: str) -> object:
        """Give what the spellings of one value have in common."""
        value = value_of(text)
        if isinstance(value, str):
            return value if self.exact_case or self.hashed else value.casefold()
        if isinstance(value, Decimal) and value != value.to_integral_value():
            return _as_first_printed(float(value))
        return value

    @cached_property
    def _whole_codes(self) -> pd.Series:
        """The code of every whole number that has one."""
        texts = (text for text in self._codes if re.fullmatch(r"-?[0-9]{1,19}", text))
        values = (key for key in self._alike if isinstance(key, int | Decimal))
        numbers = {*map(int, texts), *values}
        whole = sorted(int(number) for number in numbers if -(2**63) <= number < 2**63)
        return pd.Series([*map(self._code, whole)], pd.Index(whole, np.int64), float)

    def _loses_digits(self, floats: pa.Array) -> bool:
        """Whether some category may be a whole number that such a float cannot hold."""
        if self.hashed and self._has_hidden:
            return True
        as_float = getattr(floats.type, "value_type", floats.type).to_pandas_dtype()
        whole = (int(text) for text in self.categories if re.fullmatch(r"-?[0-9]{8,38}", text))
        return any(int(as_float(number)) != number for number in whole)

    def _codes_of(self, array: pa.Array) -> np.ndarray:
        """With thousands of categories, `_code` is too slow to call for each in every batch."""
        if pa.types.is_dictionary(array.type) and len(array.dictionary) > len(array):
            array = array.dictionary_decode()
        if not pa.types.is_signed_integer(array.type):
            known = self._codes if family(array.type) == "text" else {}
            return _by_distinct_value(array, self._code, known)
        whole = np.asarray(array.fill_null(0).cast(pa.int64()))
        places = self._whole_codes.index.get_indexer(whole)
        codes = np.append(self._whole_codes.to_numpy(), UNSEEN)[places]
        if self.hashed or self._has_hidden:
            codes[places < 0] = _by_distinct_value(pa.array(whole[places < 0]), self._code, {})
        return np.where(array.is_null(), np.nan, codes) if array.null_count else codes

    def _code(self, value: object) -> float:
        if value != value:
            return np.nan
        if self.hashed:
            text = self.hashed_text(value)
            if text in self._codes:
                return self._codes[text]
            hash_of_text = category_hash(text)
            return self._codes.get(hidden(hash_of_text), -2 - hash_of_text)
        text = spell(value)
        if not text:
            return np.nan
        if text in self._codes:
            return self._codes[text]
        if self._has_hidden and self._hidden(text) in self._codes:
            return self._codes[self._hidden(text)]
        return self._alike.get(self._likeness(text), UNSEEN)

    def _day(self, text: str) -> float:
        if text.strip().lower() in MISSING_WORDS:
            return np.nan
        try:
            time = parse_time(text)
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


def _as_first_printed(number: float) -> float:
    """Read a float32 that was widened on its way as it printed before: 0.1, not 0.10000000149."""
    with np.errstate(over="ignore"):
        narrow = np.float32(number)
    return float(str(narrow)) if float(narrow) == number else number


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
