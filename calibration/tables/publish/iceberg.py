"""An Iceberg table of scores, named in its catalog."""

import logging
from collections.abc import Mapping

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame

from calibration.classic.disk import resolved
from calibration.classic.hadoop import has_connector
from calibration.errors import InputError
from calibration.tables.publish.transactional import Commit, TransactionalOutput

_log = logging.getLogger("leafcal")


class IcebergOutput(TransactionalOutput):
    FORMAT = "iceberg"

    def _home_of_staging(self) -> str:
        """Iceberg may have a client of its own for a store that Hadoop has no connector for."""
        if has_connector(self.root):
            return self.root
        warehouse = resolved(str(self._session.conf.get("spark.sql.warehouse.dir")))
        _log.info("Hadoop cannot reach the table's folder, so staging in %s", warehouse)
        return f"{warehouse}/.{self._table.replace('`', '').lower()}"

    def _for_audit(self, setting: str) -> str | None:
        """A setting of write-audit-publish, which counts only on a table that has that on."""
        if not (value := self._session.conf.get(f"spark.wap.{setting}", None)):
            return None
        properties = self._session.sql(f"SHOW TBLPROPERTIES {self._table}")
        is_on = properties.where("key = 'write.wap.enabled' AND lower(value) = 'true'").count()
        return value if is_on else None

    def _latest_commit(self) -> Commit:
        self._session.catalog.refreshTable(self._table)
        refs = self._session.table(f"{self._table}.refs").select("name", "snapshot_id").collect()
        heads = {ref["name"]: ref["snapshot_id"] for ref in refs}
        head = heads.get(self._for_audit("branch"), heads.get("main"))
        if head is None:
            return Commit(None)
        snapshots = self._session.table(f"{self._table}.snapshots")
        (latest,) = snapshots.where(f"snapshot_id = {head}").collect()
        return Commit(head, latest["summary"].get("leafcal"))

    def _commit_options(self, summary: str) -> dict[str, str]:
        options = {"snapshot-property.leafcal": summary}
        if self._checked and self._checked.version is not None:
            # The commit fails if anyone has added rows in its way since they were checked.
            options |= {
                "isolation-level": "serializable",
                "validate-from-snapshot-id": str(self._checked.version),
            }
        return options

    def _overwrite(self, rows: DataFrame, options: Mapping[str, str]) -> None:
        try:
            super()._overwrite(rows, options)
        except Py4JJavaError as error:
            if "ValidationException: Cannot delete file where some, but not all" not in str(error):
                raise
            raise InputError(
                f"{self._name} has a file whose dates span {self._run_date}, as after compaction, "
                "and Iceberg replaces only whole files.\nPartition the table by run_date itself, "
                "and then call rewrite_data_files with rewrite-all."
            ) from None

    def _require_shown(self, committed: int) -> None:
        if audit := self._for_audit("id"):
            _log.warning("Readers see these scores only once you publish spark.wap.id %s", audit)
        else:
            super()._require_shown(committed)
