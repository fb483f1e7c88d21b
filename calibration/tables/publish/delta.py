"""A Delta table of scores, named in a catalog or by its folder."""

import re
from collections.abc import Iterable, Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from calibration import names, storage
from calibration.classic.delta_log import filled_columns
from calibration.errors import InputError, listed
from calibration.spark.columns import quoted
from calibration.spark.settings import overriding
from calibration.tables import catalog, connectors
from calibration.tables.location import table_name
from calibration.tables.publish import conform, ownership
from calibration.tables.publish.transactional import Commit, TransactionalOutput


class DeltaOutput(TransactionalOutput):
    """A Delta table, which keeps a night's summary in its commit's `userMetadata`."""

    FORMAT = "delta"

    def refuse_unless_free(self, inputs: Iterable[str], *, replace: bool) -> None:
        super().refuse_unless_free(inputs, replace=replace)
        if connectors.is_delta_folder(self.root):
            return
        contents = ownership.contents(storage.file_system(self.root), self.root)
        if contents:
            raise InputError(
                f"The output {self._name} is no Delta table, and its folder holds "
                f"{listed(sorted(contents), 3)}.\nChoose an empty or new folder."
            )

    @property
    def _is_in_catalog(self) -> bool:
        return table_name(self._name) is not None

    def _locate(self) -> tuple[str, str]:
        if self._is_in_catalog:
            return super()._locate()
        folder = storage.resolved(self._name)
        return f"delta.{quoted(folder)}", folder

    def _exists(self) -> bool:
        if self._is_in_catalog:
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

    def _check_new_table(self, scratch_folder: str) -> None:
        """Try an odd name or type on an empty table, as Delta's settings decide if it is taken."""
        if not re.search("`|VOID|INTERVAL", catalog.as_ddl(self._schema)):
            return
        empty = self._session.createDataFrame([], self._schema)
        try:
            empty.write.format("delta").options(**self._options).save(f"{scratch_folder}/trial")
        except AnalysisException as error:
            raise InputError(
                f"Delta cannot hold these scores: {' '.join(str(error).split())[:400]}\n"
                "Leave that column out, or rename it. For odd names, set "
                "spark.databricks.delta.properties.defaults.columnMapping.mode=name."
            ) from None

    def _fitted(self, rows: DataFrame) -> DataFrame:
        """Fit the rows to the table, but leave out the columns that Delta then fills itself."""
        filled = filled_columns(self._session, self.root)
        fields = [
            field
            for field in self._session.table(self._table).schema
            if field.name not in filled or names.has(rows.columns, field.name)
        ]
        return conform.fitted(rows, T.StructType(fields), self._name)

    def _create(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        if self._is_in_catalog:
            # Delta drops a writer's options when it makes a table in the catalog.
            metadata = {"spark.databricks.delta.commitInfo.userMetadata": options["userMetadata"]}
            with overriding(self._session, metadata):
                super()._create(rows, options)
            return
        writer = rows.write.format("delta").options(**options)
        if self._run_date:
            writer = writer.partitionBy("run_date")
        writer.save(self.root)
