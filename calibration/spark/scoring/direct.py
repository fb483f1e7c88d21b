"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. Nor do the scores, where workers can write the output's files.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from calibration.engine.scoring import Scoring
from calibration.spark import compat
from calibration.spark.input.source import InputTable, ParquetFiles
from calibration.spark.scoring import direct_plan, reach
from calibration.spark.scoring.direct_plan import ReadPlan
from calibration.spark.scoring.shipping import ship_scoring
from calibration.spark.scoring.udf import added_columns
from calibration.worker.positions import slices_at
from calibration.worker.row_groups import FileSlice, SliceScorer
from calibration.worker.stores import plain_path
from calibration.worker.writing import write_parquet

_Batches: TypeAlias = Iterator[pa.RecordBatch]
# A table that spreads the work over tasks, and how a worker turns its batches into slices.
_Work: TypeAlias = tuple[DataFrame, Callable[[_Batches], Iterator[FileSlice]]]


class DirectTasks:
    """A plan, shipped with its models. Its rows go to the JVM, or straight into Parquet files."""

    def __init__(
        self, source: InputTable, plan: ReadPlan, scoring: Scoring, accumulator: Any
    ) -> None:
        self._session, self._scoring, self._buckets = (
            source.frame.sparkSession,
            scoring,
            plan.buckets,
        )
        score_batch = ship_scoring(self._session, scoring, plan.features, accumulator)
        score_slice = SliceScorer(score_batch, plan.features, plan.kept, plan.types, {})
        # In a broadcast the keys are in no query plan.
        buckets = self._session.sparkContext.broadcast(plan.buckets)
        work = _whole_row_groups if plan.files.positions is None else _chosen_rows
        self._work, slices = work(self._session, plan.files)

        def scored(batches: _Batches) -> _Batches:
            with_keys = replace(score_slice, buckets=buckets.value)
            for file_slice in slices(batches):
                yield from with_keys(file_slice)

        self._scored = scored
        schema = source.frame.schema
        self._kept = {name: schema[name].dataType.simpleString() for name in plan.kept}
        # Spark writes its timestamps as INT96, and pyarrow cannot do that for one kind alone.
        self.can_write = "timestamp" not in self._kept.values()

    def frame(self) -> DataFrame:
        """Lazily give the kept columns and the models'."""
        # Plain names go through Python: a dot in one would break mapInArrow.
        types = self._kept | self._scoring.computed
        schema = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types.values()))
        columns = {name: F.col(f"c{n}") for n, name in enumerate(types)}
        kept = (columns[name].alias(name) for name in self._kept)
        return self._in_tasks(self._scored, schema).select(
            *kept, *added_columns(self._scoring, columns)
        )

    def write(self, folder: str, codec: str) -> list[str] | None:
        """Have the workers write the same rows, and give the files' names; None if they cannot."""
        reachable = reach.buckets_for_writing(self._session, folder, self._buckets)
        if reachable is None:
            return None
        buckets = self._session.sparkContext.broadcast(reachable)
        scored, columns = self._scored, dict.fromkeys(self._kept) | self._scoring.added

        def run(batches: _Batches) -> _Batches:
            task = cast(TaskContext, TaskContext.get()).partitionId()
            if name := write_parquet(scored(batches), columns, folder, buckets.value, codec, task):
                yield pa.RecordBatch.from_pydict({"name": [name]})

        return [name for (name,) in self._in_tasks(run, "name string").collect()]

    def _in_tasks(self, run: Callable[[_Batches], _Batches], schema: str) -> DataFrame:
        with compat.quietly():
            return self._work.mapInArrow(run, schema)


def _whole_row_groups(session: SparkSession, files: ParquetFiles) -> _Work:
    dealt = direct_plan.tasks(files, session.sparkContext.defaultParallelism)
    tasks = session.sparkContext.broadcast(dealt)

    def slices(numbers: _Batches) -> Iterator[FileSlice]:
        for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
            yield from tasks.value[task]

    return session.range(len(dealt), numPartitions=max(1, len(dealt))), slices


def _chosen_rows(session: SparkSession, files: ParquetFiles) -> _Work:
    is_encoded = files.has_encoded_paths
    known = session.sparkContext.broadcast(
        {
            footer.path: (
                FileSlice(footer.path, (), files.partitions[footer.path], sum(footer.row_groups)),
                np.cumsum([0, *footer.row_groups[:-1]]),
            )
            for footer in files.footers
        }
    )

    def find(name: str) -> tuple[FileSlice, np.ndarray]:
        if (path := plain_path(name) if is_encoded else name) not in known.value:
            raise RuntimeError(f"the input changed while it was being scored: {path} is new")
        return known.value[path]

    return cast(DataFrame, files.positions), lambda positions: slices_at(positions, find)
