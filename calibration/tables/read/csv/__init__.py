"""Read CSV as it is saved, or refuse it with the cause.

`header` finds each file's separator and header, `parsing` has Spark parse and check the rows,
and `column_types` gives the columns their types. `usual_lines` spares most rows that check.
`kept_codes` finds the numbers that must stay text. This module puts the files together.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.errors import InputError, shown
from calibration.spark.columns import named
from calibration.tables import spreadsheets
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.read.csv import column_types, header, kept_codes, parsing
from calibration.tables.read.csv.column_types import Form
from calibration.tables.read.csv.header import Layout
from calibration.tables.read.csv.parsing import FileGroup
from calibration.tables.read.listing import Listing
from calibration.tables.read.source import Flaws


def read(listing: Listing, expected: ExpectedColumns, flaws: Flaws) -> DataFrame:
    """A partition that is not asked for is not checked, so an old bad file stops no later night."""
    location, in_path = listing.location, [column.name for column in listing.columns]
    if (location.option("mode") or "FAILFAST").upper() != "FAILFAST":
        raise InputError("leafcal never pads or drops a row: leave out input.options.mode.")
    if expected.keeps_spaces:
        untrimmed = {name: "false" for name in parsing.TRIMMING if not location.option(name)}
        location = replace(location, options={**untrimmed, **location.options})
        listing = replace(listing, location=location)
    parts = [
        _without_extras(parsing.read(listing, layout, files), in_path, expected)
        for layout, files in _layouts(listing, expected).items()
    ]

    forms = _merged_forms(parts)
    _note_lacking(parts, forms, expected, flaws)
    as_written = _columns_as_written(parts, forms, expected)
    typed = (
        part.rows.select(*_typed(part, forms, as_written, location, expected), *map(named, in_path))
        for part in parts
    )
    rows = reduce(lambda rows, more: rows.union(more), typed)
    return spreadsheets.unguarded(rows) if listing.holds_scores else rows


def _layouts(listing: Listing, expected: ExpectedColumns) -> dict[Layout, list[str]]:
    groups: dict[Layout, list[str]] = {}
    location = listing.location
    by_header: dict[bytes, Layout] = {}
    for path in (file.path for file in listing.files):
        head = listing.head(path, header.HEAD_BYTES)
        first_line = re.split(b"[\r\n]", head, maxsplit=1)[0]
        if layout := by_header.get(first_line) or header.layout(path, head, location, expected):
            groups.setdefault(layout, []).append(path)
            if layout.has_header and len(layout.above) == 1 and first_line.strip(b" ,;|\t"):
                by_header[first_line] = layout
    if not groups:
        raise InputError(f"The input {location.path} is empty: it has not even a header.")
    return groups


def _without_extras(part: FileGroup, in_path: list[str], expected: ExpectedColumns) -> FileGroup:
    """Leave out an unnamed index, a blank last column, and what the path overrules."""

    def is_extra(place: int, name: str, forms: Form) -> bool:
        unnamed = part.layout.has_header and name == f"_c{place}"
        says_nothing = not forms or (place == 0 and forms == Form.INTEGER)
        wanted = names.has(expected.names, name)
        return names.has(in_path, name) or (unnamed and says_nothing and not wanted)

    kept = {
        n: forms
        for place, (n, forms) in enumerate(part.forms.items())
        if not is_extra(place, n, forms)
    }
    return replace(part, forms=kept)


def _merged_forms(parts: list[FileGroup]) -> dict[str, Form]:
    """Give each column's forms in all files, under its first spelling."""
    spellings: dict[str, str] = {}
    merged: dict[str, Form] = {}
    for part in parts:
        for spelling, forms in part.forms.items():
            name = spellings.setdefault(names.folded(spelling), spelling)
            merged[name] = merged.get(name, Form(0)) | forms
    return merged


def _note_lacking(
    parts: list[FileGroup], columns: Iterable[str], expected: ExpectedColumns, flaws: Flaws
) -> None:
    """Refuse files that differ in a needed column, unless the job judges that itself."""
    for name in columns:
        without = [path for part in parts if not names.has(part.forms, name) for path in part.files]
        if not without:
            continue
        if names.has(expected.may_lack, name):
            flaws.lacking[name] = without
            continue
        flaws.column_errors[name] = (
            f"{without[0]} lacks the column {shown(name)}, which other files have.\n"
            "Give every file the same columns, or read fewer."
        )
        if expected.needs(name):
            raise InputError(flaws.column_errors[name])


def _columns_as_written(
    parts: list[FileGroup], merged: dict[str, Form], expected: ExpectedColumns
) -> set[str]:
    """Give the ids, categories and kept codes, which stay text unless all are whole numbers."""
    verbatim = {
        name
        for name, forms in merged.items()
        if names.has(expected.verbatim, name) and forms != Form.INTEGER
    }
    kept_fractions = [
        name
        for name, forms in merged.items()
        if name not in verbatim and expected.only_keeps(name)
        if column_types.is_numeric(forms & ~Form.INTEGER)
    ]
    return verbatim | kept_codes.among(parts, kept_fractions)


def _typed(
    part: FileGroup,
    merged: dict[str, Form],
    as_written: set[str],
    location: Location,
    expected: ExpectedColumns,
) -> Iterator[Column]:
    """Give one group's columns. All files decide a column's type, and each its own decimal mark."""
    spellings = {names.folded(name): name for name in part.forms}
    in_numbers = _forms_of_numbers(part, expected)
    for name, forms in merged.items():
        spelling = spellings.get(names.folded(name))
        if spelling is None:
            yield F.lit(None).alias(name)
            continue
        text, separator = part.text[spelling], part.layout.separator
        if name in as_written:
            yield text.alias(name)
            continue
        marks = column_types.decimal_marks(part.forms[spelling], in_numbers, separator, location)
        if len(marks) > 1 and column_types.is_numeric(forms) and _is_computed_with(name, expected):
            raise InputError(
                f"Column {shown(name)} of {part.files[0]} holds numbers such as 1,234 or 1.234, "
                "which may be decimals or thousands.\n"
                "Give the decimal mark with --set input.decimal=. or --set input.decimal=,"
            )
        yield column_types.typed(text, forms, marks, location).alias(name)


def _forms_of_numbers(part: FileGroup, expected: ExpectedColumns) -> Form:
    """Give the forms in the columns of numbers that the job computes with.

    Any other column may hold codes or lists, such as "1,5". But where commas part no fields, they
    are a reason for doubt wherever they stand.
    """
    found = Form(0)
    for name, forms in part.forms.items():
        if not column_types.is_numeric(forms):
            continue
        if _is_computed_with(name, expected):
            found |= forms
        elif part.layout.separator not in ",;":
            found |= forms & Form.COMMA
    return found


def _is_computed_with(name: str, expected: ExpectedColumns) -> bool:
    is_text = names.has(expected.verbatim, name) or expected.only_keeps(name)
    return expected.needs(name) and not is_text
