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
_GUARD = rf"\A'{_FORMULA}"


def guarded(rows: DataFrame) -> DataFrame:
    """Put an apostrophe before each text, and each column's name, that would be run."""
    names = (re.sub(rf"\A{_FORMULA}", "'", name) for name in rows.columns)
    return _replaced_in_text(rows, rf"\A{_FORMULA}", "'").toDF(*names)


def unguarded(rows: DataFrame) -> DataFrame:
    """Take those apostrophes off again, so that an id such as -x7 still finds its label."""
    return _replaced_in_text(rows, _GUARD, "").toDF(*map(unguarded_name, rows.columns))


def unguarded_name(name: str) -> str:
    """Take a guard's apostrophe off a column's name."""
    return re.sub(_GUARD, "", name)


def is_guarded(text: Column) -> Column:
    """Whether a cell begins with an apostrophe that `guarded` would have put there."""
    return text.startswith("'") & text.rlike(_GUARD)


def _replaced_in_text(rows: DataFrame, pattern: str, replacement: str) -> DataFrame:
    """Replace a regular expression in each column of text."""
    columns = []
    for field in rows.schema:
        column = named(field.name)
        if family(field.dataType) == "text":
            column = F.regexp_replace(column, pattern, replacement)
        columns.append(column.alias(field.name))
    return rows.select(*columns)
