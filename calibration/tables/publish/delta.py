"""A Delta table of scores, named in a catalog or by its folder."""

import re
from collections.abc import Iterable, Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from calibration import names
from calibration.classic import jvm
from calibration.classic.disk import resolved
from calibration.errors import InputError, listed
from calibration.spark.columns import quoted
from calibration.spark.settings import overriding
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish import conform, ownership
from calibration.tables.publish.output import reaching
from calibration.tables.publish.transactional import Commit, TransactionalOutput


class DeltaOutput(TransactionalOutput):
    FORMAT = "delta"

    @property
    def _is_folder(self) -> bool:
        return table_name(self._name) is None

    def _find(self, location: Location) -> tuple[str, str]:
        if not self._is_folder:
            return super()._find(location)
        with reaching(self._name):
            folder = resolved(location.path)
        return f"delta.{quoted(folder)}", folder

    def _exists(self) -> bool:
        if not self._is_folder:
            return super()._exists()
        # A first commit that died may have left the log's folder, with no commit in it.
        return any(
            entry.name.endswith(".json") for entry in self._files.entries(f"{self.root}/_delta_log")
        )

    def _latest_commit(self) -> Commit:
        (latest,) = self._session.sql(f"DESCRIBE HISTORY {self._table} LIMIT 1").collect()
        return Commit(latest["version"], latest["userMetadata"])

    def _commit_options(self, summary: str) -> dict[str, str]:
        # In a session's dynamic mode, partitions that get no new row would keep their old ones.
        return {"userMetadata": summary, "partitionOverwriteMode": "static"}

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        super().refuse_unless_free(inputs, replace=replace)
        if connectors.is_delta_folder(self.root):
            return
        if held := ownership.contents(self._files, self.root):
            raise InputError(
                f"The output {self._name} is no Delta table, and its folder holds "
                f"{listed(sorted(held), 3)}.\nChoose an empty or new folder."
            )

    def _check_new_table(self) -> None:
        """Whether Delta takes an odd name or type depends on its settings, so it is asked."""
        if not re.search("`|VOID|INTERVAL", catalog.as_ddl(self._schema)):
            return
        empty = self._session.createDataFrame([], self._schema).write.format("delta")
        try:
            empty.options(**self._options).save(f"{self._staging.run}/trial")
        except AnalysisException as error:
            raise InputError(
                f"Delta cannot hold these scores: {' '.join(str(error).split())[:400]}\n"
                "Leave that column out, or rename it. For odd names, set "
                "spark.databricks.delta.properties.defaults.columnMapping.mode=name."
            ) from None

    def _fitted(self, rows: DataFrame) -> DataFrame:
        """Delta fills its generated columns, and those with a default, if they are left out."""
        filled = jvm.columns_that_delta_fills(self._session, self.root)
        columns = [
            field
            for field in self._session.table(self._table).schema
            if field.name not in filled or names.has(rows.columns, field.name)
        ]
        return conform.fitted(rows, T.StructType(columns), self._name)

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        if not self._is_folder:
            # Delta drops a writer's options when it makes a table in the catalog.
            metadata = {"spark.databricks.delta.commitInfo.userMetadata": options["userMetadata"]}
            with overriding(self._session, metadata):
                super()._create(rows, options)
            return
        writer = rows.write.format("delta").options(**options)
        (writer.partitionBy("run_date") if self._run_date else writer).save(self.root)
