"""A catalog table of scores: an external Parquet table over a folder that is replaced as any is."""

from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from calibration.spark.location import Location, literal, table_name
from calibration.spark.output import ownership
from calibration.spark.output.folder import FolderOutput
from calibration.spark.output.publish import require_shown
from calibration.spark.output.tables.registration import ExternalTable
from calibration.spark.scoring.pending_scores import Scores


class ParquetTableOutput(FolderOutput):
    def __init__(self, session: SparkSession, location: Location, run_date: str | None) -> None:
        self._table = ExternalTable(session, str(table_name(location.path)), run_date)
        self._schema = T.StructType()
        super().__init__(session, location, run_date, self._table.location)
        for date in self._interrupted:  # such a run may have died before it told the catalog
            if ownership.holds_scores(self._files, folder := self._folder_of(date)):
                self._table.register(session.read.parquet(literal(folder)).schema, date)

    @classmethod
    def takes(cls, session: SparkSession, location: Location) -> bool:
        return table_name(location.path) is not None

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        # The files that a dropped table left may go.
        super().refuse_unless_free(inputs, replace=replace or not self._table.exists)
        if self._run_date:
            self._table.require_partition_at(self._run_date, self._target)

    def _fitted(self, scores: Scores) -> Scores:
        scores = super()._fitted(scores)
        self._schema = scores.frame.schema
        self._table.check(self._schema)
        return scores

    def commit(self, summary: Mapping[str, Any]) -> None:
        super().commit(summary)
        try:
            self._table.register(self._schema, self._run_date)
            shown = self._table.count(self._run_date)
            if ownership.written(self._files, self._target) == self._names:  # not a later run's
                require_shown(self._name, shown, summary["rows"])
        except BaseException:
            self._replacement.undo()
            raise
