"""One run of a job: its settings, its session, and the models and tables that it reads."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from typing import Any

from pyspark.sql import SparkSession

from calibration import storage
from calibration.checks import Checks
from calibration.cli.gathering import required
from calibration.engines import Frame, frame_of
from calibration.errors import InputError
from calibration.features import Feature
from calibration.jobs import routing
from calibration.jobs.labelling import LateLabels, Tables
from calibration.outcome import EXCLUDE, Outcome
from calibration.parts import ModelParts
from calibration.scoring import Models, ModelSet, by_name
from calibration.settings.commands import Settings, TableOptions
from calibration.settings.secrets import Secrets
from calibration.spark.compat import without_query_logs
from calibration.spark.settings import against_skipping, overriding
from calibration.storage.models import load_model
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location, usual_name
from calibration.tables.read.source import InputTable

_log = logging.getLogger("leafcal")


class Job(ExitStack):
    """The session is asked for only when it is needed. Leaving a job puts its settings back."""

    def __init__(self, settings: Settings, session: Callable[[], SparkSession]) -> None:
        super().__init__()
        self.settings, self._session = settings, session
        self.checks = Checks(settings.accept)

    @cached_property
    def spark(self) -> SparkSession:
        self.enter_context(without_query_logs())
        running = self._session()
        self.enter_context(overriding(running, against_skipping(running)))
        return running

    def reach(self, path: Any) -> Any:
        """Start Spark if a path needs Hadoop's file systems. A local one waits for no JVM."""
        if isinstance(path, str | PathLike) and storage.is_remote(path):
            _ = self.spark
        return path

    def models(self, given: dict[str, Any]) -> Models:
        return {
            name: model if isinstance(model, ModelParts) else load_model(self.reach(model))
            for name, model in given.items()
        }

    @property
    def model_paths(self) -> dict[str, str]:
        """By the models' names. There is none where neither flag is given."""
        if self.settings.models and self.settings.model:
            raise InputError("Give --model or --models, not both.")
        given = self.settings.models or self.settings.model
        return by_name(given) if given else {}

    def outcome(self, known: Iterable[ModelParts]) -> Outcome:
        """Give what the run predicts, by its settings and what the `known` models remember."""
        later, records = self.settings.label_input, [model.record for model in known]
        return Outcome.of(
            self.settings.labels, records, has_label_table=bool(later.path or later.format)
        )

    def read_input(
        self,
        features: Sequence[Feature],
        texts: Sequence[str],
        others: Sequence[str],
        *,
        reads_all: bool = False,
    ) -> InputTable:
        """A CSV file is read in the light of these columns: see `ExpectedColumns`."""
        return self.read_expected(ExpectedColumns.of(features, texts, others, reads_all=reads_all))

    def read_expected(self, expected: ExpectedColumns) -> InputTable:
        return self._read(location_of(self.settings.input, "input"), expected, self.settings.where)

    def _read(self, table: Location, expected: ExpectedColumns, where: str | None) -> InputTable:
        found = read.read(self.spark, table, expected, where)
        self.enter_context(overriding(self.spark, found.settings))
        return found

    def tables(self, source: InputTable, outcome: Outcome, needed: Iterable[str]) -> Tables:
        """The input's rows, and the table of labels if there is one."""
        warnings = source.check([*needed, *outcome.columns], self.settings.where)
        rows, later, sources = frame_of(source.frame), None, [source]
        if outcome.join:
            keys = outcome.join.label_keys
            expected = ExpectedColumns((outcome.label, *keys), keys)
            place = location_of(self.settings.label_input, "label-input")
            sources.append(self._read(place, expected, None))
            incomplete = sources[1].flaws.partial
            if incomplete and outcome.join.unlabelled != EXCLUDE:
                # The rows whose labels are not read would count as having had no event.
                self.checks.enforce([replace(incomplete, check="labels")])
            warnings += sources[1].check([*outcome.columns, *keys])
            later = LateLabels.of(rows, frame_of(sources[1].frame), outcome, self.checks)
        places = [
            storage.resolved(path).removeprefix("file:") for one in sources for path in one.places
        ]
        path, where = (
            text and Secrets({}).hidden_in(text)
            for text in (self.settings.input.path, self.settings.where)
        )
        return Tables(rows, later, warnings, places, path, where)

    @contextmanager
    def scoring(
        self, source: InputTable, models: ModelSet
    ) -> Iterator[Callable[[ModelSet, Sequence[str]], Frame]]:
        """Give a function that scores the input by its quickest route, and keeps some columns."""

        def add_scores(models: ModelSet, kept: Sequence[str]) -> Frame:
            rows = routing.score(source, models, kept, self.settings.route)
            _log.info("Scoring by the %s route", rows.route)
            return frame_of(rows.frame)

        with routing.running(source, models):
            yield add_scores


def location_of(table: TableOptions, flag: str) -> Location:
    # A source such as JDBC has options and no path.
    is_pathless = flag != "output" and table.format and table.options
    path = (table.path or "") if is_pathless else required(table.path, flag)
    if path.startswith("~"):
        path = f"file:{storage.local_path(path)}"
    kind = table.format and usual_name(table.format)
    return Location(**asdict(replace(table, path=path, format=kind)))
