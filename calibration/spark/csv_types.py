"""Give a CSV file's text columns the types that all of their values allow.

One scan notes which forms of value each column holds. A column is converted only where nothing is
lost; otherwise it stays text, and whatever needs numbers from it names the value in the way.
"""

from enum import IntFlag, auto

from pyspark.sql import Column
from pyspark.sql import functions as F

from calibration.errors import InputError, shown
from calibration.spark.columns import matches, trimmed
from calibration.spark.source import Location
from calibration.spelling import MISSING_WORDS, NUMBER


class Form(IntFlag):
    INTEGER = auto()
    MISSING = auto()
    POINT = auto()  # 1.5 or 1,234.5
    COMMA = auto()  # 1,5 or 1.234,5
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()  # 1,234
    TRUTH = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TEXT = auto()
    UNDECODED = auto()
    UNNAMED = auto()  # of a whole column: an index, or the blank behind a trailing separator


_NUMERIC = (
    Form.INTEGER | Form.POINT | Form.COMMA | Form.POINT_OR_THOUSANDS | Form.COMMA_OR_THOUSANDS
)
_LEADING = "[+-]?[1-9][0-9]{0,2}"
_PATTERNS = {
    Form.TEXT: r"[+-]?0[0-9]+|\+[0-9]+|-?[0-9]{19,}",  # digits that a number would not give back
    Form.POINT_OR_THOUSANDS: rf"{_LEADING}\.[0-9]{{3}}",
    Form.COMMA_OR_THOUSANDS: rf"{_LEADING},[0-9]{{3}}",
    Form.POINT: rf"{NUMBER}|{_LEADING}(?:,[0-9]{{3}})+(?:\.[0-9]*)?",
    Form.COMMA: rf"[+-]?[0-9]*,[0-9]+(?:e[+-]?[0-9]+)?|{_LEADING}(?:\.[0-9]{{3}})+(?:,[0-9]*)?",
    Form.TRUTH: "true|false",
    Form.UNDECODED: "(?s).*\ufffd.*",
}
_TIME_OPTIONS = {Form.DATE: "dateFormat", Form.TIMESTAMP: "timestampFormat"}


def form(value: Column, location: Location) -> Column:
    """The form of one value, as a number; null for a blank."""
    text = trimmed(value)
    is_long = matches(text, "0|-?[1-9][0-9]{0,17}|[1-8][0-9]{18}|9[01][0-9]{17}") | (
        (F.length(text) == 19) & text.between("92", str(2**63 - 1)) & matches(text, "[0-9]+")
    )
    found = F.when(value.isNull(), None).when(_is_missing(text, location), Form.MISSING.value)
    for kind, option in _TIME_OPTIONS.items():
        if pattern := location.option(option):
            found = found.when(F.try_to_timestamp(text, F.lit(pattern)).isNotNull(), kind.value)
    found = found.when(is_long, Form.INTEGER.value)
    for kind, pattern in _PATTERNS.items():
        found = found.when(matches(text, pattern), kind.value)
    return found.otherwise(Form.TEXT.value)


def _is_missing(text: Column, location: Location) -> Column:
    return F.lower(text).isin(*MISSING_WORDS, *(word.lower() for word in location.missing))


def typed(value: Column, name: str, own: Form, in_file: Form, location: Location) -> Column:
    """A column in the type that its forms allow. `in_file` are the forms of all number columns."""
    text, own = trimmed(value), own & ~Form.MISSING
    known = F.when(~_is_missing(text, location), text)
    if own == Form.INTEGER:
        return known.cast("long")
    if own == Form.TRUTH:
        return known.cast("boolean")
    if own in _TIME_OPTIONS:
        time = F.to_timestamp(known, str(location.option(_TIME_OPTIONS[own])))
        return time.cast("date" if own == Form.DATE else "timestamp_ntz")
    if not is_numeric(own) or (mark := _decimal_mark(name, own, in_file, location)) is None:
        return value
    return F.translate(known, *((",.", ".") if mark == "," else (",", ""))).cast("double")


def is_numeric(forms: Form) -> bool:
    return bool(forms & _NUMERIC) and not forms & ~(_NUMERIC | Form.MISSING)


def _decimal_mark(name: str, own: Form, in_file: Form, location: Location) -> str | None:
    """From the setting, the column's own values, or the other columns'. None where they clash."""
    marks = {Form.POINT: ".", Form.COMMA: ","}
    if proven := own & (Form.POINT | Form.COMMA):
        return marks.get(proven) if location.decimal in (None, marks.get(proven)) else None
    if mark := location.decimal or marks.get(in_file & (Form.POINT | Form.COMMA)):
        return mark
    if own & Form.COMMA_OR_THOUSANDS or in_file & Form.COMMA:
        example = "1,234" if own & Form.COMMA_OR_THOUSANDS else "1.234"
        raise InputError(
            f"Column {shown(name)} holds numbers of the form {example}, which may be decimals or "
            "thousands.\nGive the decimal mark with input.decimal=',' or input.decimal='.'."
        )
    return "."
