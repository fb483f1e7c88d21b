"""Publish scores whole or not at all: stage them aside, check them, and then commit."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pyspark.sql import DataFrame, SparkSession

from calibration import storage
from calibration.classic.disk import resolved
from calibration.errors import InputError, counted, first_line, option
from calibration.scoring import ALONE, ModelSet
from calibration.tables.location import Location

# Takes a folder and a codec, and gives the names of the Parquet files that were written whole.
# There are none if there are no rows, or if workers may not write there.
WorkerWrite = Callable[[str, str], list[str]]
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class ScoredRows:
    """What every route gives. `on_workers` is a quicker way to write the very rows of `frame`."""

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
    def of(cls, summary: Mapping[str, Any]) -> Self:
        models = summary.get("models", {ALONE: summary})
        return cls(summary["rows"], {name: one["model_id"] for name, one in models.items()})


class Output(ABC):
    """Where scores go. A command calls these in order, and `close` whatever happens.

    Making one mends what a killed run left behind. Until `commit`, readers see the old scores.
    """

    root: str  # the output's folder

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        self._session, self._name, self._run_date = session, location.path, run_date

    @classmethod
    @abstractmethod
    def takes(cls, session: SparkSession, location: Location) -> bool:
        """Whether a location names this kind of output."""

    @abstractmethod
    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        """Refuse to replace anything but earlier scores. `inputs` are all that the run reads."""

    @abstractmethod
    def stage(self, scores: ScoredRows) -> None:
        """Score the rows, and write them where no reader looks."""

    @abstractmethod
    def replaced(self) -> ReplacedScores | None:
        """Say what a commit of the staged scores would replace."""

    def count_guarded(self) -> int:
        """Count the staged cells that have an apostrophe against a spreadsheet's formulas."""
        return 0

    @abstractmethod
    def count_staged(self) -> int: ...

    def check(self, rows: int) -> None:
        """Make sure that every row that was scored can be read back."""
        if (written := self.count_staged()) != rows:
            raise OSError(f"{counted(rows)} were scored, but {written:,} written")

    @abstractmethod
    def commit(self, summary: Mapping[str, Any]) -> None:
        """Put the staged scores and their summary in the place of the old ones."""

    @abstractmethod
    def close(self) -> None:
        """Remove what this run staged."""


def reaching(output: str) -> AbstractContextManager[None]:
    return storage.blaming(output, "write")


@contextmanager
def tidying(output: str) -> Iterator[None]:
    """A failure to tidy up must neither fail a run that published, nor hide another error."""
    try:
        yield
    except OSError as error:
        _log.warning("The next run on %s must tidy up: %s", output, first_line(error))


def refuse_overlap(output: str, root: str, inputs: Iterable[str]) -> None:
    for path in inputs:
        read = resolved(path)
        if f"{read}/".startswith(f"{root}/") or root.startswith(f"{read}/"):
            raise InputError(
                f"The output {output} overlaps {path}, which this run reads.\n"
                "Write the scores somewhere else."
            )


def refuse_existing(target: str) -> InputError:
    return InputError(
        f"The output {target} exists.\nTo replace it, use {option('if-exists', 'replace')}."
    )


def require_shown(output: str, shown: int, committed: int) -> None:
    """A commit to a table counts only once Spark reads its rows there."""
    if shown != committed:
        raise OSError(f"{counted(committed)} were committed, but Spark sees {shown:,} in {output}")
