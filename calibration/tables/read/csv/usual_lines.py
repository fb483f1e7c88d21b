"""Know a usual line by one pattern, which is several times quicker than parsing it.

A line is usual if it is a well-formed row of data, whose values change nothing that the forms
already found in their columns decide. In any doubt it is not, and is parsed.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from pyspark.sql import Column

from calibration.spark.columns import matches
from calibration.spelling import MISSING_WORDS
from calibration.tables.location import Location
from calibration.tables.read.csv.column_types import PATTERNS, TOTAL_WORDS, Form
from calibration.tables.read.csv.header import SEPARATORS, TELLING_FIELDS, Layout

# Once a decimal mark is proven, a number such as 1.234 tells nothing more.
_VALUES = {
    Form.POINT: r"-?+\d++\.\d++(?:e-?\d++)?+",
    Form.COMMA: r"-?+\d++,\d++",
    Form.INTEGER: PATTERNS[Form.INTEGER],
    Form.POINT_OR_THOUSANDS: PATTERNS[Form.POINT_OR_THOUSANDS],
    Form.TRUTH: "true|false",
    Form.MISSING: "|".join(map(re.escape, filter(None, MISSING_WORDS))),
}
_SPACE = r"\x00-\x20\xa0"


def can_be_known(layout: Layout, location: Location) -> bool:
    """Any other option may change how a line is parsed, and a word for missing what it holds."""
    is_plain = {name.lower() for name in location.options} <= {"sep", "delimiter", "header"}
    return is_plain and layout.separator in SEPARATORS and not location.missing


def is_usual(line: Column, known: Sequence[Form], layout: Layout) -> Column:
    separator = re.escape(layout.separator)
    *others, last = (_field(forms, separator) for forms in known)
    fields = "".join(
        f"(?:{field}{separator}){{{len([*alike])}}}+" for field, alike in groupby(others)
    )
    found = matches(line, rf'(?![{_SPACE}"{separator}]*+\z){fields}{last}')
    for row in layout.above:  # a title or header may look like data, and must be counted
        words = re.findall(r"\w+", " ".join(row[:TELLING_FIELDS]))
        found &= ~line.contains(max(words, key=len, default=""))
    return found


def _field(known: Form, separator: str) -> str:
    if known & Form.TEXT:
        total = rf'[{_SPACE}"]*+(?:{"|".join(TOTAL_WORDS)})(?![^{_SPACE}"{separator}])'
        return rf'(?!{total})(?:"[^"\ufffd]*+"|[^"\ufffd{separator}]*+)'
    quoted = [_VALUES[kind] for kind in _VALUES if kind & known]
    bare = [one for one in quoted if separator != "," or one != _VALUES[Form.COMMA]]
    return f'(?:{"|".join(bare)}|"(?:{"|".join(quoted)}|)"|)'
