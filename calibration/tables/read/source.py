"""A table that leafcal has read, and what it learnt of the files on the way."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.errors import InputError, counted, shown
from calibration.storage.buckets import plain_path
from calibration.tables.read.footers import Footer

FILE, ROW = "__leafcal_file", "__leafcal_row"
_log = logging.getLogger("leafcal")


@dataclass
class Flaws:
    """What is wrong with an input. A flaw in a column counts only if the column is needed."""

    warnings: list[str] = field(default_factory=list)
    column_errors: dict[str, str] = field(default_factory=dict)
    column_warnings: dict[str, str] = field(default_factory=dict)
    rows_lacking: dict[str, int] = field(default_factory=dict)  # in files without the column

    def note_lacking(self, name: str, n_files: int, example: str, rows: int) -> None:
        self.rows_lacking[name] = rows
        self.column_warnings[name] = (
            f"Column {shown(name)} is absent from {counted(n_files, 'file')}, such as {example}: "
            f"it is read as null in {counted(rows)}."
        )


class NotDirectError(Exception):
    """The direct route might not give the UDF route's result. The message says why."""


@dataclass(frozen=True)
class ParquetFiles:
    """The files that hold a table's rows, each with its partition columns' values.

    Where only some of their rows are wanted, `positions` has a row for each: `FILE` and `ROW`.
    `rows_in` gives Spark's own reading of at least one of some files, with `FILE`; and with `ROW`,
    unless a file's rows come whole and in order. `path_of` turns a `FILE` into a footer's path.
    """

    footers: Sequence[Footer]
    partitions: Mapping[str, Mapping[str, object]]  # by the file's path
    rows_in: Callable[[Sequence[Footer]], DataFrame]
    positions: DataFrame | None = None
    path_of: Callable[[str], str] = plain_path


@dataclass(frozen=True)
class InputTable:
    """`frame` has only the rows that pass `where`, and `places` are where they lie.

    `parquet` takes the needed columns, and gives the files or raises `NotDirectError`.
    `settings` must hold in the session while Spark itself reads the rows.
    """

    frame: DataFrame
    places: Sequence[str]
    parquet: Callable[[Collection[str]], ParquetFiles]
    flaws: Flaws = field(default_factory=Flaws)
    settings: Mapping[str, str] = field(default_factory=dict)

    def check(self, needed: Iterable[str], where: str | None = None) -> list[str]:
        """Refuse a needed column that cannot be read; log and give the warnings."""
        words = re.findall(r"`([^`]+)`|(\w+)", where or "")
        columns = [*needed, *(quoted or bare for quoted, bare in words)]
        for name, message in self.flaws.column_errors.items():
            if names.has(columns, name):
                raise InputError(message)
        by_column = self.flaws.column_warnings
        warnings = self.flaws.warnings + [
            by_column[name] for name in by_column if names.has(columns, name)
        ]
        if where and unicodedata.normalize("NFC", where.replace("\u00a0", " ")) != where:
            warnings.append(
                f"The condition {where!a} holds a no-break space or an accent that stands apart "
                "from its letter, as copied text may. It matches only text that is spelt so too."
            )
        for warning in warnings:
            _log.warning("%s", warning)
        return warnings


def not_direct(reason: str) -> Callable[[Collection[str]], ParquetFiles]:
    def refuse(needed: Collection[str]) -> ParquetFiles:
        raise NotDirectError(reason)

    return refuse


def positions_in_files() -> list[Column]:
    """Each row's file and its number there, from any of Spark's own file formats."""
    return [F.col("_metadata.file_path").alias(FILE), F.col("_metadata.row_index").alias(ROW)]
