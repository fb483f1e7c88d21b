"""Ids and join keys as text, so that 7, 7.0 and "7" are one key.

This is the rule. spark/keys.py writes it in Spark's expressions, and one test holds the two equal.
"""

import re
from datetime import datetime
from decimal import Decimal

import numpy as np

from calibration.values.spelling import WHOLE_WITH_POINT, in_utc, spell

SEPARATOR = "\x1f"  # between the parts of an id of several columns
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def key_text(value: object) -> str:
    """A key's one spelling. Numbers keep every digit, and no zero at the end of a fraction.

    >>> [key_text(value) for value in (7.0, "7.0", Decimal("1.50"), " TRUE", "007")]
    ['7', '7', '1.5', 'true', '007']
    """
    if isinstance(value, float | np.floating | Decimal) and np.isfinite(float(value)):
        number = Decimal(int(value)) if value == int(value) else Decimal(str(value))
        return _without_last_zeros(f"{number:f}")
    if isinstance(value, datetime):
        return _without_last_zeros(spell(in_utc(value)))
    text = spell(value)
    whole = re.fullmatch(WHOLE_WITH_POINT, text)
    return whole[1] if whole else text


def _without_last_zeros(text: str) -> str:
    return text.rstrip("0") if "." in text else text
