"""A folder of scores, or its partition for one run date."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from calibration.classic.disk import files_at, resolved
from calibration.errors import InputError, listed, option
from calibration.tables.location import Location
from calibration.tables.publish import conform, ownership, summaries
from calibration.tables.publish.exchange import Exchange
from calibration.tables.publish.output import (
    Output,
    ReplacedScores,
    ScoredRows,
    reaching,
    refuse_existing,
    refuse_overlap,
    tidying,
)
from calibration.tables.publish.replacement import Replacement, Swap
from calibration.tables.publish.staging import Staging
from calibration.tables.publish.writer import Writer

_PARTITION = re.compile(r"run_date=.+")


class FolderOutput(Output):
    """`root` is the output's folder, and `target` the one that this run replaces."""

    def __init__(
        self,
        session: SparkSession,
        location: Location,
        run_date: str | None,
        root: str | None = None,
    ) -> None:
        super().__init__(session, location, run_date)
        self._writer = Writer.of(session, location)
        with reaching(self._name):
            self._files = files_at(root or location.path)
            self.root = resolved(root or location.path)
        self._target = self._folder_of(run_date)
        self._replacement = self._replacement_of(run_date)
        self._replace = False
        self._names: list[str] = []
        self._schema = T.StructType()
        with reaching(self._name):
            self._root_is_new = not self._files.exists(self.root)
            self._interrupted = self._recover()

    @classmethod
    def takes(cls, session: SparkSession, location: Location) -> bool:
        return True

    def _folder_of(self, run_date: str | None) -> str:
        return f"{self.root}/run_date={run_date}" if run_date else self.root

    def _replacement_of(self, run_date: str | None) -> Replacement:
        parent, _, name = self.root.rpartition("/")
        staging = f"{self.root}/.leafcal/{run_date}" if run_date else f"{parent}/.{name}.leafcal"
        kind = Swap if self._files.renames_folders_at_once else Exchange
        is_ours = run_date == self._run_date
        return kind(
            self._files,
            self._folder_of(run_date),
            Staging(self._files, staging, waits_for_rivals=is_ours),
        )

    def _recover(self) -> set[str | None]:
        """Mend what killed runs left, whatever their dates, and give those dates."""
        interrupted = {self._run_date} if self._replacement.recover() else set()
        for staging in self._files.entries(f"{self.root}/.leafcal"):
            if staging.name != self._run_date:
                of_other_date = self._replacement_of(staging.name)
                if of_other_date.recover():
                    interrupted.add(staging.name)
                of_other_date.end()
        return interrupted

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        refuse_overlap(self._name, self.root, inputs)
        for folder in (self.root, self._target):
            if self._files.exists(folder) and not self._files.is_folder(folder):
                raise InputError(f"The output {folder} is a file.\nScores are written as a folder.")
        if self._files.is_mount_point(self._target):
            raise InputError(
                f"The output {self._target} is a mount point, which cannot be replaced whole.\n"
                f"Name a folder inside it, such as {self._name.rstrip('/')}/scores."
            )
        if self._run_date:
            beside = ownership.contents(self._files, self.root)
            self._refuse_foreign([name for name in beside if not _PARTITION.fullmatch(name)])
        self._replace = replace
        # Another run may be in mid-commit. The commit looks again, when it has the folder to
        # itself.
        if not self._files.exists(f"{self._target}/{ownership.RECORD}"):
            self._refuse_to_replace(self._target)

    def _refuse_to_replace(self, folder: str) -> None:
        self._refuse_foreign(ownership.foreign(self._files, folder))
        if not self._replace and ownership.holds_scores(self._files, folder):
            raise refuse_existing(self._target)

    def _refuse_foreign(self, held: list[str]) -> None:
        if not held:
            return
        advice = "Choose an empty or new folder, or remove them."
        if any(map(_PARTITION.fullmatch, held)):
            advice = (
                f"Give {option('run-date')} to replace one partition, or choose another folder."
            )
        elif self._run_date and ownership.holds_scores(self._files, self.root):
            advice = f"It holds scores with no run date: leave out {option('run-date')}."
        raise InputError(
            f"The output {self._name} holds {listed(sorted(held), 3)}, which this run "
            f"must not replace.\n{advice}"
        )

    def stage(self, scores: ScoredRows) -> None:
        scores = self._fitted(scores)
        self._schema = scores.frame.schema
        with reaching(self._name):
            self._replacement.begin()
        self._names = self._writer.write(scores, self._replacement.staged)

    def _fitted(self, scores: ScoredRows) -> ScoredRows:
        """Give the scores in a form that can be read together with the other dates'."""
        frame = conform.conformed(scores.frame, self._other_dates_columns(), self._writer)
        if frame.dtypes == scores.frame.dtypes:
            return scores
        return dataclasses.replace(scores, frame=frame, on_workers=None)

    def _other_dates_columns(self) -> Iterator[T.StructType]:
        """Read the columns of each other date as they are asked for, the latest first."""
        entries = self._files.entries(self.root) if self._run_date else []
        dates = [entry.path for entry in entries if _PARTITION.fullmatch(entry.name)]
        for folder in sorted(dates, reverse=True):
            if folder != self._target and ownership.holds_scores(self._files, folder):
                yield self._writer.stored_schema(self._files, folder)

    def replaced(self) -> ReplacedScores | None:
        path = f"{self._target}/{ownership.SUMMARY}"
        try:
            summary = summaries.parsed(self._files.read(path, summaries.MOST_BYTES))
        except FileNotFoundError:
            return None
        return ReplacedScores.of(summary) if summary else None

    def count_guarded(self) -> int:
        return self._writer.count_guarded(self._replacement.staged, self._schema)

    def count_staged(self) -> int:
        return self._writer.count(self._replacement.staged, self._names)

    def commit(self, summary: Mapping[str, Any]) -> None:
        ownership.mark(self._files, self._replacement.staged, self._names, summary)
        self._replacement.commit(self._refuse_to_replace)
        self._session.catalog.refreshByPath(self.root)

    def close(self) -> None:
        with tidying(self._name):
            self._replacement.end()
        if self._run_date:
            with suppress(OSError):  # these go only if they are empty
                self._files.delete(f"{self.root}/.leafcal")
                if self._root_is_new:
                    self._files.delete(self.root)
