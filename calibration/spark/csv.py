"""Read CSV as it is saved, or refuse it with the cause.

Spark parses every field as text. One scan then checks the shape of every row and finds the types.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import names
from calibration.errors import InputError, counted, listed, shown
from calibration.spark import csv_layout, csv_types
from calibration.spark.columns import named, trimmed
from calibration.spark.csv_layout import Layout, Row
from calibration.spark.csv_types import Form
from calibration.spark.source import Expected, Location, files_of, literal, plain_path
from calibration.storage.hadoop import HadoopFiles

_RAW = "__leafcal_malformed"
_FIXED = {"header": "false", "mode": "PERMISSIVE", "columnNameOfCorruptRecord": _RAW}
_DEFAULTS = {"escape": '"', "ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class _Part:
    """Files that share a layout, read as text: their data rows, and each column's forms."""

    rows: DataFrame
    forms: dict[str, Form]
    first_file: str


def read(session: SparkSession, location: Location, expected: Expected) -> DataFrame:
    if (location.option("mode") or "FAILFAST").upper() != "FAILFAST":
        raise InputError(
            "leafcal neither pads nor drops a malformed row: leave out input.options.mode."
        )
    listing = session.read.options(**location.options).text(location.path)
    partitions = listing.schema.fields[1:]
    groups = _layouts(files_of(listing), location, expected)
    if len(groups) > 1 and partitions and not location.option("basePath"):
        root = re.sub(rf"/{re.escape(partitions[0].name)}=.*", "", next(iter(groups.values()))[0])
        location = replace(location, options={**location.options, "basePath": root})
    parts = [
        _part(session, layout, files, location, partitions, alone=len(groups) == 1)
        for layout, files in groups.items()
    ]
    forms = _merged_forms(parts)
    rows = reduce(DataFrame.unionByName, (_renamed(part, forms, partitions) for part in parts))
    # As in Spark, where a column is in both the path and the file, the path wins.
    in_path = [partition.name for partition in partitions]
    typed = _typed(forms, location, expected)
    own = (column.alias(name) for name, column in typed.items() if not names.has(in_path, name))
    return rows.select(*own, *map(named, in_path))


def _layouts(paths: list[str], location: Location, expected: Expected) -> dict[Layout, list[str]]:
    groups: dict[Layout, list[str]] = {}
    files = HadoopFiles(location.path)
    by_first_line: dict[bytes, Layout] = {}
    for path in paths:
        head = files.read(path, csv_layout.HEAD_BYTES, decompress=True)
        first_line = re.split(b"[\r\n]", head, maxsplit=1)[0]
        layout = by_first_line.get(first_line) or csv_layout.layout(path, head, location, expected)
        if layout:
            groups.setdefault(layout, []).append(path)
            if layout.has_header and len(layout.above) == 1 and first_line.strip(b" ,;|\t"):
                by_first_line[first_line] = layout
    if not groups:
        raise InputError(f"The input {location.path} is empty: it has not even a header.")
    return groups


def _part(
    session: SparkSession,
    layout: Layout,
    files: list[str],
    location: Location,
    partitions: Sequence[T.StructField],
    *,
    alone: bool,
) -> _Part:
    """Read line by line, which Spark can split, unless a quoted field holds a line break."""
    fields = [f"__leafcal_{place}" for place in range(len(layout.columns))]
    schema = T.StructType(
        [*(T.StructField(name, T.StringType()) for name in [*fields, _RAW]), *partitions]
    )
    given = location.option("multiLine")
    wide_characters = re.match("utf-?(16|32)", location.option("encoding", "charset") or "", re.I)
    multiline = layout.has_line_breaks or bool(wide_characters)
    problem = None
    for breaks in [given.lower() == "true"] if given else dict.fromkeys([multiline, True]):
        reader = session.read.schema(schema).options(**_DEFAULTS).options(**location.options)
        reader = reader.options(**_FIXED, sep=layout.separator, multiLine=breaks)
        text = reader.csv([location.path] if alone else list(map(literal, files)))
        kind = _kind(layout, fields, find_swallowed=breaks and not given)
        survey = _survey(text, kind, fields, location)
        if "malformed" not in survey:
            _account(survey, layout, files)
            return _Part(text.where(kind == "data"), _forms(survey, layout, location), files[0])
        problem = problem or survey["malformed"]
    assert problem is not None
    line, file = problem["example"]
    raise InputError(
        f"{counted(problem['rows'])} of the input do not have its {len(fields)} fields, or leave a "
        f"quote open, such as\n  {shown(line, 200)}\nin {plain_path(file)}.\nCorrect the file. If it "
        "is right, set input.options.sep, .quote, .escape or .multiLine, or input.skip_rows."
    )


def _kind(layout: Layout, fields: list[str], *, find_swallowed: bool) -> Column:
    """Whether a row is a `title`, a `header`, `empty`, `malformed` or `data`.

    Spark cannot skip a file's first rows, so those above the data are known by their content.
    """
    raw, separator = F.col(_RAW), re.escape(layout.separator)
    blank = reduce(and_, (F.coalesce(trimmed(F.col(name)), F.lit("")) == "" for name in fields))
    kind = F.when(blank & (raw.isNull() | raw.rlike(rf'\A(?:\s|{separator}|"")*\z')), "empty")
    for place, row in reversed(list(enumerate(layout.above, 1))):
        is_header = layout.has_header and place == len(layout.above)
        kind = kind.when(_is_row(row, fields), "header" if is_header else "title")
    malformed = raw.isNotNull()
    if find_swallowed and len(fields) > 1:
        # A quote that is never closed takes the following rows into the last field.
        row_inside = rf"[\r\n](?:[^\r\n{separator}]*{separator}){{{len(fields) - 1}}}"
        malformed |= F.col(fields[-1]).rlike(row_inside)
    return kind.when(malformed, "malformed").otherwise("data")


