"""A table that commits in one transaction of Spark's own connector.

The scores wait in a scratch place, since a connector writes and commits in one call and the gates
must come between. Only rows whose `model_id` is one of leafcal's are ever replaced.
"""

import json
from abc import abstractmethod
from collections.abc import Mapping
from datetime import date
from typing import ClassVar, NamedTuple, cast

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration import names, storage
from calibration.errors import InputError, counted, option, shown
from calibration.spark.columns import named, nullable
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish import conform, summaries
from calibration.tables.publish.output import Output, ReplacedScores, ScoredRows, Summary
from calibration.tables.publish.scratch import ScratchFolder

_MODEL_ID = r"\A[0-9a-f]{16}\z"


class Commit(NamedTuple):
    """A table's commit. `summary` is whatever its metadata holds where leafcal keeps its own."""

    version: int | None  # None in a table that has had no commit
    summary: str | None = None


class TransactionalOutput(Output):
    """What Delta and Iceberg outputs share. `_table` is the table's name in SQL."""

    FORMAT: ClassVar[str]

    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        super().__init__(session, location, run_date)
        connectors.require(session, self.FORMAT, location.path)
        self._options = dict(location.options)
        with self._blaming_output():
            self._table, self.root = self._locate()
            home = self._home_of_scratch()
            self._scratch = ScratchFolder(session, home, table_exists=self._exists())
        self._checked: Commit | None = None  # the latest commit, when `_replaced` was counted
        self._replaced: ReplacedScores | None = None
        self._id_columns: dict[str, str] = {}  # by the models' names
        self._schema = T.StructType()

    def stage(self, scores: ScoredRows) -> None:
        self._schema = cast(T.StructType, nullable(scores.frame.schema))
        self._id_columns = {run.name: f"{run.prefix}model_id" for run in scores.models.runs}
        exists = self._exists()
        if exists:
            self._fitted(
                self._with_run_date(scores.frame)
            )  # only to refuse columns before the scan
            self._check_replaced_rows()
        with self._blaming_output():
            folder = self._scratch.begin()
        if not exists:
            self._check_new_table(folder)
        self._scratch.write(scores)

    def replaced(self) -> ReplacedScores | None:
        return self._replaced

    def _count_staged(self) -> int:
        return self._scratch.count()

    def commit(self, summary: Summary) -> None:
        rows = self._with_run_date(self._scratch.rows(self._schema))
        text = json.dumps(dict(summary))
        # Not every store can refuse the second of two commits by itself, so leafcal's take turns.
        with self._scratch.alone():
            if self._exists():
                self._check_replaced_rows()
                self._overwrite(self._fitted(rows), self._options | self._commit_options(text))
            else:
                self._create(rows, self._options | self._commit_options(text))
            self._check_commit(summary["rows"])

    def close(self) -> None:
        with self._only_logging_errors():
            self._scratch.close()

    @abstractmethod
    def _latest_commit(self) -> Commit:
        """Read the table's latest commit afresh."""

    @abstractmethod
    def _commit_options(self, summary: str) -> dict[str, str]:
        """Give the writer's options that keep a summary's JSON in the commit's metadata."""

    def _locate(self) -> tuple[str, str]:
        """Give the table's name in SQL, and its folder or the one that it would get."""
        name = table_name(self._name)
        if name is None:
            raise InputError(
                f"An {self.FORMAT.title()} table is named in its catalog.\n"
                "Write --output table:catalog.db.name."
            )
        # Where the catalog does not say, the folder serves only for staging and stopped nights.
        warehouse = str(self._session.conf.get("spark.sql.warehouse.dir"))
        folder = catalog.folder_of_output(self._session, name)
        return catalog.quoted(name), storage.resolved(
            folder or storage.join(warehouse, name.lower())
        )

    def _home_of_scratch(self) -> str:
        """Give the folder in or beside which the scores wait."""
        return self.root

    def _exists(self) -> bool:
        """Whether the table has been created."""
        return self._session.catalog.tableExists(self._table)

    def _check_new_table(self, scratch_folder: str) -> None:
        """Refuse, before any row is scored, columns that the connector would not take."""

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Make the table with these rows, partitioned by `run_date` if the run has one."""
        writer = rows.writeTo(self._table).using(self.FORMAT).options(**options)
        if self._run_date:
            writer = writer.partitionedBy(F.col("run_date"))
        writer.create()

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
        return conform.fitted(rows, self._session.table(self._table).schema, self._name)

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
