"""Give a CSV file's text columns the types that all of their values allow.

One scan notes which forms of value each column holds. A column is converted only where nothing is
lost; otherwise it stays text, and whatever needs numbers from it names the value in the way.
"""

import re
from enum import IntFlag, auto

from pyspark.sql import Column
from pyspark.sql import functions as F

from calibration.spark.columns import matches, trimmed
from calibration.spelling import MISSING_WORDS, NUMBER
from calibration.tables.location import Location


class Form(IntFlag):
    INTEGER = auto()
    MISSING = auto()
    POINT = auto()  # 1.5 or 1,234.5
    COMMA = auto()  # 1,5 or 1.234,5 or 1 234,5
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()  # 1,234
    TRUTH = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TEXT = auto()
    UNDECODED = auto()
    TOTAL = auto()  # the word that starts a spreadsheet's last row


TOTAL_WORDS = ("total", "total:", "totals", "totals:", "grand total", "sum", "sum:")
_NUMERIC = (
    Form.INTEGER | Form.POINT | Form.COMMA | Form.POINT_OR_THOUSANDS | Form.COMMA_OR_THOUSANDS
)
_DECISIVE = Form.POINT | Form.COMMA
_LEADING = "[+-]?[1-9][0-9]{0,2}"
_SPACES = " \u00a0\u202f"
# Spaces part thousands only before a decimal comma: 123 456 789 may be a telephone number.
_SPACED = rf"{_LEADING}(?:[{_SPACES}][0-9]{{3}})+,[0-9]+"
_PLAIN_INTEGER = r"0|-?+[1-9]\d{0,17}+"
_PLAIN_POINT = r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})"
PATTERNS = {
    Form.INTEGER: _PLAIN_INTEGER,
    Form.TEXT: r"[+-]?0[0-9]+|\+[0-9]+|-?[0-9]{19,}",  # digits that a number would not give back
    Form.POINT_OR_THOUSANDS: rf"{_LEADING}\.[0-9]{{3}}",
    Form.COMMA_OR_THOUSANDS: rf"{_LEADING},[0-9]{{3}}",
    Form.POINT: rf"{NUMBER}|{_LEADING}(?:,[0-9]{{3}})+(?:\.[0-9]*)?",
    Form.COMMA: rf"[+-]?[0-9]*,[0-9]+(?:e[+-]?[0-9]+)?|{_LEADING}(?:\.[0-9]{{3}})+(?:,[0-9]*)?",
}
_TIME_OPTIONS = {Form.DATE: "dateFormat", Form.TIMESTAMP: "timestampFormat"}


def form(value: Column, location: Location) -> Column:
    """The form of one value, as a number; null for a blank. The commonest are tried first."""
    text = trimmed(value)
    tests = [
        (F.try_to_timestamp(text, F.lit(pattern)).isNotNull(), kind)
        for kind, option in _TIME_OPTIONS.items()
        if (pattern := location.option(option))
    ]
    plain = [
        (matches(value, _PLAIN_INTEGER), Form.INTEGER),
        (matches(value, _PLAIN_POINT), Form.POINT),
    ]
    missing = [(_is_missing(text, location), Form.MISSING)]
    tests += missing + plain if location.missing else plain + missing  # one's own may be -999
    is_long = matches(text, "-?[1-9][0-9]{18}") & (F.btrim(text, F.lit("-")) <= str(2**63 - 1))
    tests += [
        (F.lower(text).isin("true", "false"), Form.TRUTH),
        (F.lower(text).isin(*TOTAL_WORDS), Form.TOTAL),
        (value.contains("\ufffd"), Form.UNDECODED),
        (~matches(text, f"[-+0-9.,e]+|{NUMBER}|{_SPACED}"), Form.TEXT),
        (matches(text, _SPACED), Form.COMMA),
        (is_long, Form.INTEGER),
        *((matches(text, pattern), kind) for kind, pattern in PATTERNS.items()),
    ]
    found = F.when(value.isNull(), None)
    for test, kind in tests:
        found = found.when(test, kind.value)
    return found.otherwise(Form.TEXT.value)


def _is_missing(text: Column, location: Location) -> Column:
    return F.lower(text).isin(*MISSING_WORDS, *(word.lower() for word in location.missing))


def typed(value: Column, forms: Form, marks: str, location: Location) -> Column:
    """A column in the type that its forms allow. It takes one decimal mark to make a double."""
    known = trimmed(value)
    if not forms & ~(_NUMERIC | Form.TRUTH):  # a cast trims the other spaces, and far quicker
        known = F.when(value.contains("\u00a0"), known).otherwise(value)
    if forms & Form.MISSING:
        known, forms = F.when(~_is_missing(known, location), known), forms & ~Form.MISSING
    if forms == Form.INTEGER:
        return known.cast("long")
    if forms == Form.TRUTH:
        return known.cast("boolean")
    if forms in _TIME_OPTIONS:
        pattern = str(location.option(_TIME_OPTIONS[forms]))
        if forms == Form.DATE:
            return F.to_date(known, pattern)
        has_zone = re.search("[XxZzOV]", re.sub("'.*?'", "", pattern))
        return (F.to_timestamp_ltz if has_zone else F.to_timestamp_ntz)(known, F.lit(pattern))
    if not is_numeric(forms) or len(marks) != 1:
        return value
    if marks == ",":
        return F.translate(known, f",.{_SPACES}", ".").cast("double")
    return F.replace(known, F.lit(",")).cast("double")


def is_numeric(forms: Form) -> bool:
    return bool(forms & _NUMERIC) and not forms & ~(_NUMERIC | Form.MISSING)


def decimal_marks(in_column: Form, in_others: Form, separator: str, location: Location) -> str:
    """Give the marks that a column may have: none where its values clash, both where in doubt.

    The setting decides, or the column's own values. Where those are all like 1.234 or 1,234, they
    have one usual reading, by the separator. The file's other numbers never give another: they can
    only bear that one out, or put it in doubt.
    """
    proven = {Form.POINT: ".", Form.COMMA: ","}
    if in_column & _DECISIVE:
        mark = proven.get(in_column & _DECISIVE, "")
        return mark if location.decimal in (None, mark) else ""
    if location.decimal:
        return location.decimal
    if not in_column & (Form.POINT_OR_THOUSANDS | Form.COMMA_OR_THOUSANDS):
        return "."
    # Semicolons part the fields in the countries where a point parts the thousands.
    has_comma = bool(in_column & Form.COMMA_OR_THOUSANDS)
    if separator != ";" and not has_comma:
        return ".," if in_others & Form.COMMA else "."
    usual = "," if separator == ";" and has_comma else "."
    return usual if proven.get(in_others & _DECISIVE) == usual else ".,"
