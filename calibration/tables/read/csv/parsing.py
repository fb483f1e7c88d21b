"""Read CSV files that share a layout as text, and check the shape of every row in one scan."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import InputError, counted, shown
from calibration.spark.columns import named, opaque, trimmed
from calibration.storage.buckets import plain_path
from calibration.tables.location import Location
from calibration.tables.read.csv import column_types, usual_lines
from calibration.tables.read.csv.column_types import Form
from calibration.tables.read.csv.header import TELLING_FIELDS, Layout, Row, wrong_encoding
from calibration.tables.read.listing import Listing

_RAW = "__leafcal_malformed"
_FIXED = {"header": "false", "mode": "PERMISSIVE", "columnNameOfCorruptRecord": _RAW}
TRIMMING = ("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace")
_DEFAULTS = {"escape": '"', **dict.fromkeys(TRIMMING, "true")}
_FIRST_CELLS = 50_000
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class FileGroup:
    """The data rows of some files, and for each column its text and the forms of its values."""

    rows: DataFrame
    text: dict[str, Column]
    forms: dict[str, Form]
    layout: Layout
    files: list[str]


@dataclass
class _RowKind:
    """The rows of one kind."""

    rows: int = 0
    forms: dict[int, Form] = field(default_factory=dict)


def read(listing: Listing, layout: Layout, files: list[str]) -> FileGroup:
    """Read line by line, which Spark can split, unless a quoted field holds a line break."""
    location = listing.location
    fields = [f"__leafcal_{place}" for place in range(len(layout.columns))]
    texts = [T.StructField(name, T.StringType()) for name in [*fields, _RAW]]
    given, encoding = location.option("multiLine"), location.option("encoding", "charset")
    whole_files = layout.has_line_breaks or bool(re.match("(?i)utf-?(16|32)", encoding or ""))
    faults = []
    for multiline in [given.lower() == "true"] if given else dict.fromkeys([whole_files, True]):
        reader = listing.reader(**_DEFAULTS).format("csv")
        rows = listing.load(
            reader.options(**_FIXED, sep=layout.separator, multiLine=multiline), files, texts
        )
        kind = _kind(layout, fields, find_swallowed=multiline and not given)
        if multiline or not usual_lines.can_be_known(layout, location):
            tallies = _survey(rows, kind, fields, location)
        else:
            lines = listing.load(listing.reader().format("text"), files, texts[-1:])
            tallies = _survey_by_lines(rows, lines, kind, layout, fields, location)
        if not tallies["malformed"].rows:
            break
        faults.append((tallies["malformed"].rows, rows.where(opaque(kind == "malformed"))))
    else:
        raise _refuse_malformed(*min(faults, key=lambda fault: fault[0]), fields)

    _account(tallies, layout, files)
    forms = {name: tallies["data"].forms.get(n, Form(0)) for n, name in enumerate(layout.columns)}
    if not encoding and any(found & Form.UNDECODED for found in forms.values()):
        raise wrong_encoding(location.path, location)
    data = rows.where(opaque(_is_data(layout, fields, has_empty_rows=tallies["empty"].rows > 0)))
    if any(found & Form.TOTAL for found in forms.values()):
        _refuse_totals(data, fields, forms[layout.columns[0]])
    text = dict(zip(layout.columns, map(F.col, fields), strict=True))
    return FileGroup(data, text, forms, layout, files)


def _refuse_totals(rows: DataFrame, fields: list[str], in_first_column: Form) -> None:
    """Such a row begins with a word like Total. Among numbers, that word says all.

    Among words it may be a category's, so there it must end its file and begin no other row.
    """
    word = F.lower(trimmed(F.coalesce(*fields)))
    place = F.struct(F.input_file_block_start(), F.monotonically_increasing_id())
    starts = rows.select(F.input_file_name().alias("file"), word.alias("word"), place.alias("at"))
    by_file = starts.groupBy("file").agg(
        F.max_by("word", "at").alias("last"),
        *(F.count_if(F.col("word") == one).alias(one) for one in column_types.TOTAL_WORDS),
    )
    among_numbers = column_types.is_numeric(in_first_column & ~Form.TOTAL)
    is_total = (
        named(one) > 0 if among_numbers else (F.col("last") == one) & (named(one) == 1)
        for one in column_types.TOTAL_WORDS
    )
    if found := by_file.where(reduce(or_, is_total)).first():
        raise InputError(
            f"{plain_path(found['file'])} has a row of totals, which begins with the word Total or "
            "Sum.\nRemove that row."
        )


def _kind(layout: Layout, fields: list[str], *, find_swallowed: bool) -> Column:
    """Whether a row is a `title`, a `header`, `empty`, `malformed` or `data`.

    Spark cannot skip a file's first rows, so those above the data are known by their content.
    Every field is named here, as Spark counts a row's fields only when it parses them all.
    """
    raw, separator = F.col(_RAW), re.escape(layout.separator)
    kind = F.when(
        _is_blank(fields) & (raw.isNull() | raw.rlike(rf'\A(?:\s|{separator}|"")*\z')), "empty"
    )
    for place, row in reversed(list(enumerate(layout.above, 1))):
        is_header = layout.has_header and place == len(layout.above)
        kind = kind.when(_is_row(row, fields), "header" if is_header else "title")
    malformed = raw.isNotNull()
    if find_swallowed and len(fields) > 1:
        # A quote that is never closed takes the following rows into the last field.
        row_inside = rf"[\r\n](?:[^\r\n{separator}]*{separator}){{{len(fields) - 1}}}"
        malformed |= F.col(fields[-1]).rlike(row_inside)
    return kind.when(malformed, "malformed").otherwise("data")


def _is_data(layout: Layout, fields: list[str], *, has_empty_rows: bool) -> Column:
    """The same as `_kind` once no row is malformed, but Spark need not parse every field."""
    others = [_is_row(row, fields) for row in layout.above] + [_is_blank(fields)] * has_empty_rows
    return ~reduce(or_, others, F.lit(False))


def _is_blank(fields: list[str]) -> Column:
    return _is_row((), fields[:1]) & (trimmed(F.concat_ws("", *fields)) == "")


def _is_row(row: Row, fields: list[str]) -> Column:
    def same(name: str, value: str) -> Column:
        # Behind a byte order mark, Spark leaves a field's quotes in place.
        loose = ' \t\r\n\u00a0\ufeff"'
        found = F.coalesce(F.btrim(F.col(name), F.lit(loose)), F.lit(""))
        return found.isin(value.strip(loose), value.replace("\r\n", "\n").strip(loose))

    return reduce(and_, map(same, fields[:TELLING_FIELDS], [*row, *[""] * len(fields)]))


def _survey_by_lines(
    rows: DataFrame,
    lines: DataFrame,
    kind: Column,
    layout: Layout,
    fields: list[str],
    location: Location,
) -> dict[str, _RowKind]:
    """The first rows show each column's forms. After them, only unusual lines are parsed."""
    most = _FIRST_CELLS // len(fields) + 1
    first = _survey(rows.coalesce(1).limit(most), kind, fields, location)
    if sum(tally.rows for tally in first.values()) < most:
        return first
    known = [first["data"].forms.get(place, Form(0)) for place in range(len(fields))]
    line, schema = F.col(_RAW), ", ".join(f"{name} string" for name in [*fields, _RAW])
    is_filled = line.rlike(r"[^\x00-\x20]")  # Spark's reader of files passes over the others
    unusual = lines.where(opaque(~usual_lines.is_usual(line, known, layout) & is_filled))
    parsed = F.from_csv(line, schema, {**_DEFAULTS, **_FIXED, "sep": layout.separator})
    tallies = _survey(unusual.select(F.inline(F.array(parsed))), kind, fields, location)
    found = tallies["data"].forms
    found |= {place: forms | found.get(place, Form(0)) for place, forms in enumerate(known)}
    return tallies


