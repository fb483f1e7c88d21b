"""How people write values. Patterns here mean the same to Python, Arrow and Spark.

Ids and join keys are text, so that 7, 7.0 and "7" are one key. spark/columns.py writes that rule in
Spark's expressions, and one test holds the two equal.
"""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from zlib import crc32

import numpy as np

from calibration.errors import InputError, option, shown, suggestion

# Compared in lower case. In a column of categories only a blank is missing: NA may be a region.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n")
NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
# What a reader takes for a number though no parser does: 1,5 or $1,200 or 12 %.
NUMBER_LIKE = NUMBER + (
    "|[-+\u2212(]?[$€£]? ?[-+]?[0-9]+(?:[.,' \u00a0\u202f][0-9]{3})*(?:[.,][0-9]+)? ?[-%$€£)]?"
)
OPEN_ENDED = r"[0-9]+ ?\+|[<>]=? ?[0-9]+"  # the last of a few counts: 3+
WHOLE_WITH_POINT = r"(-?[0-9]+)\.0+"  # an id that has been through a float
ZERO_PADDED = r"0[0-9]+"
ISO_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[t ][0-9]{2}:[0-9]{2}.*)?"
_DAY, _MONTH = "(?:0?[1-9]|[12][0-9]|3[01])", "(?:0?[1-9]|1[0-2])"
_YEAR = "(?:[0-9]{2}){1,2}"
# How months start in English, Dutch, French, German, Italian, Portuguese and Spanish.
_MONTH_NAME = (
    "(?:jan|jän|ene|gen|feb|fév|fev|mar|mär|mrz|mrt|maa|apr|avr|abr|may|mai|mag|mei|jun|jui|giu|jul"
    "|lug|aug|aoû|ago|sep|set|oct|okt|ott|out|nov|dec|déc|dez|dic)[a-zçéû]{0,7}\\.?"
)
_NAMED_DAY = rf"{_DAY}(?:st|nd|rd|th|er|\.)?"
_LOCAL_DAYS = (
    r"(?:[0-9]{1,2}[./-] ?){2}[0-9]{4}",
    r"[0-9]{4}(?:[./-] ?[0-9]{1,2}){2}\.?",
    rf"(?:{_DAY}[/-]{_MONTH}|{_MONTH}[/-]{_DAY})[/-][0-9]{{2}}|[0-9]{{2}}[/-]{_MONTH}[/-]{_DAY}",
    r"[0-3][0-9]\.[01][0-9]\.[0-9]{2}",  # always padded, unlike a version such as 1.2.10
    rf"{_NAMED_DAY}(?:[ /-]| de | of )?{_MONTH_NAME}(?:,? |[/-]| de )?{_YEAR}",
    rf"{_MONTH_NAME}[ /-]{_NAMED_DAY}(?:,? |[/-]|,)(?:[0-9:]{{8}} (?:[a-z]+ )?)?{_YEAR}",
    rf"[0-9]{{4}}[ /-]?{_MONTH_NAME}[ /-]?{_DAY}",
    rf"[0-9]{{4}}[年년] ?{_MONTH}[月월] ?{_DAY}[日일]",
    r"[12][0-9]{3}[01][0-9][0-3][0-9][t ][0-9:]{4,8}z?",
)
# A date in any form but ISO's, perhaps between a weekday and a time of day.
LOCAL_DATE = rf"(?:[a-zé-]{{2,13}}\.?,? )?(?:{'|'.join(_LOCAL_DAYS)})(?:[ ,:t].*)?"
SEPARATOR = "\x1f"  # between the parts of an id of several columns
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)


def spell(value: object) -> str:
    """The one spelling of a value, whatever type it arrived in.

    >>> [spell(value) for value in (1, 1.0, Decimal("1.50"), True, " TRUE ", " Paris ", "007")]
    ['1', '1', '1.5', 'true', 'true', 'Paris', '007']
    """
    if isinstance(value, float | np.floating | Decimal):
        whole = abs(float(value)) < 1e19 and value == int(value)
        return str(int(value)) if whole else repr(float(value))
    if isinstance(value, datetime) and not value.tzinfo and value.time() == time.min:
        return str(value.date())
    text = unicodedata.normalize("NFC", str(value)).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def in_utc(value: object) -> object:
    """A time with a zone as the same moment in UTC, with none. Any other value is itself."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def as_number(text: str) -> Decimal | None:
    """The number that a text spells, exactly, or None."""
    return Decimal(text) if len(text) < 20 and re.fullmatch(NUMBER, text.lower()) else None


def stray_text_message(column: str, count: str, example: str) -> str:
    """What to say about text among numbers, wherever it is found."""
    return (
        f"Column {column} must hold numbers, but holds text in {count}, such as {example}.\n"
        "Correct those values, or leave them blank if they are missing. "
        "For a CSV file, input.missing names\n"
        "more words for a missing number. At training, "
        f"{option('category')} makes the column categories and {option('drop')} leaves it out."
    )


def from_percent(value: object) -> object:
    """The share that a text such as `5%` spells. Any other value passes unchanged.

    >>> from_percent("7 %"), from_percent("0.07")
    (0.07, '0.07')
    """
    percent = re.fullmatch(r"([0-9]{0,20}\.?[0-9]{1,20})\s*%", str(value).strip())
    return float(Decimal(percent[1]) / 100) if percent else value  # floats would round twice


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


def id_hash(text: str) -> int:
    """63 bits from two checksums that Spark also computes, and cheaply."""
    return crc32(text.encode()) << 31 | crc32(text[::-1].encode()) >> 1


def meaning(value: object, *, literal: bool = False) -> str | None:
    """The form in which labels are compared, or None where the label is missing.

    Unless `literal`, every way to say yes is "1", and every way to say no is "0".

    >>> [meaning(value) for value in (" Yes", True, 1.0, "1.0", "NO", "Churn", "NA", None)]
    ['1', '1', '1', '1', '0', 'churn', None, None]
    """
    text = as_label(value).casefold()
    # "None" is a fair name for a class, so here only a real null is missing.
    if value is None or (text in MISSING_WORDS and text != "none"):
        return None
    return text if literal else _YES_OR_NO.get(text, text)


def as_label(value: object) -> str:
    number = as_number(spell(value))
    return spell(value if number is None else number)


def class_of(value: object, classes: Sequence[str]) -> int | None:
    """The place of the class that a value names: as it is spelt, or else in the one way it can.

    >>> [class_of(value, ["a", "A", "Car", "07"]) for value in ("A", " CAR", 7.0, "bike")]
    [1, 2, 3, None]
    """
    if (text := key_text(value)) in classes:
        return classes.index(text)
    form = as_label(text).casefold()
    alike = [place for place, name in enumerate(classes) if as_label(name).casefold() == form]
    return alike[0] if len(alike) == 1 else None


def find_class(value: object, classes: Sequence[str]) -> int:
    if (place := class_of(value, classes)) is None:
        raise InputError(f"There is no class {shown(value)}.\n{suggestion(str(value), classes)}")
    return place
