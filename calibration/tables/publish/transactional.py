"""A table that commits in one transaction of Spark's own connector.

The scores wait in a scratch place, since a connector writes and commits in one call and the gates
must come between. Only rows whose `model_id` is one of leafcal's are ever replaced.
"""

import json
import logging
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import date
from typing import ClassVar, NamedTuple, cast

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import names, storage
from calibration.errors import InputError, counted, first_line, option, shown
from calibration.spark.columns import named, nullable
from calibration.spark.compat import is_classic
from calibration.spark.failures import is_from_server
from calibration.spark.settings import hinting, left_unset
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish import conform, scratch, summaries
from calibration.tables.publish.output import Output, ReplacedScores, ScoredRows
from calibration.tables.publish.staging import Staging, folder_beside
from calibration.tables.publish.stopped import StoppedInFolder, StoppedInTable, StoppedNights
from calibration.tables.publish.summaries import Summary
from calibration.tables.publish.writer import without_dictionaries

_MODEL_ID = r"\A[0-9a-f]{16}\z"
_ATTEMPTS = 3  # of a commit that meets another
_log = logging.getLogger("leafcal")


class Commit(NamedTuple):
    """A table's commit. `summary` is whatever its metadata holds where leafcal keeps its own."""

    version: int | None  # None in a table that has had no commit
    summary: str | None = None