def _is_row(row: Row, fields: list[str]) -> Column:
    def same(name: str, value: str) -> Column:
        # Behind a byte order mark, Spark leaves a field's quotes in place.
        loose = ' \t\r\n\u00a0\ufeff"'
        found = F.coalesce(F.btrim(F.col(name), F.lit(loose)), F.lit(""))
        return found.isin(value.strip(loose), value.replace("\r\n", "\n").strip(loose))

    return reduce(and_, map(same, fields, [*row, *[""] * len(fields)]))


def _survey(text: DataFrame, kind: Column, fields: list[str], location: Location) -> dict[str, Any]:
    """For each kind of row: its count, an example, and the forms in each column."""
    values = F.array(*fields)
    line = F.when(kind == "malformed", F.coalesce(_RAW, F.array_join(values, ",")))
    rows = text.select(
        kind.alias("kind"), line.alias("line"), F.input_file_name().alias("file"), *fields
    )
    # A row becomes one cell for each column, which keeps the plan small however wide the table.
    cells = rows.select("kind", "line", "file", F.posexplode(values).alias("place", "value"))
    example = F.when(F.col("line").isNotNull(), F.struct(F.substring("line", 1, 300), "file"))
    totals = cells.groupBy("kind", "place").agg(
        F.count("*").alias("rows"),
        F.bit_or(csv_types.form(F.col("value"), location)).alias("forms"),
    )
    survey: dict[str, Any] = {}
    for row in totals.collect():
        own = survey.setdefault(row["kind"], {"rows": row["rows"], "forms": {}})
        own["forms"][row["place"]] = Form(row["forms"] or 0)
    if "malformed" in survey:
        # Every field is named so that Spark parses them all: it counts only those that it parses.
        found = cells.where(F.col("kind") == "malformed").select(example, "value").first()
        survey["malformed"]["example"] = found and found[0]
    return survey


def _account(survey: dict[str, Any], layout: Layout, files: list[str]) -> None:
    """Count every row that is left out, and make sure that those above the data were found."""
    rows = {kind: survey.get(kind, {}).get("rows", 0) for kind in ("title", "header", "empty")}
    headers = len(files) * layout.has_header
    above = len(files) * len(layout.above)
    repeats = rows["header"] + rows["title"] - above
    if repeats < 0 or rows["title"] > (above - headers) * max(1, rows["header"] / max(headers, 1)):
        raise InputError(
            f"Cannot tell the first {counted(len(layout.above))} of {files[0]} from its data.\n"
            "Remove what stands above the header, or check input.skip_rows."
        )
    reasons = {
        "above the header": above - headers,
        "repeating a header": repeats,
        "with no value": rows["empty"],
    }
    for reason, count in reasons.items():
        if count:
            _log.warning("Left out %s %s", counted(count), reason)


def _forms(survey: dict[str, Any], layout: Layout, location: Location) -> dict[str, Form]:
    found = survey.get("data", {}).get("forms", {})
    forms = {name: found.get(place, Form(0)) for place, name in enumerate(layout.columns)}
    if any(own & Form.UNDECODED for own in forms.values()) and not location.option(
        "encoding", "charset"
    ):
        raise csv_layout.wrong_encoding(location.path, location)
    for place, name in enumerate(layout.columns):
        is_index = place == 0 and forms[name] == Form.INTEGER
        if layout.has_header and name == f"_c{place}" and (is_index or not forms[name]):
            forms[name] |= Form.UNNAMED
    return forms


def _merged_forms(parts: list[_Part]) -> dict[str, Form]:
    """The columns under the first file's names. Other files may order and case them otherwise."""

    def named_columns(part: _Part) -> set[str]:
        return {names.folded(name) for name, own in part.forms.items() if not own & Form.UNNAMED}

    first = parts[0]
    for part in parts[1:]:
        if differing := named_columns(part) ^ named_columns(first):
            raise InputError(
                f"{first.first_file} and {part.first_file} differ in the columns "
                f"{listed(sorted(differing))}.\nGive every file the same columns, or read fewer."
            )
    return {
        name: reduce(
            or_, (own for part in parts for n, own in part.forms.items() if names.has([n], name))
        )
        for name in first.forms
    }


def _renamed(part: _Part, forms: dict[str, Form], partitions: Sequence[T.StructField]) -> DataFrame:
    field = {names.folded(name): F.col(f"__leafcal_{n}") for n, name in enumerate(part.forms)}
    absent = F.lit(None).cast("string")
    own = (
        field.get(names.folded(name), absent).alias(f"__leafcal_{n}")
        for n, name in enumerate(forms)
    )
    return part.rows.select(*own, *(named(partition.name) for partition in partitions))


def _typed(forms: dict[str, Form], location: Location, expected: Expected) -> dict[str, Column]:
    converted = {
        name: own
        for name, own in forms.items()
        if not names.has(expected.verbatim, name) or own & ~Form.UNNAMED == Form.INTEGER
    }
    in_file = reduce(or_, filter(csv_types.is_numeric, converted.values()), Form(0))
    columns = {}
    for place, (name, own) in enumerate(forms.items()):
        value, asked_for = F.col(f"__leafcal_{place}"), names.has(expected.names, name)
        if own & Form.UNNAMED and not asked_for:
            continue
        if name in converted:
            try:
                value = csv_types.typed(value, name, own & ~Form.UNNAMED, in_file, location)
            except InputError:
                if asked_for or expected.reads_all:
                    raise
        columns[name] = value
    return columns