def _survey(
    rows: DataFrame, kind: Column, fields: list[str], location: Location
) -> dict[str, _RowKind]:
    # A row becomes one cell for each column, which keeps the plan small however wide the table.
    cells = rows.select(kind.alias("kind"), F.array(*fields).alias("values")).select(
        "kind", F.posexplode("values").alias("place", "value")
    )
    forms = F.bit_or(column_types.form(F.col("value"), location))
    tallies: dict[str, _RowKind] = defaultdict(_RowKind)
    for row_kind, place, count, found in (
        cells.groupBy("kind", "place").agg(F.count("*"), forms).collect()
    ):
        tallies[row_kind].rows = count
        tallies[row_kind].forms[place] = Form(found or 0)
    return tallies


def _refuse_malformed(count: int, rows: DataFrame, fields: list[str]) -> InputError:
    line = F.coalesce(_RAW, F.concat_ws(",", *fields))
    ((example, file),) = rows.select(F.substring(line, 1, 300), F.input_file_name()).take(1)
    return InputError(
        f"The input has {counted(count)} with other than {len(fields)} fields, "
        "or with a quote open, such as\n"
        f"  {shown(example.strip(), 200)}\n"
        f"in {plain_path(file)}.\n"
        "Correct the file. If it is right, set input.options.sep, .quote, "
        ".escape or .multiLine, or input.skip_rows."
    )


def _account(tallies: dict[str, _RowKind], layout: Layout, files: list[str]) -> None:
    """Count every row that is left out, and make sure that no data was taken for a title."""
    headers, titles = tallies["header"].rows, tallies["title"].rows
    titles_each = len(layout.above) - layout.has_header
    tops = headers if layout.has_header else len(files)  # more where files were joined end to end
    if tops < len(files) or not titles_each * len(files) <= titles <= titles_each * tops:
        raise InputError(
            f"Cannot tell the first {counted(len(layout.above))} of {files[0]} from its data.\n"
            "Remove what stands above the header, or check input.skip_rows."
        )
    reasons = {
        "above the header": titles,
        "repeating the header": tops - len(files),
        "with no value": tallies["empty"].rows,
    }
    for reason, count in reasons.items():
        if count:
            _log.warning("Left out %s %s", counted(count), reason)
