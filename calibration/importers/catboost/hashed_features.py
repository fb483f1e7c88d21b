"""Work out how a category's values were written for CatBoost, whose file holds only hashes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from calibration.features import Feature
from calibration.features.arrow_columns import distinct_values, family
from calibration.features.categories import hidden
from calibration.features.hashing import PATTERNS, category_hash, written
from calibration.spelling import value_of

_TRIED_VALUES = 300
# What astype(str) and fillna("") make of a missing value. No real category is called so.
_ALWAYS_MISSING = ("", "nan", "NaN", "<NA>", "NaT")
_OFTEN_MISSING = ("None", "NA", "N/A", "null", "NULL", "?")


def hashed_feature(name: str, column: pa.Array, known: set[int]) -> Feature:
    """Make the feature that reads a column in the way that meets most of the `known` hashes.

    Its categories are the column's values, and then the other known ones, which are hidden.
    """
    counted = column.drop_null().value_counts()
    counts = counted.field(1).to_numpy()
    order = np.argsort(-counts, kind="stable")
    pairs = zip(distinct_values(counted.field(0).take(order)), counts[order], strict=True)
    commonest = [(value, count) for value, count in pairs if value == value]  # but for NaN

    tried = commonest[:_TRIED_VALUES]
    is_text = family(column.type) == "text"
    typed = tried
    if is_text:  # which may spell numbers, flags or times
        typed = [(value_of(str(text)), count) for text, count in tried]
    pattern = _best_pattern(typed, known)
    rewritten = [_written(value, pattern) for value, _ in typed]
    # Text is kept as it is, unless rewriting it finds more hashes. But texts such as 1 and 1.0 side
    # by side are two categories, whichever the forest splits on.
    finds_more = any(
        category_hash(str(text)) not in known and category_hash(new_text) in known
        for (text, _), new_text in zip(tried, rewritten, strict=True)
    )
    would_merge = len(set(rewritten)) < len(rewritten)
    keeps_text = is_text and (would_merge or not finds_more)

    feature = Feature(
        name,
        "category",
        tuple(map(hidden, sorted(known))),
        keeps_unseen=True,
        hashed="text" if keeps_text else "number",
        pattern=pattern,
    )
    texts = sorted({feature.hashed_text(value) for value, _ in commonest})
    others = sorted(known - set(map(category_hash, texts)))
    return replace(feature, categories=(*texts, *map(hidden, others)))


def _best_pattern(values: Sequence[tuple[object, float]], known: set[int]) -> str:
    """Find how training wrote numbers, flags or times. Each value comes with its count of rows."""
    typed = [(value, count) for value, count in values if not isinstance(value, str)]
    if not typed:
        return ""
    # Where the rows hold only halves, say, small whole numbers tell 7 from 7.0.
    typed += [(number, 0.001) for number in range(2, 30)]

    def rows_known(pattern: str) -> float:
        """Count the rows whose value, written in this pattern, has a hash that the model knows."""
        return sum(
            count for value, count in typed if category_hash(written(value, pattern)) in known
        )

    return max(PATTERNS, key=rows_known)


def _written(value: object, pattern: str) -> str:
    """Write a value in a pattern, unless it is text already."""
    return value if isinstance(value, str) else written(value, pattern)


def text_for_missing(feature: Feature, column: pa.Array, known: set[int]) -> str | None:
    """Find the text that stood for a missing value at training, where only one can have.

    CatBoost takes no missing category. A word that might be a real one counts only where the
    column has missing values in its place.
    """
    words = list(_ALWAYS_MISSING)
    if column.null_count:
        words += [word for word in _OFTEN_MISSING if word not in feature.categories]
    candidates = [word for word in words if category_hash(word) in known]
    if len(candidates) > 1:
        candidates = [word for word in candidates if word not in feature.categories]
    return candidates[0] if len(candidates) == 1 else None
