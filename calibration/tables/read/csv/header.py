"""Find a CSV file's separator and header row from its first lines."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from calibration import names
from calibration.errors import InputError, listed
from calibration.tables.location import ExpectedColumns, Location

HEAD_BYTES = 2**18
SEPARATORS = [",", ";", "\t", "|"]
TELLING_FIELDS = 12  # enough to know a title or header by
_ROWS = 60
Row = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """`above` holds the rows that come before the data, the header last if there is one."""

    separator: str
    columns: Row
    above: tuple[Row, ...]
    has_header: bool
    has_line_breaks: bool


def layout(path: str, head: bytes, location: Location, expected: ExpectedColumns) -> Layout | None:
    """None for a file with no rows at all."""
    text = _decoded(path, head, location)
    if len(head) == HEAD_BYTES:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text
    lines = io.StringIO(text, newline="").readlines()
    if comment := location.option("comment"):
        lines = [line for line in lines if not line.startswith(comment)]
    skip = location.skip_rows or 0
    separator = _separator(lines[skip : skip + _ROWS], location)
    rows = _rows(lines, separator, location, skip + _ROWS)
    filled = [place for place in range(skip, len(rows)) if any(rows[place])]
    if not filled:
        return None

    width = Counter(len(rows[place]) for place in reversed(filled)).most_common(1)[0][0]
    has_header = (location.option("header") or "true").lower() != "false"
    if location.skip_rows is not None:
        first = filled[0]
    elif has_header:
        first = _header(rows, filled, width, expected)
    else:
        first = next(place for place in filled if 2 * len(rows[place]) > width)
    given = rows[first] if has_header else ("",) * width
    columns = tuple(
        f"_c{place}" if re.fullmatch(r"(Unnamed: \d+)?", name) else name
        for place, name in enumerate(given)
    )
    if twice := [name for name, count in Counter(map(names.folded, columns)).items() if count > 1]:
        raise InputError(
            f"The header of {path} holds {listed(twice)} more than once.\n"
            "Rename the columns; or, if the file has no header, set input.options.header=false."
        )
    breaks = any("\n" in value or "\r" in value for row in rows for value in row)
    above = tuple(row for row in rows[: first + has_header] if any(row))
    return Layout(separator, columns, above, has_header, breaks)


def _decoded(path: str, head: bytes, location: Location) -> str:
    encoding = location.option("encoding", "charset") or "utf-8"
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise wrong_encoding(path, location) from None


def wrong_encoding(path: str, location: Location) -> InputError:
    return InputError(
        f"{path} is not {location.option('encoding', 'charset') or 'UTF-8'} text.\n"
        "Save it as UTF-8, or name its encoding, "
        "such as input.options.encoding=windows-1252 or UTF-16."
    )


def _separator(lines: list[str], location: Location) -> str:
    if given := location.option("sep", "delimiter"):
        return given.replace("\\t", "\t")
    import clevercsv  # slow to import, and most inputs are not CSV

    default = "\t" if location.format == "tsv" else ","
    # A sample that ends inside a quoted field would mislead the detector.
    quotes = list(accumulate(line.count('"') for line in lines))
    whole = max((n for n, count in enumerate(quotes, 1) if count % 2 == 0), default=len(lines))
    lines = lines[: whole if 2 * whole > len(lines) else None]
    sample = "".join(line.rstrip("\r\n") + "\n" for line in lines)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            dialect = clevercsv.Detector().detect(sample, SEPARATORS, method="consistency")
        except clevercsv.Error:
            return default
    return str((dialect and dialect.delimiter) or default)


def _rows(lines: list[str], separator: str, location: Location, most: int) -> list[Row]:
    escape, quote = location.option("escape"), location.option("quote") or '"'
    if len(quote) > 1 or len(escape or "") > 1:
        raise InputError("input.options.quote and input.options.escape take one character each.")
    reader = csv.reader(
        (line.replace(separator, "\x1f") for line in lines),  # the module takes one character
        delimiter="\x1f",
        quotechar=quote,
        escapechar=escape if escape not in (None, "", '"') else None,
        skipinitialspace=True,
    )
    return [
        tuple(value.replace("\x1f", separator).strip() for value in row)
        for row, _ in zip(reader, range(most), strict=False)
    ]


def _header(rows: list[Row], filled: list[int], width: int, expected: ExpectedColumns) -> int:
    """The first row that names the most of the columns asked for.

    This tells a second header above the real one, which is skipped, from a row of descriptions
    below it, which is data and is refused as such.
    """
    wanted = set(map(names.folded, expected.names))
    wide = [place for place in filled if 2 * sum(map(bool, rows[place])) > width] or filled
    return max(wide, key=lambda place: len(wanted & set(map(names.folded, rows[place]))))
