"""Scored rows that are yet to be computed, and how workers make them from whole batches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.classic.direct import store_access
from calibration.scoring import ModelSet
from calibration.spark import compat
from calibration.storage.buckets import Buckets
from calibration.classic.direct.in_workers import write_parquet
from calibration.tables.publish.output import ScoredRows

Batches: TypeAlias = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class Tasks:
    """Work with no rows: each task is handed one batch, which holds its number."""

    session: SparkSession
    count: int


@dataclass(frozen=True)
class BatchWork:
    """The rows go back to the JVM, or straight into Parquet files.

    `scored` turns the batches of `work` into the kept columns and the computed ones. `kept` gives
    Spark's types, and `buckets` are those that workers are known to reach.
    """

    work: DataFrame | Tasks
    scored: Callable[[Batches], Batches]
    kept: Mapping[str, T.DataType]
    scoring: ModelSet
    buckets: Buckets

    @property
    def _session(self) -> SparkSession:
        return self.work.session if isinstance(self.work, Tasks) else self.work.sparkSession

    def rows(self, route: str) -> ScoredRows:
        # Spark writes its timestamps as INT96, and pyarrow cannot do that for one kind alone.
        write = None if T.TimestampType() in self.kept.values() else self._write
        return ScoredRows(
            self._frame(), route, self.scoring, write, not isinstance(self.work, Tasks)
        )

    def _frame(self) -> DataFrame:
        # Plain names go through Python: a dot in one would break mapInArrow.
        types = {name: _spelt(kind) for name, kind in self.kept.items()} | self.scoring.computed
        schema = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types.values()))
        columns = {name: F.col(f"c{n}") for n, name in enumerate(types)}
        kept = (columns[name].alias(name) for name in self.kept)
        return self._in_tasks(self.scored, schema).select(
            *kept, *added_columns(self.scoring, columns)
        )

    def _write(self, folder: str, codec: str) -> list[str] | None:
        """Have the workers write the same rows, and give the files' names; None if they cannot."""
        work, session = self.work, self._session
        reachable = store_access.buckets_for_writing(session, folder, self.buckets)
        if reachable is None:
            return None
        buckets = session.sparkContext.broadcast(reachable)
        scored, columns = self.scored, dict.fromkeys(self.kept) | self.scoring.added

        def written(batches: Batches) -> list[str]:
            task = cast(TaskContext, TaskContext.get()).partitionId()
            name = write_parquet(scored(batches), columns, folder, buckets.value, codec, task)
            return [name] if name else []

        if isinstance(work, Tasks):
            # An RDD spares the JVM a query plan, generated code and Arrow: seconds, if it is cold.
            numbers = session.sparkContext.parallelize(range(work.count), max(1, work.count))
            return numbers.flatMap(
                lambda number: written(iter([pa.record_batch({"number": [number]})]))
            ).collect()

        def run(batches: Batches) -> Batches:
            return (pa.record_batch({"name": [name]}) for name in written(batches))

        return [name for (name,) in self._in_tasks(run, "name string").collect()]

    def _in_tasks(self, run: Callable[[Batches], Batches], schema: str) -> DataFrame:
        work = self.work
        if isinstance(work, Tasks):
            work = work.session.range(work.count, numPartitions=max(1, work.count))
        with compat.quietly():
            return work.mapInArrow(run, schema)


def _spelt(kind: T.DataType) -> str:
    """What `timestamp` means is a setting of the session."""
    return "timestamp_ltz" if kind == T.TimestampType() else kind.simpleString()


def added_columns(scoring: ModelSet, computed: Mapping[str, Column]) -> list[Column]:
    return [
        (computed[name] if constant is None else F.lit(constant)).alias(name)
        for name, constant in scoring.added.items()
    ]
