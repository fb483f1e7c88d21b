"""What a CatBoost model knows of one category. Its file holds hashes of the values, and no text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from calibration.features import Feature
from calibration.features.columns import distinct_values, family
from calibration.features.hashing import PATTERNS, category_hash, hidden, written
from calibration.spelling import value_of

_TRIED_VALUES = 300
# What astype(str) and fillna("") make of a missing value. No real category is called so.
_ALWAYS_MISSING = ("", "nan", "NaN", "<NA>", "NaT")
_OFTEN_MISSING = ("None", "NA", "N/A", "null", "NULL", "?")


def feature_of(name: str, column: pa.Array, known: set[int]) -> Feature:
    """Give the feature that reads a column in the way that meets most of the `known` hashes.

    Its categories are the column's values, and then the other known ones, which are hidden.
    """
    counted = column.drop_null().value_counts()
    rows = counted.field(1).to_numpy()
    commonest = np.argsort(-rows, kind="stable")
    values = distinct_values(counted.field(0).take(commonest))
    pairs = [(value, n) for value, n in zip(values, rows[commonest], strict=True) if value == value]

    is_text = family(column.type) == "text"
    tried = pairs[:_TRIED_VALUES]
    typed = [(value_of(str(value)) if is_text else value, n) for value, n in tried]
    pattern = _best_pattern(typed, known)
    as_text = as_values = 0
    for (text, n), (value, _) in zip(tried, typed, strict=True) if is_text else ():
        is_known = category_hash(str(text)) in known
        as_text += n * is_known
        as_values += n * (is_known or category_hash(_written(value, pattern)) in known)

    # Texts such as 1 and 1.0 side by side are two categories, whichever the forest splits on.
    would_merge = len({_written(value, pattern) for value, _ in typed}) < len(typed)
    reads_text = is_text and (as_text == as_values or would_merge)
    feature = Feature(
        name, "category", tuple(map(hidden, sorted(known))), keeps_unseen=True, pattern=pattern
    )
    feature = replace(feature, hashed="text" if reads_text else "number")
    texts = sorted({feature.hashed_text(value) for value, _ in pairs})
    others = sorted(known - set(map(category_hash, texts)))
    return replace(feature, categories=(*texts, *map(hidden, others)))


def _best_pattern(values: Sequence[tuple[object, int]], known: set[int]) -> str:
    """Find how training wrote numbers, flags or times. Each value comes with its count of rows."""
    typed = [(value, float(n)) for value, n in values if not isinstance(value, str)]
    if not typed:
        return ""
    # Where the rows hold only halves, say, small whole numbers tell 7 from 7.0.
    typed += [(number, 0.001) for number in range(2, 30)]

    def rows_known(pattern: str) -> float:
        return sum(n for value, n in typed if category_hash(written(value, pattern)) in known)

    return max(PATTERNS, key=rows_known)


def _written(value: object, pattern: str) -> str:
    return value if isinstance(value, str) else written(value, pattern)


def text_for_missing(feature: Feature, column: pa.Array, known: set[int]) -> str | None:
    """Give the text that stood for a missing value at training, where only one can have.

    CatBoost takes no missing category. A word that might be a real one counts only where the
    column has missing values in its place.
    """
    words = list(_ALWAYS_MISSING)
    if column.null_count:
        words += [word for word in _OFTEN_MISSING if word not in feature.categories]
    found = [word for word in words if category_hash(word) in known]
    if len(found) > 1:
        found = [word for word in found if word not in feature.categories]
    return found[0] if len(found) == 1 else None
