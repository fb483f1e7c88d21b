"""A table that leafcal has read, and what it learnt of the files on the way."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame

from calibration.errors import InputError, counted, shown
from calibration.spark.input.footers import Footer
from calibration.values import names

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

    def check(self, needed: Iterable[str]) -> list[str]:
        """Refuse a needed column that cannot be read; log and give the warnings."""
        columns = list(needed)
        for name, message in self.column_errors.items():
            if names.has(columns, name):
                raise InputError(message)
        found = [text for name, text in self.column_warnings.items() if names.has(columns, name)]
        for warning in (*self.warnings, *found):
            _log.warning("%s", warning)
        return [*self.warnings, *found]


@dataclass(frozen=True)
class ParquetFiles:
    """Files whose rows are exactly a table's rows, each with its partition columns' values."""

    footers: Sequence[Footer]
    partitions: Mapping[str, Mapping[str, object]]  # by the file's path
    row_filter: str | None  # the condition, where the choice of files does not settle it


@dataclass(frozen=True)
class InputTable:
    """`frame` has only the rows that pass `where`, and `places` are where they lie.

    `parquet` lets workers read the rows themselves, or says why they cannot.
    """

    frame: DataFrame
    places: Sequence[str]
    parquet: ParquetFiles | str
    flaws: Flaws = field(default_factory=Flaws)
