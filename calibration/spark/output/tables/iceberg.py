"""An Iceberg table of scores, named in its catalog."""

from calibration.spark.output.tables.transactional import TransactionalOutput


class IcebergOutput(TransactionalOutput):
    FORMAT = "iceberg"

    def _version(self) -> object:
        self._session.catalog.refreshTable(self._table)
        main = self._session.table(f"{self._table}.refs").where("name = 'main'")
        return [snapshot for (snapshot,) in main.select("snapshot_id").collect()]

    def _commit_options(self, summary: str) -> dict[str, str]:
        options = {"snapshot-property.leafcal": summary}
        if self._checked_version:
            # The commit fails if anyone has added rows in its way since they were checked.
            (snapshot,) = self._checked_version
            options |= {
                "isolation-level": "serializable",
                "validate-from-snapshot-id": str(snapshot),
            }
        return options
