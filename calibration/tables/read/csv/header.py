"""Find a CSV file's separator and header row from its first lines."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice

from calibration import names
from calibration.errors import InputError, listed
from calibration.tables.location import ExpectedColumns, Location

HEAD_BYTES = 2**18
_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_ROWS = 60
Row = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """How a CSV file begins.

    `above` holds the filled rows that come before the data, the header last if there is one.
    `has_line_breaks` says whether a quoted field among the first rows spans several lines.
    """

    separator: str
    columns: Row
    above: tuple[Row, ...]
    has_header: bool
    has_line_breaks: bool

    @property
    def titles(self) -> tuple[Row, ...]:
        """The rows above the header, or above the data if there is none."""
        return self.above[:-1] if self.has_header else self.above


def layout_of(
    path: str, head: bytes, location: Location, expected: ExpectedColumns
) -> Layout | None:
    """Find a file's layout from its first bytes. A file with no rows at all has None."""
    lines = _lines(path, head, location)
    n_skipped = location.skip_rows or 0
    separator = _separator(lines[n_skipped : n_skipped + _SAMPLE_ROWS], location)
    try:
        rows = _rows(lines, separator, location, n_skipped + _SAMPLE_ROWS)
    except csv.Error as error:
        raise InputError(
            f"Cannot read {path} as CSV: {error}.\nCheck input.format and input.options."
        ) from None
    filled = [row for row in rows[n_skipped:] if any(row)]
    if not filled:
        return None

    width = Counter(map(len, reversed(filled))).most_common(1)[0][0]
    has_header = str(location.option("header")).lower() != "false"
    if location.skip_rows is not None:
        first_row = filled[0]
    elif has_header:
        first_row = _header(filled, width, expected)
    else:
        first_row = next(row for row in filled if 2 * len(row) > width)
    n_above = rows.index(first_row, n_skipped) + has_header
    return Layout(
        separator,
        columns=_column_names(path, first_row if has_header else ("",) * width),
        above=tuple(row for row in rows[:n_above] if any(row)),
        has_header=has_header,
        has_line_breaks=any(re.search("[\r\n]", "".join(row)) for row in rows),
    )


def wrong_encoding(path: str, location: Location) -> InputError:
    """Give the error for a file that cannot be decoded, which names the setting."""
    return InputError(
        f"{path} is not {location.encoding or 'UTF-8'} text.\n"
        "Save it as UTF-8, or name its encoding, "
        "such as input.options.encoding=windows-1252 or UTF-16."
    )


def _lines(path: str, head: bytes, location: Location) -> list[str]:
    """Decode a file's first bytes, and give its whole lines that are no comments."""
    try:
        text = codecs.getincrementaldecoder(location.encoding or "utf-8")().decode(head)
    except (UnicodeError, LookupError):
        raise wrong_encoding(path, location) from None
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    if len(head) == HEAD_BYTES and len(lines) > 1:
        lines.pop()  # which may have been cut
    comment = location.option("comment")
    return [line for line in lines if not comment or not line.startswith(comment)]


def _separator(lines: Sequence[str], location: Location) -> str:
    """Give the separator that the options name, or else the one that CleverCSV finds."""
    named = location.option("sep", "delimiter")
    if named:
        return named.replace("\\t", "\t")
    import clevercsv  # slow to import, and most inputs are not CSV

    # A sample that ends inside a quoted field would mislead the detector.
    quotes = accumulate(line.count('"') for line in lines)
    n_closed = max((number for number, count in enumerate(quotes, 1) if count % 2 == 0), default=0)
    if 2 * n_closed > len(lines):
        lines = lines[:n_closed]
    sample = "".join(line.rstrip("\r\n") + "\n" for line in lines)
    with warnings.catch_warnings(action="ignore"), suppress(clevercsv.Error):
        dialect = clevercsv.Detector().detect(sample, _SEPARATORS, method="consistency")
        if dialect and dialect.delimiter:
            return str(dialect.delimiter)
    return "\t" if location.format == "tsv" else ","


def _rows(lines: Sequence[str], separator: str, location: Location, most: int) -> list[Row]:
    """Parse the first rows, and trim their values."""
    quote = location.option("quote") or '"'
    escape = location.option("escape") or '"'
    if len(quote) > 1 or len(escape) > 1:
        raise InputError("input.options.quote and input.options.escape take one character each.")
    reader = csv.reader(
        (line.replace(separator, "\x1f") for line in lines),  # the module takes one character
        delimiter="\x1f",
        quotechar=quote,
        escapechar=None if escape == '"' else escape,
        skipinitialspace=True,
    )
    return [
        tuple(value.replace("\x1f", separator).strip() for value in row)
        for row in islice(reader, most)
    ]


def _header(rows: Sequence[Row], width: int, expected: ExpectedColumns) -> Row:
    """Give the first of the wide rows that names the most of the columns asked for.

    This tells a second header above the real one, which is skipped, from a row of descriptions
    below it, which is data and is refused as such.
    """
    wanted = set(map(names.folded, expected.names))
    wide = [row for row in rows if 2 * sum(map(bool, row)) > width]
    return max(wide or rows, key=lambda row: len(wanted.intersection(map(names.folded, row))))


def _column_names(path: str, header: Row) -> Row:
    """Give a header's names, with Spark's `_c0`, `_c1`... for blank ones. Refuse a repeated one."""
    columns = list(header)
    for index, name in enumerate(header):
        if re.fullmatch(r"(Unnamed: \d+)?", name):
            columns[index] = f"_c{index}"
    repeated = [name for name, count in Counter(map(names.folded, columns)).items() if count > 1]
    if repeated:
        raise InputError(
            f"The header of {path} holds {listed(repeated)} more than once.\n"
            "Rename the columns; or, if the file has no header, set input.options.header=false."
        )
    return tuple(columns)
