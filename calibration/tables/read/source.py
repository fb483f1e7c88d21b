"""An input that leafcal has opened, and what it learnt of the files on the way."""

import logging
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame

from calibration import names
from calibration.checks import FailedCheck
from calibration.errors import InputError, counted, shown
from calibration.storage import Entry
from calibration.tables.location import Location
from calibration.tables.read.conditions import words_in
from calibration.tables.read.flaws import Flaws
from calibration.tables.read.parquet_orc import TypedFiles

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Origin:
    """How an input was opened, from which the direct route can find its files.

    `unfiltered` has the rows before `where`. `typed_files` is there for Parquet and ORC files that
    were given by their path.
    """

    location: Location
    where: str | None
    unfiltered: DataFrame
    typed_files: TypedFiles | None = None


@dataclass(frozen=True)
class InputTable:
    """An input's rows, and what a job must know to use them safely.

    - `frame` has the rows that pass `where`.
    - `paths` are the files and folders that hold them, which no output may overlap.
    - `files` are those that a writer could replace during the run, as they were at first.
    - `settings` must hold in the session while Spark itself reads the rows.
    - `origin` is None for a caller's own DataFrame.
    """

    frame: DataFrame
    paths: Sequence[str]
    flaws: Flaws
    files: Sequence[Entry]
    settings: Mapping[str, str] = field(default_factory=dict)
    origin: Origin | None = None

    def lacking_features(self, features: Sequence[str]) -> list[FailedCheck]:
        """Give a failed check `feed` for each feature that a file with chosen rows lacks."""
        failures = []
        for name, rows in self.flaws.rows_lacking.items():
            if names.has(features, name):
                evidence = (
                    f"Column {shown(name)} is absent from {counted(len(rows), 'file')}, such as "
                    f"{min(rows)}: it is read as null in {counted(sum(rows.values()))}."
                )
                cure = "Write those files again with the column, or choose other rows."
                failures.append(FailedCheck("feed", name, evidence, cure))
        return failures

    def check(
        self, needed: Iterable[str], where: str | None = None, judged: Collection[FailedCheck] = ()
    ) -> list[str]:
        """Raise if a needed column cannot be read. Else log the input's warnings, and give them.

        A failed check becomes a warning, unless it is among those that the job has already
        `judged`.
        """
        columns = [*needed, *words_in(where)]
        for name, message in self.flaws.column_errors.items():
            if names.has(columns, name):
                raise InputError(message)
        warnings = list(self.flaws.warnings)
        for failure in (self.flaws.partial, *self.lacking_features(columns)):
            if failure and failure not in judged:
                warnings.append(failure.evidence)
        if where and unicodedata.normalize("NFC", where.replace("\u00a0", " ")) != where:
            warnings.append(
                f"The condition {where!a} holds a no-break space or an accent that stands apart "
                "from its letter, as copied text may. It matches only text that is spelt so too."
            )
        for warning in warnings:
            _log.warning("%s", warning)
        return warnings
