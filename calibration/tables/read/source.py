"""A table that leafcal has read, and what it learnt of the files on the way."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.checks import FailedCheck
from calibration.classic.hadoop import Entry
from calibration.errors import InputError, counted, shown
from calibration.storage.buckets import plain_path
from calibration.tables.read.file_system.footers import Footer

FILE, ROW = "__leafcal_file", "__leafcal_row"
_log = logging.getLogger("leafcal")


@dataclass
class Flaws:
    """What is wrong with an input. A flaw in a column counts only if the column is needed.

    For each column, `lacking` has the files without it. `rows_lacking` has their chosen rows, by
    file, for the columns that the job expects.
    """

    partial: FailedCheck | None = None
    warnings: list[str] = field(default_factory=list)
    column_errors: dict[str, str] = field(default_factory=dict)
    lacking: dict[str, list[str]] = field(default_factory=dict)
    rows_lacking: dict[str, dict[str, int]] = field(default_factory=dict)

    def absence_of(self, name: str) -> str:
        rows = self.rows_lacking[name]
        return (
            f"Column {shown(name)} is absent from {counted(len(rows), 'file')}, such as "
            f"{min(rows)}: it is read as null in {counted(sum(rows.values()))}."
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
    `settings` must hold in the session while Spark itself reads the rows. `files` are those that
    could be replaced meanwhile, as they were at first.
    """

    frame: DataFrame
    places: Sequence[str]
    parquet: Callable[[Collection[str]], ParquetFiles]
    flaws: Flaws = field(default_factory=Flaws)
    settings: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[Entry] = ()

    def lacking_features(self, features: Sequence[str]) -> list[FailedCheck]:
        """Give the check `feed` for each of these columns that a file with chosen rows lacks."""
        cure = "Write those files again with the column, or choose other rows."
        return [
            FailedCheck("feed", name, self.flaws.absence_of(name), cure)
            for name in self.flaws.rows_lacking
            if names.has(features, name)
        ]

    def check(
        self, needed: Iterable[str], where: str | None = None, judged: Collection[FailedCheck] = ()
    ) -> list[str]:
        """Refuse a needed column that cannot be read; log and give the warnings.

        What fails a check is among the warnings, unless the job has `judged` it as one.
        """
        columns = [*needed, *columns_in(where)]
        for name, message in self.flaws.column_errors.items():
            if names.has(columns, name):
                raise InputError(message)
        lacking = self.lacking_features(columns)
        failures = [*filter(None, [self.flaws.partial]), *lacking]
        warnings = self.flaws.warnings + [one.evidence for one in failures if one not in judged]
        if where and unicodedata.normalize("NFC", where.replace("\u00a0", " ")) != where:
            warnings.append(
                f"The condition {where!a} holds a no-break space or an accent that stands apart "
                "from its letter, as copied text may. It matches only text that is spelt so too."
            )
        for warning in warnings:
            _log.warning("%s", warning)
        return warnings


def columns_in(where: str | None) -> list[str]:
    """List the words of a condition, among which are the columns that it reads."""
    return [quoted or bare for quoted, bare in re.findall(r"`([^`]+)`|(\w+)", where or "")]


def not_direct(reason: str) -> Callable[[Collection[str]], ParquetFiles]:
    def refuse(needed: Collection[str]) -> ParquetFiles:
        raise NotDirectError(reason)

    return refuse


def positions_in_files() -> list[Column]:
    """Each row's file and its number there, from any of Spark's own file formats."""
    return [F.col("_metadata.file_path").alias(FILE), F.col("_metadata.row_index").alias(ROW)]
