"""A table that commits in one transaction of Spark's own connector.

The scores are staged as Parquet, since a connector writes and commits in one call and the gates
must come between. Only rows whose `model_id` is one of leafcal's are ever replaced.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import reduce
from operator import or_
from typing import Any, ClassVar, NamedTuple, cast

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import names
from calibration.classic.disk import files_at, resolved
from calibration.errors import InputError, counted, option, shown
from calibration.spark.columns import named, nullable
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, literal, table_name
from calibration.tables.publish import conform, summaries
from calibration.tables.publish.conform import model_prefixes
from calibration.tables.publish.output import (
    Output,
    ReplacedScores,
    ScoredRows,
    reaching,
    refuse_existing,
    refuse_overlap,
    require_shown,
    tidying,
)
from calibration.tables.publish.staging import Staging
from calibration.tables.publish.writer import Writer
from calibration.tables.read.listing import STRICT

_MODEL_ID = r"\A[0-9a-f]{16}\z"


class Commit(NamedTuple):
    """`summary` is whatever its metadata holds in the place where leafcal keeps its own."""

    version: int | None  # None in a table that has had no commit
    summary: str | None = None


class TransactionalOutput(Output):
    FORMAT: ClassVar[str]

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        super().__init__(session, location, run_date)
        connectors.require(session, self.FORMAT, location.path)
        self._options = dict(location.options)
        self._table, folder = self._find(location)
        self._writer = Writer.of(session, Location(folder, "parquet"))
        with reaching(self._name):
            self.root = resolved(folder)
            home = self._home_of_staging()
            self._files, (parent, _, name) = files_at(home), home.rpartition("/")
            # A connector wants the folder of a new table empty, and passes over a name with a _.
            inside, beside = (
                Staging(self._files, path)
                for path in (f"{home}/_leafcal", f"{parent}/.{name}.leafcal")
            )
            self._staging = inside if self._exists() else beside
            self._staging.discard_dead()
            if self._staging is inside:
                with suppress(OSError):  # a user may write to the table and nowhere else
                    beside.discard_dead()
                    beside.end()
        self._staged = f"{self._staging.run}/new"
        self._replace = False
        self._checked: Commit | None = None
        self._replaced: ReplacedScores | None = None
        self._id_columns: dict[str, str] = {}  # by the models' names
        self._names: list[str] = []
        self._schema = T.StructType()

    @classmethod
    def takes(cls, session: SparkSession, location: Location) -> bool:
        found = _existing_format(session, location)
        if found == cls.FORMAT and location.format not in (None, found):
            raise InputError(
                f"{location.path} is a {found.title()} table, and not {location.format}.\n"
                "Leave out output.format."
            )
        if found and found != location.format == cls.FORMAT:
            raise InputError(
                f"{location.path} is a {found} table, and not {cls.FORMAT}.\nName a new table."
            )
        return cls.FORMAT in (found, location.format)

    def _find(self, location: Location) -> tuple[str, str]:
        """The table's name in SQL, and its folder or the one that it would get."""
        name = table_name(location.path)
        if name is None:
            raise InputError(
                f"An {self.FORMAT.title()} table is named in its catalog.\n"
                "Write --output table:catalog.db.name."
            )
        # Where the catalog does not say, the folder serves only for staging and stopped nights.
        warehouse = str(self._session.conf.get("spark.sql.warehouse.dir")).rstrip("/")
        folder = catalog.folder_of_output(self._session, name) or f"{warehouse}/{name.lower()}"
        return catalog.quoted(name), folder

    def _home_of_staging(self) -> str:
        return self.root

    def _exists(self) -> bool:
        return self._session.catalog.tableExists(self._table)

    @abstractmethod
    def _latest_commit(self) -> Commit:
        """Read afresh."""

    @abstractmethod
    def _commit_options(self, summary: str) -> dict[str, str]:
        """The writer's options that keep the summary in the commit's metadata."""

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        writer = rows.writeTo(self._table).using(self.FORMAT).options(**options)
        (writer.partitionedBy(F.col("run_date")) if self._run_date else writer).create()

    def _check_new_table(self) -> None:
        """Refuse, before any row is scored, columns that the connector would not take."""

    def _overwrite(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        rows.writeTo(self._table).options(**options).overwrite(self._is_replaced())

    def _require_shown(self, committed: int) -> None:
        shown = self._session.table(self._table).where(self._is_replaced()).count()
        require_shown(self._name, shown, committed)

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        refuse_overlap(self._name, self.root, inputs)
        self._replace = replace

    def stage(self, scores: ScoredRows) -> None:
        self._schema = cast(T.StructType, nullable(scores.frame.schema))
        self._id_columns = {run.name: f"{run.prefix}model_id" for run in scores.models.runs}
        if self._exists():
            self._fitted(self._dated(scores.frame))
            self._refuse_to_replace_others_rows()
        with reaching(self._name):
            self._staging.begin()
        if not self._exists():
            self._check_new_table()
        self._names = self._writer.write(scores, self._staged)

    def replaced(self) -> ReplacedScores | None:
        return self._replaced

    def count_staged(self) -> int:
        return self._writer.count(self._staged, self._names)

    def commit(self, summary: Mapping[str, Any]) -> None:
        paths = [literal(f"{self._staged}/{name}") for name in self._names]
        reader = self._session.read.options(**STRICT).schema(self._schema)
        rows = self._dated(reader.parquet(*paths))
        # Not every store can refuse the second of two commits by itself, so leafcal's take turns.
        with self._staging.alone():
            if self._exists():
                self._refuse_to_replace_others_rows()
                write, rows = self._overwrite, self._fitted(rows)
            else:
                write = self._create
            write(rows, self._options | self._commit_options(json.dumps(summary)))
            self._require_shown(summary["rows"])

    def close(self) -> None:
        with tidying(self._name):
            self._staging.discard_dead()
            self._staging.end()

    def _dated(self, rows: DataFrame) -> DataFrame:
        return (
            rows.withColumn("run_date", F.lit(self._run_date).cast("date"))
            if self._run_date
            else rows
        )

    def _fitted(self, rows: DataFrame) -> DataFrame:
        return conform.fitted(rows, self._session.table(self._table).schema, self._name)

    def _is_replaced(self) -> Column:
        if not self._run_date:
            return F.lit(True)
        schema = self._session.table(self._table).schema
        name = names.find(schema.names, "run_date", "date")
        is_text = isinstance(schema[name].dataType, T.StringType)
        return named(name) == F.lit(
            self._run_date if is_text else date.fromisoformat(self._run_date)
        )

    def _refuse_to_replace_others_rows(self) -> None:
        """One scan of the rows to be replaced, and another only if the table has changed since."""
        if (latest := self._latest_commit()) == self._checked:
            return
        summary = summaries.parsed(latest.summary)
        # If the latest commit replaced just what this run will, every such row is leafcal's.
        if summary and summary.get("run_date") == self._run_date:
            self._replaced = ReplacedScores.of(summary)
        else:
            self._replaced = self._own_rows()
        if self._replaced.rows and not self._replace:
            raise refuse_existing(self._name)
        self._checked = latest

    def _own_rows(self) -> ReplacedScores:
        """Count the rows that this run would replace. Refuse if it must not replace them all."""
        held = self._session.table(self._table)
        ids = [f"{prefix}model_id" for prefix in model_prefixes(held.columns)]
        is_ours = reduce(or_, (named(name).rlike(_MODEL_ID) for name in ids))
        forgets_date = names.has(held.columns, "run_date") and not (
            self._run_date or names.has(self._schema.names, "run_date")
        )
        is_dated = named("run_date").isNotNull() if forgets_date else F.lit(False)
        kinds = (
            held.where(self._is_replaced())
            .groupBy(*map(named, ids), is_dated.alias("dated"))
            .count()
        )
        ((rows, ours, dated, *model_ids),) = kinds.agg(
            *(
                F.sum(F.when(test, F.col("count")).otherwise(0))
                for test in (F.lit(True), is_ours, F.col("dated"))
            ),
            *(F.max(named(column)) for column in self._id_columns.values()),
        ).collect()
        if rows and ours < rows:
            raise InputError(
                f"The output {self._name} holds {counted(rows - ours)} that leafcal "
                "did not write, which this run would replace: "
                f"{shown(ids[0])} names no model there.\n"
                "Delete those rows, or name another table."
            )
        if dated:
            raise InputError(
                f"The output {self._name} holds scores by run date, which this run would all "
                f"replace.\nGive {option('run-date')} to replace one date, or name another table."
            )
        return ReplacedScores(rows or 0, dict(zip(self._id_columns, model_ids, strict=True)))


def _existing_format(session: SparkSession, location: Location) -> str | None:
    """Of the table that is there, or that its catalog would make."""
    name = table_name(location.path)
    if name is None:
        with reaching(location.path):
            return "delta" if connectors.is_delta_folder(location.path) else None
    return connectors.format_of_catalog(session, name) or catalog.provider_of(session, name)
