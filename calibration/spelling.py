"""How people write values. Patterns here mean the same to Python, Arrow and Spark.

Every value becomes text by `spell`, whichever way it came in. Ids and join keys are that text, so
that 7, 7.0 and "7" are one key. spark/columns.py writes the rule for keys in Spark's expressions,
and one test holds the two equal.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zlib import crc32

import numpy as np
import pandas as pd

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
MONTH_STARTS = (
    "jan|jän|ene|gen|feb|fév|fev|mar|mär|mrz|mrt|maa|apr|avr|abr|may|mai|mag|mei|jun|jui|giu|jul"
    "|lug|aug|aoû|ago|sep|set|oct|okt|ott|out|nov|dec|déc|dez|dic"
)
_MONTH_NAME = rf"(?:{MONTH_STARTS})[a-zçéû]{{0,7}}\.?"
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
ENGLISH_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_CLEAR_DAYS = (
    *(f"[12][0-9]{{3}}{mark}{_MONTH}{mark}{_DAY}" for mark in ("/", "-", r"\.")),
    f"{_DAY}(?:st|nd|rd|th)?[ /-]?{ENGLISH_MONTH}(?:,? |[/-])?[0-9]{{4}}",
    f"{ENGLISH_MONTH}[ /-]{_DAY}(?:st|nd|rd|th)?(?:,? |[/-])[0-9]{{4}}",
    f"[0-9]{{4}}[ /-]{ENGLISH_MONTH}[ /-]{_DAY}",
)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_CLOCK = (
    r"[0-9]{1,2}(?::[0-9]{2}){1,2}(?:\.[0-9]+)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-][0-9:]{4,5}))?"
)
# A time that can mean one thing only: its year comes first, or its month has a name.
CLEAR_TIME = f"{ISO_TIME}|(?:{_WEEKDAY},? )?(?:{'|'.join(_CLEAR_DAYS)})(?:(?:,? |t){_CLOCK})?"
SEPARATOR = "\x1f"  # between the parts of an id of several columns
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_MOST_DIGITS = 38  # of a decimal, in Spark
_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)


def spell(value: object) -> str:
    """Give the canonical text of a value, whatever type it arrived in.

    A number has all of its digits, and no zero at the end of a fraction. A time is in UTC, and at
    midnight it is a date. A duration is a number of days.

    >>> [spell(value) for value in (1, 1.0, Decimal("1.50"), True, " TRUE ", " Paris ", "007")]
    ['1', '1', '1.5', 'true', 'true', 'Paris', '007']
    >>> spell(np.float32(0.1)), spell(timedelta(hours=36)), spell(datetime(2024, 1, 31, tzinfo=UTC))
    ('0.1', '1.5', '2024-01-31')
    """
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)
    if isinstance(value, float | np.floating | Decimal):
        return _number_text(value)
    if isinstance(value, datetime):
        return _without_last_zeros(str(in_utc(value))).removesuffix(" 00:00:00")
    text = unicodedata.normalize("NFC", str(value)).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def _number_text(value: float | np.floating | Decimal) -> str:
    """Write a number in full, or with an exponent if it is too large or small for a decimal."""
    printed = Decimal(str(value))  # the fewest digits that tell a float from others of its width
    if not printed.is_finite() or (printed and abs(printed.adjusted()) > _MOST_DIGITS):
        return repr(float(value))
    if value == int(value):
        return str(int(value))
    return _without_last_zeros(f"{printed:f}")


def _without_last_zeros(text: str) -> str:
    return text.rstrip("0") if "." in text else text


def value_of(text: str) -> object:
    """Parse a text as a boolean, number or time. Any other text comes back trimmed.

    >>> value_of("TRUE"), value_of("07.50"), value_of("2024-01-31T09:00+01:00"), value_of(" Paris")
    (True, Decimal('7.50'), datetime.datetime(2024, 1, 31, 8, 0), 'Paris')
    """
    text = spell(text)
    if text in ("true", "false"):
        return text == "true"
    number = as_number(text)
    if number is not None:
        return number
    if re.fullmatch(CLEAR_TIME, text.lower()):
        with suppress(ValueError, OverflowError):
            return in_utc(parse_time(text))
    return text


def parse_time(text: str) -> datetime:
    """Read ISO 8601 or any other `CLEAR_TIME`, and raise a ValueError for the rest.

    >>> parse_time("31-Jan-2024"), parse_time("2024/02/01 9:30")
    (datetime.datetime(2024, 1, 31, 0, 0), datetime.datetime(2024, 2, 1, 9, 30))
    """
    text = text.strip().lower()
    if re.fullmatch(CLEAR_TIME, text) and not re.fullmatch(ISO_TIME, text):
        return pd.Timestamp(text.upper()).to_pydatetime(warn=False)
    return datetime.fromisoformat(text.upper().removesuffix(" UTC"))


def in_utc(value: object) -> object:
    """Convert a time that has a zone to naive UTC. Any other value passes unchanged."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def as_number(text: str) -> Decimal | None:
    """Parse a text as an exact decimal, or give None if it is no number."""
    if len(text) <= 2 * _MOST_DIGITS and re.fullmatch(NUMBER, text.lower()):
        with suppress(ArithmeticError):  # an exponent of very many digits
            return Decimal(text)
    return None


