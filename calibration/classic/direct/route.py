"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. Nor do the scores, where workers can write the output's files.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from calibration.classic.direct import plan as direct_plan
from calibration.classic.direct import read_check
from calibration.routes.batches import Batches, BatchWork, Tasks
from calibration.routes.shipping import ship_scoring
from calibration.scoring import ModelSet
from calibration.classic.direct.in_workers import FileSlice, SliceReader, slices_at
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.source import InputTable, ParquetFiles

# What spreads the work over tasks, and how a worker turns its batches into slices.
_Work: TypeAlias = tuple[DataFrame | Tasks, Callable[[Batches], Iterator[FileSlice]]]


def score(
    source: InputTable,
    scoring: ModelSet,
    kept: Sequence[str],
    accumulator: Any,
    *,
    is_asked_for: bool,
) -> ScoredRows:
    """Raise `NotDirectError` unless the rows will be those of the UDF route."""
    session, schema = source.frame.sparkSession, source.frame.schema
    features = list(scoring.readers(source.frame.columns))
    plan = direct_plan.plan(source, features, kept, is_asked_for=is_asked_for)
    read_check.require_same_rows(source, plan)
    score_batch = ship_scoring(session, scoring, features, accumulator)
    # In a broadcast the keys are in no query plan.
    reader = session.sparkContext.broadcast(
        SliceReader(kept, plan.types, plan.buckets, score_batch.values_a_row)
    )
    deal = _whole_row_groups if plan.files.positions is None else _chosen_rows
    work, slices = deal(session, plan.files)

    def scored(batches: Batches) -> Batches:
        for file_slice in slices(batches):
            for columns, n_rows in reader.value.batches(file_slice):
                added = score_batch([columns[name] for name in features], n_rows)
                arrays = [*(columns[name] for name in kept), *added]
                yield pa.RecordBatch.from_arrays(arrays, [f"c{n}" for n in range(len(arrays))])

    types = {name: schema[name].dataType for name in kept}
    return BatchWork(work, scored, types, scoring, plan.buckets).rows("direct")


def _whole_row_groups(session: SparkSession, files: ParquetFiles) -> _Work:
    dealt = direct_plan.tasks(files, session.sparkContext.defaultParallelism)
    tasks = session.sparkContext.broadcast(dealt)

    def slices(numbers: Batches) -> Iterator[FileSlice]:
        for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
            yield from tasks.value[task]

    return Tasks(session, len(dealt)), slices


def _chosen_rows(session: SparkSession, files: ParquetFiles) -> _Work:
    path_of = files.path_of
    known = session.sparkContext.broadcast(
        {footer.path: direct_plan.whole_file(files, footer) for footer in files.footers}
    )

    def find(name: str) -> tuple[FileSlice, np.ndarray]:
        if (path := path_of(name)) not in known.value:
            raise RuntimeError(f"the input changed while it was being scored: {path} is new")
        return known.value[path]

    return cast(DataFrame, files.positions), lambda positions: slices_at(positions, find)
