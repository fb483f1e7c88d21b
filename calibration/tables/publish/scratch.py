"""Where a Delta or Iceberg table's scores wait for their gates: a hidden folder of Parquet files.

This is all that such a table's commit asks of a file system.
"""

from contextlib import AbstractContextManager, suppress

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from calibration import storage
from calibration.tables.location import STRICT, Location, literal
from calibration.tables.publish.output import ScoredRows
from calibration.tables.publish.staging import Staging, folder_beside
from calibration.tables.publish.writer import Writer


class ScratchFolder:
    """One run's folder, inside or beside a table's `home`. Making one clears dead runs' away."""

    def __init__(self, session: SparkSession, home: str, *, table_exists: bool) -> None:
        files = storage.file_system(home)
        beside = Staging(files, folder_beside(home))
        # A connector wants the folder of a new table empty, and passes over a name with a _.
        self._staging = Staging(files, f"{home}/_leafcal") if table_exists else beside
        self._staging.discard_dead()
        if table_exists:
            with suppress(OSError):  # a user may write to the table and nowhere else
                beside.discard_dead()
                beside.end()
        self._writer = Writer.of(session, Location(home, "parquet"))
        self._staged = f"{self._staging.run}/new"
        self._names: list[str] = []

    def begin(self) -> str:
        """Make the run's folder, and give its path."""
        self._staging.begin()
        return self._staging.run

    def write(self, scores: ScoredRows) -> None:
        """Score the rows into the folder."""
        self._names = self._writer.write(scores, self._staged)

    def count(self) -> int:
        """Count the rows that can be read back."""
        return self._writer.count(self._staged, self._names)

    def rows(self, schema: T.StructType) -> DataFrame:
        """Lazily read the rows back, from the files of the attempts that succeeded."""
        paths = [literal(f"{self._staged}/{name}") for name in self._names]
        return self._writer.session.read.options(**STRICT).schema(schema).parquet(*paths)

    def alone(self) -> AbstractContextManager[None]:
        """Keep leafcal's other runs on the table from committing during the block."""
        return self._staging.alone()

    def close(self) -> None:
        """Remove this run's folder, and those of dead runs."""
        self._staging.discard_dead()
        self._staging.end()
