"""Decide at training what kind of feature a column is, from its values and not its source."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration import limits
from calibration.errors import InputError, option, shown
from calibration.features.arrow_columns import (
    distinct_values,
    family,
    holds_rounded,
    matches,
    plain_text,
    rounded_message,
)
from calibration.features.feature import Feature
from calibration.spelling import (
    CLEAR_TIME,
    LOCAL_DATE,
    MISSING_WORDS,
    NUMBER_LIKE,
    OPEN_ENDED,
    ZERO_PADDED,
    spell,
)


def infer(
    name: str,
    array: pa.Array,
    *,
    as_category: bool = False,
    most_kept: int = limits.SPLIT_CATEGORIES,
) -> Feature:
    """Infer a column's kind of feature from its values. Raise `InputError` if it can be none.

    Of more than `most_kept` categories, the rarer ones count as unseen.
    """
    held = family(array.type)
    if held == "other":
        raise cannot_be_feature(name, array.type)
    if held == "empty":
        return Feature(name, "number")
    if as_category or pa.types.is_dictionary(array.type):
        n_values = len(array.unique())
        if n_values > limits.SPLIT_CATEGORIES:
            _refuse_id(name, n_values, len(array) - array.null_count)
        return _category_feature(name, array, most_kept)
    if held != "text":
        return Feature(name, "time" if held == "time" else "number")

    text = _present_texts(array)
    distinct = text.unique()
    if pc.all(matches(distinct, "true|false"), min_count=0).as_py():
        return Feature(name, "number")
    if 2 * pc.sum(matches(text, CLEAR_TIME)).as_py() > len(text):
        return Feature(name, "time")  # reading it names any stray text
    dates = text.filter(matches(text, f"{LOCAL_DATE}|{CLEAR_TIME}"))
    if 2 * len(dates) > len(text):
        example = dates.filter(pc.invert(matches(dates, CLEAR_TIME)))[0]
        raise InputError(
            f"Column {shown(name)} holds dates such as {shown(example)}, "
            "whose order of day and month leafcal will not guess.\n"
            "Write them as 2024-01-31, "
            "or give a CSV file's pattern as input.options.dateFormat or .timestampFormat.\n"
            f"If they are only names, use {option('category')}; "
            f"or leave them out with {option('drop')}."
        )
    if holds_numbers(array):
        return Feature(name, "number")  # reading it names any stray text

    if len(distinct) >= 20 and 2 * len(text) > len(array):
        _refuse_id(name, len(distinct), len(text))
    return _category_feature(name, array, most_kept)


def _refuse_id(name: str, n_values: int, n_rows: int) -> None:
    """Refuse as a category a column that has nearly as many values as rows."""
    if n_values > 0.9 * n_rows:
        raise InputError(
            f"Column {shown(name)} is nearly unique ({n_values:,} values in {n_rows:,} rows), "
            "so it cannot be a category.\n"
            f"Name it with {option('id')} if it identifies the row, "
            f"or leave it out with {option('drop')}."
        )


def holds_numbers(array: pa.Array) -> bool:
    """Whether text is numbers, perhaps with stray words, and not codes such as 007 or 3+."""
    text = _present_texts(array)
    numbers = text.filter(matches(text, NUMBER_LIKE))
    n_words = len(text) - len(numbers)
    many_values = len(numbers.unique()) > 30
    codes = ZERO_PADDED if many_values else f"{ZERO_PADDED}|{OPEN_ENDED}"
    if n_words >= len(numbers) or pc.any(matches(text, codes)).as_py():
        return False
    return many_values or n_words == 1 or 20 * n_words <= len(numbers)


def _present_texts(array: pa.Array) -> pa.Array:
    """Give the texts that are not missing, trimmed and in lower case."""
    text = plain_text(array).drop_null()
    return text.filter(pc.invert(pc.is_in(text, pa.array(MISSING_WORDS))))


def cannot_be_feature(name: str, type_name: object) -> InputError:
    """Give the error for a nested or binary column."""
    return InputError(
        f"Column {shown(name)} has the type {type_name}, which cannot be a feature.\n"
        f"Turn it into columns of numbers or text, or leave it out with {option('drop')}."
    )


def categories_of(array: pa.Array) -> tuple[str, ...]:
    """Spell a column's distinct values, and sort them. Missing and blank ones are left out."""
    values = distinct_values(array.unique())
    known = (value for value in values if value is not None and value == value)
    return tuple(sorted({spell(value) for value in known} - {""}))


def _category_feature(name: str, array: pa.Array, most_kept: int) -> Feature:
    """Make a categorical feature from a column, with at most its `most_kept` commonest values."""
    if holds_rounded(array):
        raise InputError(rounded_message(name))
    categories = categories_of(array)
    limits.check(
        len(categories),
        limits.CATEGORIES,
        f"categories in column {shown(name)}",
        f"Name it with {option('id')} if it identifies the row, group its values, "
        f"or use {option('drop')}.",
    )
    feature = Feature(name, "category", categories)
    if len(categories) <= most_kept:
        return feature
    codes = feature.read(array)
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(categories))
    kept = tuple(categories[code] for code in commonest(counts, most_kept))
    return Feature(name, "category", kept)


def commonest(counts: np.ndarray, most: int) -> np.ndarray:
    """Give the sorted indices of the `most` largest counts.

    If there are more counts than that, every count of 1 is left out too.
    """
    if len(counts) <= most:
        return np.arange(len(counts))
    largest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(largest[counts[largest] > 1])
