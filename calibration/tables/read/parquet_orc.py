"""Read Parquet or ORC files as one table, each in its own types.

Spark takes the columns from one file and assumes them of the rest. Here every footer is read, and
files of one schema are read together.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import limits, names
from calibration.classic.hadoop import Entry
from calibration.errors import InputError, counted, shown
from calibration.spark.columns import named
from calibration.spark.failures import refusal
from calibration.tables.read import widening
from calibration.tables.read.file_system.footers import (
    DamagedFileError,
    Footer,
    FooterReader,
    StoredColumn,
)
from calibration.tables.read.listing import Listing
from calibration.tables.read.source import FILE, ROW, Flaws, positions_in_files


class _Group:
    """Files of one schema. A column leaves `columns` if it is known to be null in all of them."""

    def __init__(self, footers: list[Footer]) -> None:
        self.footers = footers
        self.columns = {names.folded(column.name): column for column in footers[0].columns}
        counts = Counter(names.folded(column.name) for column in footers[0].columns)
        self.twice = {key for key, count in counts.items() if count > 1}


class TypedFiles(NamedTuple):
    """`rows` may end with `FILE` and `ROW`. `rows_in` reads the first of some files alone."""

    rows: DataFrame
    footers: list[Footer]
    rows_in: Callable[[Sequence[Footer]], DataFrame]


def read(listing: Listing, flaws: Flaws, *, with_positions: bool) -> TypedFiles:
    reader = FooterReader(listing.session, listing.system, str(listing.location.format))
    footers = _footers(listing, reader, flaws)
    groups = _groups(footers)
    in_path = {names.folded(column.name): column.name for column in listing.columns}
    spellings: dict[str, str] = {}
    for group in groups:
        spellings |= {
            key: column.name for key, column in group.columns.items() if key not in spellings
        }

    kinds: dict[str, T.DataType | None] = {}
    for key, name in spellings.items():
        if key not in in_path:
            _note_lacking(name, groups, flaws)
            kinds[name] = _settle_type(listing, name, groups, reader, flaws)
    order = list((spellings | in_path).values())
    positions = positions_in_files() if with_positions and "_metadata" not in spellings else []
    order += [FILE, ROW] if positions else []
    frames = (
        _rows(listing, group, group.footers, kinds, flaws, positions).select(*map(named, order))
        for group in groups
    )
    rows = reduce(lambda rows, more: rows.union(more), frames)

    def rows_in(files: Sequence[Footer]) -> DataFrame:
        is_all = len(footers) == 1 and not positions
        group = next(one for one in groups if any(files[0] is other for other in one.footers))
        alone = rows if is_all else _rows(listing, group, files[:1], kinds, flaws, [])
        return alone.withColumn(FILE, F.lit(quote(files[0].path)))

    return TypedFiles(rows, footers, rows_in)


def _footers(listing: Listing, reader: FooterReader, flaws: Flaws) -> list[Footer]:
    may_skip = listing.location.is_on("ignoreCorruptFiles")
    skipped = []

    def footer(file: Entry) -> Footer | None:
        if not file.size and not may_skip:
            return None  # a marker, or else a matter for the check `partial`
        try:
            return reader.read(file)
        except DamagedFileError as error:
            if not may_skip:
                raise _refuse_unreadable(listing, file, error) from None
        skipped.append(file.path)
        return None

    # The first alone, so that the rest find its schema known.
    found = [footer(listing.files[0]), *listing.system.each(footer, listing.files[1:])]
    if not any(found):
        raise InputError(
            f"The input {listing.location.path} holds only empty or damaged files.\n"
            "Check the feed that writes it."
        )
    if skipped:
        flaws.warnings.append(
            f"Passed over {counted(len(skipped), 'empty or damaged file')}, such as {min(skipped)}."
        )
    return [footer for footer in found if footer]


def _refuse_unreadable(listing: Listing, file: Entry, error: DamagedFileError) -> InputError:
    kind = listing.location.format
    if listing.system.read_part(file.path, 0, 3) == {"parquet": b"PAR", "orc": b"ORC"}[str(kind)]:
        return InputError(
            f"{file.path} is damaged or cut short: {error}\nWrite it again, or remove it."
        )
    return InputError(
        f"Cannot read {file.path} as {kind}: it is another kind of file.\n"
        "Name its format, such as input.format=csv or json; or move it out of the input."
    )


def _groups(footers: list[Footer]) -> list[_Group]:
    # Footers of one schema share one tuple of columns, so its identity spares a slow comparison.
    by_identity: dict[int, list[Footer]] = {}
    for footer in footers:
        by_identity.setdefault(id(footer.columns), []).append(footer)
    by_schema: dict[frozenset[StoredColumn], list[Footer]] = {}
    for alike in by_identity.values():
        by_schema.setdefault(frozenset(alike[0].columns), []).extend(alike)
    way_out = "Write the files in one schema, or read fewer of them."
    limits.check(len(by_schema), limits.SCHEMAS, "schemas among the input's files", way_out)
    return [_Group(alike) for alike in by_schema.values()]


def _note_lacking(name: str, groups: Sequence[_Group], flaws: Flaws) -> None:
    without = (group for group in groups if names.folded(name) not in group.columns)
    flaws.lacking[name] = [footer.path for group in without for footer in group.footers]


def _settle_type(
    listing: Listing, name: str, groups: Sequence[_Group], reader: FooterReader, flaws: Flaws
) -> T.DataType | None:
    """None, and an error among the flaws, where the column cannot be read."""
    key = names.folded(name)
    holders = [group for group in groups if key in group.columns]
    if len({group.columns[key].kind for group in holders}) > 1:
        _forget_where_null(key, holders, reader)
        holders = [group for group in holders if key in group.columns]
    examples = {_described(group.columns[key]): group.footers[0].path for group in holders}
    stored = ", and ".join(f"{kind} in {path}" for kind, path in list(examples.items())[:3])
    kinds = [kind for group in holders if (kind := group.columns[key].kind)]
    # A plain number beside a duration has no known unit.
    are_durations = {group.columns[key].duration_unit is not None for group in holders}

    if twice := [group for group in holders if key in group.twice]:
        fault = f"stands more than once in {twice[0].footers[0].path}.\nRename all but one"
    elif len(kinds) < len(holders):
        fault = f"is {stored}, which Spark cannot read.\nWrite it as text or numbers"
    elif (kind := _common_type(listing, kinds)) and len(are_durations) == 1:
        return kind
    else:
        fault = f"is {stored}, and no one type holds both.\nWrite it in one type in every file"
    flaws.column_errors[name] = f"Column {shown(name)} {fault}, or do without it."
    return None


def _forget_where_null(key: str, holders: Sequence[_Group], reader: FooterReader) -> None:
    """A writer picks any type for a column that is all null, so that type says nothing."""

    def holds_values(group: _Group) -> bool:
        column = group.columns[key]
        return column.arrow != pa.null() and any(
            reader.holds_values(footer, column.name) for footer in group.footers
        )

    empty = [group for group in holders if not holds_values(group)]
    for group in empty[len(empty) == len(holders) :]:
        del group.columns[key]


def _described(column: StoredColumn) -> str:
    if column.kind is None or column.duration_unit:
        return str(column.arrow)
    return column.kind.simpleString()


def _is_nested(kind: T.DataType) -> bool:
    return isinstance(kind, T.StructType | T.ArrayType | T.MapType)


def _common_type(listing: Listing, kinds: Sequence[T.DataType]) -> T.DataType | None:
    if len(set(kinds)) == 1 or not all(map(_is_nested, kinds)):
        return widening.common_type(kinds)
    empty = (
        listing.session.range(0).select(F.lit(None).cast(kind).alias("value")) for kind in kinds
    )
    try:
        merged = reduce(lambda rows, more: rows.unionByName(more, allowMissingColumns=True), empty)
    except AnalysisException:
        return None
    return merged.schema["value"].dataType


def _rows(
    listing: Listing,
    group: _Group,
    files: Sequence[Footer],
    kinds: Mapping[str, T.DataType | None],
    flaws: Flaws,
    positions: Sequence[Column],
) -> DataFrame:
    fields = []

    def value(name: str, wanted: T.DataType | None) -> Column:
        if wanted is None:
            return refusal(flaws.column_errors[name]).cast("binary")
        column = group.columns.get(names.folded(name))
        if column is None or column.kind is None:
            return F.lit(None).cast(wanted)
        stored = wanted if _is_nested(wanted) else column.kind  # Spark fills in missing fields
        is_count = column.counts_nanoseconds or column.duration_unit
        fields.append(T.StructField(column.name, T.LongType() if is_count else stored))
        read = named(column.name)
        if column.counts_nanoseconds:
            read = widening.from_nanoseconds(read, stored)
        elif column.duration_unit:
            read = widening.in_days(read, column.duration_unit)
        return read if stored == wanted else widening.widened(read, name, stored, wanted)

    values = [value(name, wanted).alias(name) for name, wanted in kinds.items()]
    reader = listing.reader().format(str(listing.location.format))
    rows = listing.load(reader, [footer.path for footer in files], fields, positions)
    return rows.select(*values, *map(named, rows.columns[len(fields) :]))
