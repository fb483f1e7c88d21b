"""An Iceberg table of scores, named in its catalog."""

from calibration.spark.output.tables.transactional import Commit, TransactionalOutput


class IcebergOutput(TransactionalOutput):
    FORMAT = "iceberg"

    def _latest_commit(self) -> Commit:
        self._session.catalog.refreshTable(self._table)
        main = self._session.table(f"{self._table}.refs").where("name = 'main'").first()
        if main is None:
            return Commit(None)
        snapshots = self._session.table(f"{self._table}.snapshots")
        (latest,) = snapshots.where(f"snapshot_id = {main['snapshot_id']}").collect()
        return Commit(latest["snapshot_id"], latest["summary"].get("leafcal"))

    def _commit_options(self, summary: str) -> dict[str, str]:
        options = {"snapshot-property.leafcal": summary}
        if self._checked and self._checked.version is not None:
            # The commit fails if anyone has added rows in its way since they were checked.
            options |= {
                "isolation-level": "serializable",
                "validate-from-snapshot-id": str(self._checked.version),
            }
        return options
