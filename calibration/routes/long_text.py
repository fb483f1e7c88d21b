"""Keep very long text out of Python, where a job has lifted the limit on a batch's bytes.

A batch is then bounded by its rows alone, and a column of documents could fill the memory. Text
that is longer than any which a model knows is unknown, however it goes on, so it can be cut.
"""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from calibration.features import Feature
from calibration.spelling import WHITESPACE

_LONGEST_NUMBER_OR_TIME = 128  # characters


def most_characters(features: Sequence[Feature]) -> int | None:
    """Give a length past which any text is unknown to these features. None if one is hashed.

    A known category may come in any of Unicode's forms, which are up to four times as long.
    """
    if any(feature.hashed for feature in features):
        return None
    lengths = [4 * len(text) for feature in features for text in feature.categories]
    return max([_LONGEST_NUMBER_OR_TIME, *lengths])


def shortened(text: Column, features: Sequence[Feature]) -> Column:
    """Truncate text that is too long for these features to know.

    A column with no features is an id, and a long one becomes its SHA-256, so that ids stay
    distinct.
    """
    most = most_characters(features)
    if most is None:
        return text
    short = F.when(F.octet_length(text) <= most, text)
    if not features:
        return short.otherwise(F.sha2(text, 256))
    trimmed = F.btrim(text, F.lit(WHITESPACE))
    cut = F.concat(F.substring(trimmed, 1, most), F.lit("…"))
    return short.when(F.length(trimmed) <= most, trimmed).otherwise(cut)
