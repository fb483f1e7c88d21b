"""Read CSV as it is saved, or refuse it with the cause.

`header` finds each file's separator and header, `parsing` has Spark parse and check the rows,
and `column_types` gives the columns their types. `usual_lines` spares most rows that check.
This module puts the files together.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame

from calibration import names
from calibration.errors import InputError, listed, shown
from calibration.spark.columns import named
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.read.csv import column_types, header, parsing
from calibration.tables.read.csv.column_types import Form
from calibration.tables.read.csv.header import Layout
from calibration.tables.read.csv.parsing import FileGroup
from calibration.tables.read.listing import Listing


def read(listing: Listing, expected: ExpectedColumns) -> DataFrame:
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
    typed = (
        part.rows.select(*_typed(part, forms, location, expected), *map(named, in_path))
        for part in parts
    )
    return reduce(lambda rows, more: rows.union(more), typed)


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
    """The columns under the first file's names. Other files may order and case them otherwise."""
    folded = [{names.folded(name): forms for name, forms in part.forms.items()} for part in parts]
    for part, columns in zip(parts, folded, strict=True):
        if differing := columns.keys() ^ folded[0].keys():
            raise InputError(
                f"{parts[0].first_file} and {part.first_file} differ in the columns "
                f"{listed(sorted(differing))}.\nGive every file the same columns, or read fewer."
            )
    return {
        name: reduce(or_, (columns[names.folded(name)] for columns in folded))
        for name in parts[0].forms
    }


def _typed(
    part: FileGroup, merged: dict[str, Form], location: Location, expected: ExpectedColumns
) -> Iterator[Column]:
    """All files decide a column's type, and each file its own decimal mark."""
    verbatim = set(map(names.folded, expected.verbatim))
    numbers = [
        forms
        for name, forms in part.forms.items()
        if column_types.is_numeric(forms) and names.folded(name) not in verbatim
    ]
    in_file = reduce(or_, numbers, Form(0))
    for name, spelling in zip(merged, names.find_all(part.forms, merged, "needed"), strict=True):
        text, forms = part.text[spelling], merged[name]
        if names.folded(name) in verbatim and forms != Form.INTEGER:
            yield text.alias(name)
            continue
        marks = column_types.decimal_marks(
            part.forms[spelling], in_file, part.layout.separator, location
        )
        is_needed = expected.reads_all or names.has(expected.names, name)
        if len(marks) > 1 and column_types.is_numeric(forms) and is_needed:
            raise InputError(
                f"Column {shown(name)} of {part.first_file} holds numbers such as 1,234 or 1.234, "
                "which may be decimals or thousands.\n"
                "Give the decimal mark with input.decimal=',' or input.decimal='.'."
            )
        yield column_types.typed(text, forms, marks, location).alias(name)
