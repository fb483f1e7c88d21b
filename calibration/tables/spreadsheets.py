"""Keep text in CSV scores from running as a formula, when someone opens them in a spreadsheet.

An apostrophe before a cell makes it text there. A plain number, such as +4477, needs none.
"""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.spark.columns import family, named
from calibration.spelling import NUMBER

# The start of a cell that a spreadsheet would run. It means the same to Python and to Spark.
_FORMULA = rf"(?=[=+\-@\t\r])(?!(?i:{NUMBER})$)"
_ESCAPED = rf"\A'{_FORMULA}"


def escape_formulas(rows: DataFrame) -> DataFrame:
    """Put an apostrophe before each text and column name that a spreadsheet would run."""
    names = (re.sub(rf"\A{_FORMULA}", "'", name) for name in rows.columns)
    return _replaced_in_text(rows, rf"\A{_FORMULA}", "'").toDF(*names)


def unescape_formulas(rows: DataFrame) -> DataFrame:
    """Undo `escape_formulas`, so that an id such as -x7 still finds its label."""
    return _replaced_in_text(rows, _ESCAPED, "").toDF(*map(unescape_name, rows.columns))


def unescape_name(name: str) -> str:
    """Undo `escape_formulas` for a column's name."""
    return re.sub(_ESCAPED, "", name)


def is_escaped(text: Column) -> Column:
    """Whether a cell begins with an apostrophe that `escape_formulas` would have added."""
    return text.startswith("'") & text.rlike(_ESCAPED)


def _replaced_in_text(rows: DataFrame, pattern: str, replacement: str) -> DataFrame:
    """Replace a regular expression in each column of text."""
    columns = []
    for field in rows.schema:
        column = named(field.name)
        if family(field.dataType) == "text":
            column = F.regexp_replace(column, pattern, replacement)
        columns.append(column.alias(field.name))
    return rows.select(*columns)
