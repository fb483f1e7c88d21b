"""Have the workers write their scores as Parquet files, which spares the JVM the rows."""

from functools import partial

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import types as T

from calibration.classic.direct import store_access
from calibration.classic.direct.buckets import Buckets
from calibration.classic.direct.in_workers import write_parquet
from calibration.classic.shipping import share
from calibration.routes.mapping import Batches, MappedScores
from calibration.spark import compat
from calibration.tables.publish.output import WorkerWrite


def on_workers(
    mapped: MappedScores, proven: Buckets, n_tasks: int | None = None
) -> WorkerWrite | None:
    """Give the function that has workers write these rows. None if Spark's files would differ.

    `proven` are the buckets that workers are known to reach. Give `n_tasks` if the work holds only
    the tasks' numbers.
    """
    # Spark writes its timestamps as INT96, and pyarrow cannot do that for one kind alone.
    if T.TimestampType() in mapped.kept.values():
        return None
    return partial(_write, mapped, proven, n_tasks)


def _write(
    mapped: MappedScores, proven: Buckets, n_tasks: int | None, folder: str, codec: str
) -> list[str]:
    """Run the scoring job, and name the Parquet files that the workers wrote in `folder`.

    If workers may not write there, nothing is run and the list is empty.
    """
    session = mapped.work.sparkSession
    reachable = store_access.buckets_for_writing(session, folder, proven)
    if reachable is None:
        return []
    buckets = share(session, reachable)
    score = mapped.score
    columns = dict.fromkeys(mapped.kept) | mapped.models.added

    def write_task(batches: Batches) -> list[str]:
        task = TaskContext.get()
        assert task is not None
        scored = score(batches)
        return write_parquet(scored, columns, folder, buckets.value, codec, task.partitionId())

    if n_tasks is not None:
        # An RDD spares the JVM a query plan, generated code and Arrow: seconds, if it is cold.
        numbers = session.sparkContext.parallelize(range(n_tasks), max(1, n_tasks))
        batches = numbers.map(lambda number: pa.record_batch({"number": [number]}))
        return batches.mapPartitions(lambda task: write_task(iter(task))).collect()

    def names_as_rows(batches: Batches) -> Batches:
        for name in write_task(batches):
            yield pa.record_batch({"name": [name]})

    with compat.quietly():
        names = mapped.work.mapInArrow(names_as_rows, "name string")
    return [name for (name,) in names.collect()]
