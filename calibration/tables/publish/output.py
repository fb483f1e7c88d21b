"""Publish scores whole or not at all: stage them aside, check them, and then commit."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from pyspark.sql import DataFrame, SparkSession

from calibration import storage
from calibration.errors import InputError, counted, first_line, option
from calibration.measures.drift.summary import by_model
from calibration.scoring import ModelSet
from calibration.tables.location import Location

Summary: TypeAlias = Mapping[str, Any]  # a night's figures, as its JSON has them
# Takes a folder and a codec, and gives the names of the Parquet files that were written whole.
# There are none if there are no rows, or if workers may not write there.
WorkerWrite: TypeAlias = Callable[[str, str], list[str]]
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class ScoredRows:
    """The lazy rows that a route gives. `on_workers` is a quicker way to write the same rows.

    `spark_reads_rows` is false where only workers read the input.
    """

    frame: DataFrame
    route: str
    models: ModelSet
    on_workers: WorkerWrite | None = None
    spark_reads_rows: bool = True


class ReplacedScores(NamedTuple):
    """The earlier scores that a run would replace. `model_ids` are by the models' names."""

    rows: int
    model_ids: Mapping[str, str]

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """Describe the scores of the night that has this summary."""
        models = by_model(summary)
        return cls(summary["rows"], {name: models[name]["model_id"] for name in models})


class Output(ABC):
    """Where scores go. A job calls the public methods in order, and `close` whatever happens.

    Making one mends what a killed run left behind. Until `commit`, readers see the old scores.
    """

    root: str  # the output's folder

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        self._session = session
        self._name = location.path
        self._run_date = run_date
        self._may_replace = False

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        """Raise if the output overlaps one of the run's `inputs`, or holds others' data.

        `replace` says whether earlier scores may be replaced, and holds for the rest of the run.
        """
        self._may_replace = replace
        for path in inputs:
            read = storage.resolved(path)
            if f"{read}/".startswith(f"{self.root}/") or self.root.startswith(f"{read}/"):
                raise InputError(
                    f"The output {self._name} overlaps {path}, which this run reads.\n"
                    "Write the scores somewhere else."
                )

    @abstractmethod
    def stage(self, scores: ScoredRows) -> None:
        """Score the rows, and write them where no reader looks."""

    @abstractmethod
    def replaced(self) -> ReplacedScores | None:
        """Say what a commit of the staged scores would replace."""

    def count_escaped_formulas(self) -> int:
        """Count the staged CSV cells that got an apostrophe, lest a spreadsheet run them."""
        return 0

    def check(self, rows: int) -> None:
        """Read the staged scores back, and raise an OSError unless they number `rows`."""
        written = self._count_staged()
        if written != rows:
            raise OSError(f"{counted(rows)} were scored, but {written:,} written")

    @abstractmethod
    def commit(self, summary: Summary) -> None:
        """Put the staged scores and their summary in the place of the old ones."""

    @abstractmethod
    def close(self) -> None:
        """Remove what this run staged."""

    @abstractmethod
    def _count_staged(self) -> int:
        """Count the staged rows by reading them back."""

    def _require_may_replace(self, target: str) -> None:
        """Refuse the earlier scores in `target`, unless the user lets them be replaced."""
        if not self._may_replace:
            raise InputError(
                f"The output {target} exists.\nTo replace it, use {option('if-exists', 'replace')}."
            )

    def _require_visible(self, visible: int, committed: int) -> None:
        """Fail a commit to a table in which Spark does not see the rows that were committed."""
        if visible != committed:
            raise OSError(
                f"{counted(committed)} were committed, but Spark sees {visible:,} in {self._name}"
            )

    def _blaming_output(self) -> AbstractContextManager[None]:
        """Give a context in which a file system's error becomes an `InputError`."""
        return storage.blaming(self._name, "write")

    @contextmanager
    def _only_logging_errors(self) -> Iterator[None]:
        """Only log a failure in the block, which must not fail a run or hide another error."""
        try:
            yield
        except OSError as error:
            _log.warning("The next run on %s must tidy up: %s", self._name, first_line(error))
