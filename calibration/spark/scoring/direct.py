"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. Nor do the scores, where workers can write the output's files.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from calibration.engine.scoring import Scoring
from calibration.spark.input.source import InputTable, ParquetFiles
from calibration.spark.scoring import direct_plan
from calibration.spark.scoring.direct_plan import ReadPlan
from calibration.spark.scoring.in_workers import Batches, Tasks, WorkerScores
from calibration.spark.scoring.shipping import ship_scoring
from calibration.worker.positions import slices_at
from calibration.worker.row_groups import FileSlice, SliceScorer
from calibration.worker.stores import plain_path

# What spreads the work over tasks, and how a worker turns its batches into slices.
_Work: TypeAlias = tuple[DataFrame | Tasks, Callable[[Batches], Iterator[FileSlice]]]


def score(source: InputTable, plan: ReadPlan, scoring: Scoring, accumulator: Any) -> WorkerScores:
    session, schema = source.frame.sparkSession, source.frame.schema
    score_batch = ship_scoring(session, scoring, plan.features, accumulator)
    score_slice = SliceScorer(score_batch, plan.features, plan.kept, plan.types, {})
    # In a broadcast the keys are in no query plan.
    buckets = session.sparkContext.broadcast(plan.buckets)
    deal = _whole_row_groups if plan.files.positions is None else _chosen_rows
    work, slices = deal(session, plan.files)

    def scored(batches: Batches) -> Batches:
        with_keys = replace(score_slice, buckets=buckets.value)
        for file_slice in slices(batches):
            yield from with_keys(file_slice)

    kept = {name: schema[name].dataType.simpleString() for name in plan.kept}
    return WorkerScores(work, scored, kept, scoring, plan.buckets)


def _whole_row_groups(session: SparkSession, files: ParquetFiles) -> _Work:
    dealt = direct_plan.tasks(files, session.sparkContext.defaultParallelism)
    tasks = session.sparkContext.broadcast(dealt)

    def slices(numbers: Batches) -> Iterator[FileSlice]:
        for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
            yield from tasks.value[task]

    return Tasks(session, len(dealt)), slices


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