def stray_text_message(column: str, count: str, example: str) -> str:
    """Write the error message for non-numeric text in a column of numbers."""
    return (
        f"Column {column} must hold numbers, but holds text in {count}, such as {example}.\n"
        "Correct those values, or leave them blank if they are missing. "
        "For a CSV file, input.missing names\n"
        "more words for a missing number. At training, "
        f"{option('category')} makes the column categories and {option('drop')} leaves it out."
    )


def from_percent(value: object) -> object:
    """Give the share that a text such as `5%` spells. Any other value passes unchanged.

    >>> from_percent("7 %"), from_percent("0.07")
    (0.07, '0.07')
    """
    percent = re.fullmatch(r"([0-9]{0,20}\.?[0-9]{1,20})\s*%", str(value).strip())
    return float(Decimal(percent[1]) / 100) if percent else value  # floats would round twice


def key_text(value: object) -> str:
    """Spell a key. Text keeps its digits, but for the `.0` of a whole number that was a float.

    >>> [key_text(value) for value in (7.0, "7.0", Decimal("1.50"), " TRUE", "007")]
    ['7', '7', '1.5', 'true', '007']
    """
    text = spell(value)
    whole = re.fullmatch(WHOLE_WITH_POINT, text)
    return whole[1] if whole else text


def id_hash(text: str) -> int:
    """Hash a text to 63 bits, from two checksums that Spark also computes, and cheaply."""
    return crc32(text.encode()) << 31 | crc32(text[::-1].encode()) >> 1


def meaning(value: object, *, literal: bool = False) -> str | None:
    """Normalise a label for comparison, or give None where the label is missing.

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
    """Spell a label. Unlike a key, a text that is a number is spelt as that number: 07 is 7."""
    number = as_number(spell(value))
    return spell(value if number is None else number)


def class_of(value: object, classes: Sequence[str]) -> int | None:
    """Give the index of the class that a value names, or None if none or several match.

    An exact match wins. Failing that, letter case and the spelling of a number are ignored.

    >>> [class_of(value, ["a", "A", "Car", "07"]) for value in ("A", " CAR", 7.0, "bike")]
    [1, 2, 3, None]
    """
    text = key_text(value)
    if text in classes:
        return classes.index(text)
    form = as_label(text).casefold()
    alike = [index for index, name in enumerate(classes) if as_label(name).casefold() == form]
    return alike[0] if len(alike) == 1 else None


def find_class(value: object, classes: Sequence[str]) -> int:
    """Give the index of the class that a value names. Raise `InputError` if there is none."""
    index = class_of(value, classes)
    if index is None:
        raise InputError(f"There is no class {shown(value)}.\n{suggestion(str(value), classes)}")
    return index
