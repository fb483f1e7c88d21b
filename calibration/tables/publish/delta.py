"""A Delta table of scores, named in a catalog or by its folder."""

import re
from collections.abc import Iterable, Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from calibration import names, storage
from calibration.errors import InputError, listed
from calibration.spark.columns import quoted
from calibration.spark.failures import short_cause
from calibration.spark.settings import hinting
from calibration.tables import catalog, connectors
from calibration.tables.publish import ownership
from calibration.tables.publish.transactional import Commit, TransactionalOutput

_METADATA = "spark.databricks.delta.commitInfo.userMetadata"
_BROKEN_RULE = r"DELTA_(MISSING_NOT_NULL_COLUMN|NOT_NULL_CONSTRAINT|VIOLATE_CONSTRAINT|EXCEED_CHAR)"


class DeltaOutput(TransactionalOutput):
    """A Delta table, which keeps a night's summary in its commit's `userMetadata`."""

    FORMAT = "delta"

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        super().refuse_unless_free(inputs, replace=replace)
        # Delta itself refuses to make a table of the catalog in a folder that is not empty.
        if self._name_in_catalog or connectors.is_delta_folder(self.root):
            return
        contents = ownership.contents(storage.file_system(self.root), self.root)
        if contents:
            raise InputError(
                f"The output {self._name} is no Delta table, and its folder holds "
                f"{listed(sorted(contents), 3)}.\nChoose an empty or new folder."
            )

    def _locate(self) -> tuple[str, str | None]:
        if self._name_in_catalog:
            return super()._locate()
        folder = storage.resolved(self._name)
        return f"delta.{quoted(storage.for_spark(folder))}", folder

    def _exists(self) -> bool:
        if self._name_in_catalog:
            return super()._exists()
        # A first commit that died may have left the log's folder, with no commit in it.
        log = storage.file_system(self.root).names_in(f"{self.root}/_delta_log")
        return any(name.endswith(".json") for name in log)

    def _latest_commit(self) -> Commit:
        (latest,) = self._session.sql(f"DESCRIBE HISTORY {self._table} LIMIT 1").collect()
        return Commit(latest["version"], latest["userMetadata"])

    def _commit_options(self, summary: str) -> dict[str, str]:
        # In a session's dynamic mode, partitions that get no new row would keep their old ones.
        return {"userMetadata": summary, "partitionOverwriteMode": "static"}

    def _check_new_table(self) -> None:
        """Try an odd name or type on an empty table, as Delta's settings decide if it is taken."""
        if not re.search("`|VOID|INTERVAL", catalog.as_ddl(self._schema)):
            return
        empty = self._session.createDataFrame([], self._schema)
        try:
            self._scratch.try_out(empty.write.format("delta").options(**self._options))
        except AnalysisException as error:
            cause = " ".join(str(error).partition("JVM stacktrace")[0].split())
            raise InputError(
                f"Delta cannot hold these scores: {cause[:400]}\n"
                "Leave that column out, or rename it. For odd names, set "
                "output.options.delta.columnMapping.mode=name."
            ) from None

    def _columns_to_give(self, schema: T.StructType, rows: DataFrame) -> T.StructType:
        """Leave out those that the rows lack. Delta generates them, or gives a default or null."""
        return T.StructType([field for field in schema if names.has(rows.columns, field.name)])

    def _overwrite(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        """Replace the rows, or say which of the table's constraints they break."""
        try:
            super()._overwrite(rows, options)
        except Exception as error:  # the class depends on the kind of session
            if not re.search(_BROKEN_RULE, str(error)):
                raise
            raise InputError(
                f"The output {self._name} does not take these scores: {short_cause(error)}\n"
                "Add a column that they lack with --keep, or change the table's constraint."
            ) from None

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> bool:
        if not self._name_in_catalog:
            writer = rows.write.format("delta").options(**options)
            if self._run_date:
                writer = writer.partitionBy("run_date")
            writer.save(storage.for_spark(self.root))
            return True
        # Delta drops a writer's summary when it makes a catalog's table, but not the session's.
        with hinting(self._session, {_METADATA: options["userMetadata"]}) as refused:
            if not refused:
                return super()._create(rows, options)
        super()._create(rows.limit(0), self._options)
        return False
