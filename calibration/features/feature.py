"""One feature, and how any column becomes its numbers."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.errors import InputError, StrayTextError, counted, shown
from calibration.features.arrow_columns import (
    Family,
    LocalColumn,
    as_arrow,
    family,
    holds_rounded,
    matches,
    plain_text,
    rounded_message,
)
from calibration.features.categories import UNSEEN as UNSEEN
from calibration.features.categories import Categories, by_distinct_value, is_hidden
from calibration.features.hashing import HashedCategories
from calibration.spelling import MISSING_WORDS, NUMBER, NUMBER_LIKE, parse_time, stray_text_message
from calibration.timing import MICROSECONDS_A_DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KIND_WORDS = {"number": "numbers", "category": "categories", "time": "dates or timestamps"}


@dataclass(frozen=True)
class Feature:
    """A column that the forest reads. Every field is part of the saved format.

    A `number` is itself, with true as 1. A `time` is days since 1970 in UTC; one with no zone is
    read as UTC. A `category` is its position in `categories`, and missing where it has none.
    With `keeps_unseen`, a category that is new to the model is `UNSEEN` instead.

    `Categories` says how a value finds its category, and what `exact_case` does.
    `HashedCategories` says what `hashed` and `pattern` change.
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

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached: each process builds its own."""
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> Categories:
        """The look-up from a value to its category's code, built on first use."""
        if self.hashed:
            return HashedCategories(self.categories, self.hashed, self.pattern)
        return Categories(self.categories, exact_case=self.exact_case)

    @property
    def keeps_spaces(self) -> bool:
        """Whether spaces round a value tell categories apart, so that a reader must not trim."""
        return bool(self.hashed) and any(text != text.strip() for text in self.categories)

    def check(self, held: Family, type_name: object) -> None:
        """Raise `InputError` if a column of the family `held` cannot be read as this feature."""
        if held == "other" or (self.kind, held) in (("number", "time"), ("time", "number")):
            raise InputError(
                f"Feature {shown(self.name)} must hold {_KIND_WORDS[self.kind]}, but its type "
                f"here is {type_name}.\nCast the column to the type that the model was trained on."
            )

    def read(self, column: LocalColumn) -> np.ndarray:
        """Give a column's `(n,)` numbers, with NaN where a value is missing. See `encode`."""
        return self.encode(column)[0]

    def encode(self, column: LocalColumn) -> tuple[np.ndarray, int]:
        """Give a column's `(n,)` numbers, and the count of rows whose category is new to the model.

        Raise `InputError` for a column of the wrong type, or with text that cannot be parsed.
        """
        if isinstance(column, pd.Series) and self.kind == "number" and _is_numpy_number(column):
            return np.asarray(column), 0
        array = as_arrow(column)
        if array.null_count == len(array):
            return np.full(len(array), np.nan), 0
        self.check(family(array.type), array.type)
        if self.kind != "category":
            return self._numbers(array), 0
        if holds_rounded(array) and self._index.lose_digits_in(array):
            raise InputError(rounded_message(self.name))
        codes = self._index.codes(array)
        is_unseen = codes <= UNSEEN
        if not self.keeps_unseen:
            codes[is_unseen] = np.nan
        return codes, int(np.count_nonzero(is_unseen))

    def without_unseen(self, values: np.ndarray) -> np.ndarray:
        """Replace the codes of categories that are new to the model with NaN."""
        return np.where(values <= UNSEEN, np.nan, values) if self.keeps_unseen else values

    def is_unseen(self, array: pa.Array) -> np.ndarray:
        """Say for each row of a category whether its value is new to the model."""
        return np.asarray(self._index.codes(as_arrow(array)) <= UNSEEN)

    def hiding(self, is_private: np.ndarray) -> Self:
        """Replace the text of each category that `is_private` marks with a hash. Codes stay."""
        categories = list(self.categories)
        for code in np.flatnonzero(is_private).tolist():
            if not is_hidden(categories[code]):
                categories[code] = self._index.hidden_entry(categories[code])
        return replace(self, categories=tuple(categories))

    def hashed_text(self, value: object) -> str:
        """Give the text that a `hashed` feature hashes for a value."""
        assert isinstance(self._index, HashedCategories)
        return self._index.text_to_hash(value)

    def _numbers(self, array: pa.Array) -> np.ndarray:
        """Read a number or a time, which may have come as text."""
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        held = family(array.type)
        if held == "time":
            return _days(array)
        if held == "text" and self.kind == "time":
            return by_distinct_value(array, self._parse_day, {})
        if held == "text":
            return self._parse_numbers(array)
        if pa.types.is_decimal(array.type):
            # Through text a decimal rounds as it does in Spark; Arrow's own cast can be a bit off.
            array = array.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_boolean(array.type):
            array = array.cast(pa.uint8())
        return array.to_numpy(zero_copy_only=False)

    def _parse_day(self, value: object) -> float:
        """Read a text as days since 1970 in UTC, and refuse one that is no clear date or time."""
        text = str(value)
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
        since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
        return float(since // timedelta(microseconds=1)) / MICROSECONDS_A_DAY

    def _parse_numbers(self, array: pa.Array) -> np.ndarray:
        """Read texts as numbers, with true as 1. Refuse any that is not a number or missing."""
        text = plain_text(array)
        text = pc.if_else(pc.is_in(text, pa.array(MISSING_WORDS)), None, text)
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        stray = array.filter(pc.invert(matches(text, NUMBER)))
        if len(stray):
            # A word is a better example than a number in a local style, such as 1,5.
            words = stray.filter(pc.invert(matches(plain_text(stray), NUMBER_LIKE)))
            if len(words):
                stray = words
            raise StrayTextError(
                stray_text_message(shown(self.name), counted(len(stray)), shown(stray[0].as_py()))
            )
        return np.asarray(pc.utf8_ltrim(text, "+").cast(pa.float64()))


def _is_numpy_number(column: pd.Series) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"


def _days(array: pa.Array) -> np.ndarray:
    """Turn dates or timestamps into days since 1970 in UTC."""
    zone = array.type.tz if pa.types.is_timestamp(array.type) else None
    microseconds = array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray(microseconds.to_numpy(zero_copy_only=False) / MICROSECONDS_A_DAY)
