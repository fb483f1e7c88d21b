"""Publish scores whole or not at all: write aside, check, then swap in."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from calibration.errors import InputError, counted, first_line, listed
from calibration.spark.catalog import Table
from calibration.spark.conform import conformed
from calibration.spark.location import Location, literal, table_name
from calibration.spark.swap import Swap, refuse_existing
from calibration.spark.write import WorkerWrite, Writer
from calibration.storage.hadoop import HadoopFiles
from calibration.storage.outages import is_outage

MARKER = "_LEAFCAL"  # holds the summary, and shows that a folder is leafcal's to replace
_HARMLESS = re.compile(
    rf"{MARKER}|_SUCCESS|\..*\.crc|\.DS_Store|_(started|committed)_\d+|\.leafcal"
)
_PARTITION = re.compile(r"run_date=.+")
_log = logging.getLogger("leafcal")


class Output:
    """A folder or catalog table of scores, or its partition for one run date.

    Making one restores what a killed run left moved aside.
    """

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        self._session, self._location, self._run_date = session, location, run_date
        name = table_name(location.path)
        self._table = Table(session, name, run_date) if name else None
        self._writer = Writer.of(session, location)
        root = self._table.location if self._table else location.path
        with self._reaching():
            self._files = HadoopFiles(root)
            self._root = _resolved(self._files.qualified(root))
        parent, _, own_name = self._root.rpartition("/")
        if run_date:
            self._target = f"{self._root}/run_date={run_date}"
            workshop = f"{self._root}/.leafcal/{run_date}"
        else:
            self._target, workshop = self._root, f"{parent}/.{own_name}.leafcal"
        self._swap, self._replace = Swap(self._files, self._target, workshop), False
        self._recover()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_outage(error):
                raise
            raise InputError(f"Cannot write {self._location.path}: {first_line(error)}") from error

    def _recover(self) -> None:
        interrupted = {self._run_date: self._swap.recover()}
        for other in self._files.entries(f"{self._root}/.leafcal"):
            swap = Swap(self._files, f"{self._root}/run_date={other.name}", other.path)
            interrupted[other.name] = swap.recover() or interrupted.get(other.name, False)
            swap.end()
        for date in (date for date, was in interrupted.items() if was):
            folder = f"{self._root}/run_date={date}" if date else self._root
            if self._table and self._holds_scores(folder):
                self._table.register(self._session.read.parquet(literal(folder)).schema, date)

    def check(self, inputs: Iterable[str], *, replace: bool) -> None:
        """Refuse to replace anything but earlier scores. `inputs` are all that the run reads."""
        for path in inputs:
            own = _resolved(HadoopFiles(path).qualified(path))
            if f"{own}/".startswith(f"{self._root}/") or self._root.startswith(f"{own}/"):
                raise InputError(
                    f"The output {self._location.path} overlaps {path}, which this run reads.\n"
                    "Write the scores somewhere else."
                )
        if self._run_date:
            self._require_only(self._root, _PARTITION)
        held = self._require_only(self._target, re.compile("part-.*"))
        if held and not self._holds_scores(self._target):
            raise self._foreign(held)
        if held and not replace and (self._table is None or self._table.exists):
            raise refuse_existing(self._target)
        self._replace = replace or bool(held)  # files that a dropped table left may go

    def _require_only(self, folder: str, allowed: re.Pattern[str]) -> list[str]:
        if self._files.exists(folder) and not self._files.is_folder(folder):
            raise InputError(f"The output {folder} is a file.\nScores are written as a folder.")
        held = [e.name for e in self._files.entries(folder) if not _HARMLESS.fullmatch(e.name)]
        if foreign := [name for name in held if not allowed.fullmatch(name)]:
            raise self._foreign(foreign)
        return held

    def _foreign(self, held: list[str]) -> InputError:
        advice = "Choose an empty or new folder, or remove them."
        if any(map(_PARTITION.fullmatch, held)):
            advice = "Give --run-date to replace one partition, or choose another folder."
        elif self._run_date and self._holds_scores(self._root):
            advice = "It holds scores with no run date: leave out --run-date, or choose another."
        return InputError(
            f"The output {self._location.path} holds {listed(sorted(held), 3)}, which this run "
            f"must not replace.\n{advice}"
        )

    def publish(
        self,
        scored: DataFrame,
        approve: Callable[[], Mapping[str, Any]],
        on_workers: WorkerWrite | None,
    ) -> None:
        """Write aside and swap in. `approve` runs in between: it gives the summary, or raises.

        `on_workers` is another way to write the very same rows.
        """
        if self._run_date and (earlier := self._schema_of_other_dates()):
            before, scored = scored.dtypes, conformed(scored, earlier)
            on_workers = on_workers if scored.dtypes == before else None
        if self._table:
            self._table.check(scored.schema)
        is_new = not self._files.exists(self._root)
        try:
            with self._reaching():
                self._swap.begin()
            staged = self._swap.staged
            if not (on_workers and self._writer.write_on_workers(on_workers, staged)):
                self._writer.write(scored, staged)
            summary = approve()
            self._files.create(f"{staged}/{MARKER}", json.dumps(summary).encode())
            # Counted last, so that nothing can have gone missing since.
            if (written := self._writer.count(staged)) != summary["rows"]:
                raise OSError(f"{counted(summary['rows'])} were scored, but {written:,} written")
            self._swap.commit(replace=self._replace or not self._holds_scores(self._target))
            if self._table:
                self._table.register(scored.schema, self._run_date)
            self._session.catalog.refreshByPath(self._root)
        finally:
            self._swap.end()
            if self._run_date:
                with suppress(OSError):  # these go only if they are empty
                    self._files.delete(f"{self._root}/.leafcal")
                    if is_new:
                        self._files.delete(self._root)
        _log.info("Published %s to %s", counted(written), self._location.path)

    def _schema_of_other_dates(self) -> T.StructType | None:
        folders = (own.path for own in self._files.entries(self._root) if "run_date=" in own.name)
        latest = max((path for path in folders if path != self._target), default=None)
        return self._writer.stored_schema(latest) if latest and self._holds_scores(latest) else None

    def _holds_scores(self, folder: str) -> bool:
        return self._files.exists(f"{folder}/{MARKER}")


def _resolved(path: str) -> str:
    """A qualified path without symbolic links, where it is on this machine."""
    is_local = path.startswith("file:")
    return f"file:{os.path.realpath(path.removeprefix('file:'))}" if is_local else path
