"""Find the kept columns of a CSV file that only look like numbers, such as 1.10 or 12E3."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from calibration import names
from calibration.spark.columns import trimmed
from calibration.tables.read.csv.column_types import Form
from calibration.tables.read.csv.parsing import FileGroup

# An exponent as Python and Java write one for a very small or large number.
_USUAL_EXPONENT = r"\A-?[1-9](?:(?:\.\d+)?e[-+]\d{2,3}|\.\d+E(?:-\d+|[7-9]|\d{2,}))\z"
# What a number would not give back: a last zero but that of 3.0, an exponent, a plus sign, a zero
# or nothing before the point, nothing after it, or more digits than a double has.
_LOST = r"[0-9]MARK[0-9]+0\z|[0-9][eE]|\A\+|\A-?(?:0[0-9]|MARK)|MARK\z|[1-9](?:MARK?[0-9]){17}"


def among(parts: Sequence[FileGroup], columns: Sequence[str]) -> set[str]:
    """Give those of these columns of numbers that would not be written back as they stand.

    It takes a scan, unless there are no such columns.
    """
    found: set[str] = set()
    for part in parts:
        held = [name for name in columns if names.has(part.text, name)]
        if not held:
            continue
        spellings = names.find_all(part.text, held, "kept")
        tests = (F.bool_or(_would_change(part, spelling)) for spelling in spellings)
        (answers,) = part.rows.select(*tests).collect()
        found |= {name for name, changes in zip(held, answers, strict=True) if changes}
    return found


def _would_change(part: FileGroup, name: str) -> Column:
    text, has_commas = trimmed(part.text[name]), bool(part.forms[name] & Form.COMMA)
    if has_commas and part.layout.separator == ",":
        return F.lit(True)  # between commas, "1,5" is more likely a list than a number
    mark = "," if has_commas else r"\."
    return text.rlike(_LOST.replace("MARK", mark)) & ~text.rlike(_USUAL_EXPONENT)