class TransactionalOutput(Output):
    """What Delta and Iceberg outputs share. `_table` is the table's name in SQL."""

    FORMAT: ClassVar[str]
    _scratch: scratch.Scratch  # from `stage` on

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        super().__init__(session, location, run_date)
        connectors.require(session, self.FORMAT, location.path)
        self._options = dict(location.options)
        self._name_in_catalog = table_name(location.path)
        with self._blaming_output():
            self._table, self._folder = self._locate()
        self.root = self._folder or location.path
        self._uses_folder = False  # whether the scores wait in or beside the table's own
        self._closing = ExitStack()
        self._checked: Commit | None = None  # the latest commit, when `_replaced` was counted
        self._replaced: ReplacedScores | None = None
        self._id_columns: dict[str, str] = {}  # by the models' names
        self._schema = T.StructType()
        self._for_quick_writing: dict[str, str] = {}

    @property
    def stopped_nights(self) -> StoppedNights:
        if self._uses_folder or not self._name_in_catalog:
            return StoppedInFolder(self.root)
        return StoppedInTable(self._session, self._name_in_catalog, self.FORMAT)

    def stage(self, scores: ScoredRows) -> DataFrame | None:
        frame = scores.without_totals(scores.frame)
        self._schema = cast(T.StructType, nullable(frame.schema))
        self._id_columns = {run.name: f"{run.prefix}model_id" for run in scores.models.runs}
        self._for_quick_writing = left_unset(self._session, without_dictionaries(scores.models))
        exists = self._exists()
        if exists:
            self._fitted(self._with_run_date(frame))  # only to refuse columns before the scan
            self._check_replaced_rows()
        self._scratch = self._open_scratch(table_exists=exists)
        self._closing.callback(self._scratch.close)
        if not exists:
            self._check_new_table()
        self._scratch.write(scores)
        return self._scratch.rows_with_totals()

    def _open_scratch(self, *, table_exists: bool) -> scratch.Scratch:
        """Open the place that the user has named; or else one in the table's folder, or a table.

        A folder is quicker, but a managed catalog keeps its tables' folders to itself.
        """
        if self._staging:
            return scratch.named_by_user(self._session, self._staging)
        if not self._name_in_catalog:
            with self._blaming_output():
                return self._scratch_folder(table_exists)
        if self._folder and is_classic(self._session):
            try:
                return self._scratch_folder(table_exists)
            except OSError as error:
                _log.info(
                    "Staging in a table, as the folder is out of reach: %s", first_line(error)
                )
        database = self._name_in_catalog.rpartition(".")[0]
        return scratch.ScratchTable(self._session, database, self.FORMAT)

    def _scratch_folder(self, table_exists: bool) -> scratch.Scratch:
        """Open a scratch folder inside the table's, or beside it while there is no table."""
        # A connector wants the folder of a new table empty, and passes over a name with a _.
        beside = folder_beside(self.root)
        home = f"{self.root}/_leafcal" if table_exists else beside
        opened = scratch.ScratchFolder(self._session, home, self._name)
        self._uses_folder = True
        if table_exists:
            with suppress(OSError):  # a user may write to the table and nowhere else
                of_first_runs = Staging(storage.file_system(beside), beside)
                of_first_runs.discard_dead()
                of_first_runs.end()
        return opened

    def replaced(self) -> ReplacedScores | None:
        return self._replaced

    def _count_staged(self) -> int:
        return self._scratch.count()

    def commit(self, summary: Summary) -> None:
        rows = self._with_run_date(self._scratch.rows().select(*map(named, self._schema.names)))
        text = json.dumps(dict(summary))
        # Not every store can refuse the second of two commits by itself, so leafcal's take turns.
        with self._scratch.alone(), hinting(self._session, self._for_quick_writing):
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    self._write(rows, text)
                    break
                except Exception as error:
                    if not (attempts_left and is_from_server(error) and self._has_moved_on()):
                        raise
                    _log.info("Another run committed first, so trying again")
            self._check_commit(summary["rows"])

    def _write(self, rows: DataFrame, summary: str) -> None:
        """Make the table with these rows, or else replace rows of the one that is there."""
        if not self._exists() and self._create(rows, self._options | self._commit_options(summary)):
            return
        self._check_replaced_rows()
        self._overwrite(self._fitted(rows), self._options | self._commit_options(summary))

    def _has_moved_on(self) -> bool:
        """Whether the table has been made, or has had a commit, since this run last looked."""
        return self._exists() and self._latest_commit() != self._checked

    def close(self) -> None:
        with self._only_logging_errors():
            self._closing.close()

    @abstractmethod
    def _latest_commit(self) -> Commit:
        """Read the table's latest commit afresh."""

    @abstractmethod
    def _commit_options(self, summary: str) -> dict[str, str]:
        """Give the writer's options that keep a summary's JSON in the commit's metadata."""

    def _locate(self) -> tuple[str, str | None]:
        """Give the table's name in SQL, and its folder or the one that it would get, if known."""
        name = self._name_in_catalog
        if name is None:
            raise InputError(
                f"An {self.FORMAT.title()} table is named in its catalog.\n"
                "Write --output table:catalog.db.name."
            )
        folder = catalog.folder_of_output(self._session, name)
        return catalog.quoted(name), storage.resolved(folder) if folder else None

    def _exists(self) -> bool:
        """Whether the table has been created."""
        return catalog.exists(self._session, self._table)

    def _check_new_table(self) -> None:
        """Refuse, before any row is scored, columns that the connector would not take."""

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> bool:
        """Make the table, partitioned by any `run_date`, and say whether it holds these rows."""
        writer = rows.writeTo(self._table).using(self.FORMAT).options(**options)
        if self._run_date:
            writer = writer.partitionedBy(F.col("run_date"))
        writer.create()
        return True

    def _overwrite(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Replace the run date's rows by these, or else all of the table's."""
        rows.writeTo(self._table).options(**options).overwrite(self._replaced_condition())

    def _check_commit(self, committed: int) -> None:
        """Make sure that Spark now reads the committed number of rows."""
        visible = self._session.table(self._table).where(self._replaced_condition()).count()
        self._require_visible(visible, committed)

    def _with_run_date(self, rows: DataFrame) -> DataFrame:
        """Add the column `run_date`, if the run has one."""
        if not self._run_date:
            return rows
        return rows.withColumn("run_date", F.lit(self._run_date).cast("date"))

    def _fitted(self, rows: DataFrame) -> DataFrame:
        """Give the rows the table's columns and types, or refuse them."""
        schema = self._session.table(self._table).schema
        if self._run_date and names.has(schema.names, "run_date"):
            wanted = schema[names.find(schema.names, "run_date", "date")].dataType
            if isinstance(wanted, T.TimestampType):  # midnight on the session's clock, as in SQL
                rows = rows.withColumn("run_date", F.col("run_date").cast(wanted))
        return conform.fitted(rows, self._columns_to_give(schema, rows), self._name)

    def _columns_to_give(self, schema: T.StructType, rows: DataFrame) -> T.StructType:
        """Give those of the table's columns that a write must have."""
        return schema

    def _replaced_condition(self) -> Column:
        """Give the condition for the table's rows that this run replaces."""
        if not self._run_date:
            return F.lit(True)
        schema = self._session.table(self._table).schema
        name = names.find(schema.names, "run_date", "date")
        if isinstance(schema[name].dataType, T.StringType):
            return named(name) == self._run_date
        return named(name) == date.fromisoformat(self._run_date)

    def _check_replaced_rows(self) -> None:
        """Count the rows that this run would replace, and refuse those that it must not.

        It scans them once, and again only if the table has had a commit since.
        """
        latest = self._latest_commit()
        if latest == self._checked:
            return
        summary = summaries.parsed(latest.summary)
        # If the latest commit replaced just what this run will, every such row is leafcal's.
        if summary and summary.get("run_date") == self._run_date:
            self._replaced = ReplacedScores.of(summary)
        else:
            self._replaced = self._scan_replaced_rows()
        if self._replaced.rows:
            self._require_may_replace(self._name)
        self._checked = latest

    def _scan_replaced_rows(self) -> ReplacedScores:
        """Scan the rows to be replaced. Refuse another writer's, and dated ones for no date."""
        table = self._session.table(self._table)
        id_columns = [f"{prefix}model_id" for prefix in conform.model_prefixes(table.columns)]
        is_ours = F.lit(False)
        for name in id_columns:
            is_ours |= named(name).rlike(_MODEL_ID)
        has_date = self._run_date or names.has(self._schema.names, "run_date")
        is_dated = F.lit(False)
        if names.has(table.columns, "run_date") and not has_date:
            is_dated = named("run_date").isNotNull()
        # Grouped first, so that the pattern is tried on each distinct id and not on each row.
        replaced = table.where(self._replaced_condition())
        groups = replaced.groupBy(*map(named, id_columns), is_dated.alias("dated")).count()
        totals = groups.agg(
            F.sum("count"),
            F.sum(F.when(is_ours, 0).otherwise(F.col("count"))),
            F.max("dated"),
            *(F.max(named(column)) for column in self._id_columns.values()),
        )
        n_rows, n_foreign, any_dated, *model_ids = totals.collect()[0]
        if n_foreign:
            raise InputError(
                f"The output {self._name} holds {counted(n_foreign)} that leafcal "
                "did not write, which this run would replace: "
                f"{shown(id_columns[0])} names no model there.\n"
                "Delete those rows, or name another table."
            )
        if any_dated:
            raise InputError(
                f"The output {self._name} holds scores by run date, which this run would all "
                f"replace.\nGive {option('run-date')} to replace one date, or name another table."
            )
        return ReplacedScores(n_rows or 0, dict(zip(self._id_columns, model_ids, strict=True)))
