"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. The route is taken only where pyarrow is known to see the same rows
and values as Spark; `plan` says why not otherwise.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from calibration.engine.scoring import Scoring
from calibration.errors import first_line, shown
from calibration.features.columns import family
from calibration.spark import compat
from calibration.spark.input.footers import Footer
from calibration.spark.input.source import InputTable, ParquetFiles
from calibration.spark.scoring.shipping import ship_scoring
from calibration.spark.scoring.udf import added_columns, checked_readers
from calibration.values import names
from calibration.worker.row_groups import FileSlice, SliceScorer, open_parquet, write_parquet

_TESTED = (
    T.BooleanType,
    T.NumericType,
    T.StringType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)
_TIME_SETTINGS = {
    "spark.sql.parquet.datetimeRebaseModeInRead": "corrected",
    "spark.sql.parquet.int96RebaseModeInRead": "corrected",
    "spark.sql.parquet.int96TimestampConversion": "false",
}
_ROWS_A_TASK = 4_000_000
_ROWS_A_FILE = 10_000  # what opening a file costs, in rows
_Batches: TypeAlias = Iterator[pa.RecordBatch]


class NotDirectError(Exception):
    """The direct route might not give the UDF route's result. The message says why."""


@dataclass(frozen=True)
class ReadPlan:
    tasks: list[list[FileSlice]]
    features: list[str]
    kept: Sequence[str]
    types: dict[str, pa.DataType]


def plan(
    source: InputTable, scoring: Scoring, kept: Sequence[str], *, any_scheme: bool
) -> ReadPlan:
    """Deal the row groups into tasks, if pyarrow reads the needed columns as Spark does.

    pyarrow knows nothing of Hadoop's endpoints and credentials for object stores, and might find
    another bucket of the same name, so those need `any_scheme`.
    """
    session, schema = source.frame.sparkSession, source.frame.schema
    if isinstance(files := source.parquet, str):
        raise NotDirectError(files)
    if files.row_filter:
        raise NotDirectError("--where filters on more than partition columns")
    features = list(checked_readers(source.frame, scoring))
    for name in (*features, *kept):
        if not isinstance(kind := schema[name].dataType, _TESTED):
            raise NotDirectError(f"column {shown(name)} has the type {kind.simpleString()}")
    types = {name: _arrow_type(schema[name].dataType) for name in (*features, *kept)}
    if any(map(pa.types.is_temporal, types.values())):
        _require_one_calendar(session, files.footers)
    for footer in {id(footer.columns): footer for footer in files.footers}.values():
        _require_plain_columns(footer, types)
    for footer in files.footers[:1]:
        _require_reach(footer.path, any_scheme=any_scheme)
    return ReadPlan(_tasks(files, session.sparkContext.defaultParallelism), features, kept, types)


class DirectTasks:
    """A plan, shipped with its models. Its rows go to the JVM, or straight into Parquet files."""

    def __init__(
        self, source: InputTable, plan: ReadPlan, scoring: Scoring, accumulator: Any
    ) -> None:
        self._session, self._n_tasks = source.frame.sparkSession, len(plan.tasks)
        score_batch = ship_scoring(self._session, scoring, plan.features, accumulator)
        score_slice = SliceScorer(score_batch, plan.features, plan.kept, plan.types)
        tasks = self._session.sparkContext.broadcast(plan.tasks)

        def scored(numbers: _Batches) -> _Batches:
            for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
                for file_slice in tasks.value[task]:
                    yield from score_slice(file_slice)

        self._scored, self._scoring = scored, scoring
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

    def write(self, folder: str, codec: str) -> list[str]:
        """Have the workers write the same rows. Give the files' names."""
        scored, columns = self._scored, dict.fromkeys(self._kept) | self._scoring.added

        def run(numbers: _Batches) -> _Batches:
            task = cast(TaskContext, TaskContext.get()).partitionId()
            name = write_parquet(scored(numbers), columns, folder, codec, task)
            yield pa.RecordBatch.from_pydict({"name": [name]})

        if not self._n_tasks:
            return []
        return [name for (name,) in self._in_tasks(run, "name string").collect()]

    def _in_tasks(self, run: Callable[[_Batches], _Batches], schema: str) -> DataFrame:
        numbers = self._session.range(self._n_tasks, numPartitions=max(1, self._n_tasks))
        with compat.quietly():
            return numbers.mapInArrow(run, schema)


def _arrow_type(kind: T.DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if kind == T.TimestampType() else to_arrow_type(kind)


def _require_one_calendar(session: SparkSession, footers: Sequence[Footer]) -> None:
    for setting, plain in _TIME_SETTINGS.items():
        if str(session.conf.get(setting)).lower() != plain:
            raise NotDirectError(f"{setting} has Spark alter or refuse some times")
    if legacy := [footer.path for footer in footers if footer.has_legacy_calendar]:
        raise NotDirectError(f"{legacy[0]} holds dates in the legacy calendar")


def _require_plain_columns(footer: Footer, needed: Collection[str]) -> None:
    for column in footer.columns:
        is_plain = column.arrow is not None and family(column.arrow) != "other"
        if not is_plain and names.has(needed, column.name):
            raise NotDirectError(
                f"pyarrow reads column {shown(column.name)} of {footer.path} otherwise"
            )


def _require_reach(path: str, *, any_scheme: bool) -> None:
    if not any_scheme and not path.startswith(("file:", "hdfs:")):
        raise NotDirectError(
            "it is taken on an object store only when asked for, with --route direct"
        )
    try:
        open_parquet(path).close()
    except (OSError, ValueError, pa.ArrowException) as error:
        raise NotDirectError(f"pyarrow cannot read {path}: {first_line(error)}") from None


def _tasks(files: ParquetFiles, parallelism: int) -> list[list[FileSlice]]:
    """Deal consecutive row groups into tasks of like size, a whole number of them for each core."""
    total = sum(sum(footer.row_groups) + _ROWS_A_FILE for footer in files.footers)
    count = parallelism * math.ceil(total / _ROWS_A_TASK / parallelism)
    tasks: dict[int, dict[str, list[int]]] = {}
    done = 0
    for footer in files.footers:
        done += _ROWS_A_FILE // 2
        for group, rows in enumerate(footer.row_groups):
            if rows:
                task = tasks.setdefault((done + rows // 2) * count // total, {})
                task.setdefault(footer.path, []).append(group)
            done += rows
        done += _ROWS_A_FILE // 2
    return [
        [FileSlice(path, tuple(groups), files.partitions[path]) for path, groups in task.items()]
        for task in tasks.values()
    ]
