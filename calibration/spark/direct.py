"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. The route is taken only where pyarrow is known to see the same rows
and values as Spark; `plan` says why not otherwise.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from calibration import names
from calibration.batches import added_columns
from calibration.errors import first_line, shown
from calibration.model import Model
from calibration.row_groups import Piece, PieceScorer, locate, open_parquet, write_parquet
from calibration.spark import compat, partitions
from calibration.spark.shipping import ship
from calibration.spark.source import Source, files_of, plain_path
from calibration.spark.udf import used_columns

_TESTED = (T.BooleanType, T.NumericType, T.StringType, T.DateType)
_ROWS_A_TASK = 4_000_000
_ROWS_A_FILE = 10_000  # what opening a file costs, in rows
_Batches: TypeAlias = Iterator[pa.RecordBatch]


class NotDirectError(Exception):
    """The direct route might not give the UDF route's result. The message says why."""


@dataclass(frozen=True)
class Plan:
    tasks: list[list[Piece]]
    features: list[str]
    kept: Sequence[str]
    types: dict[str, pa.DataType]


def plan(source: Source, model: Model, kept: Sequence[str], *, any_scheme: bool) -> Plan:
    """List the row groups and check every footer.

    pyarrow knows nothing of Hadoop's endpoints and credentials for object stores, and might find
    another bucket of the same name, so those need `any_scheme`.
    """
    session, schema = source.frame.sparkSession, source.frame.schema
    if source.location.format != "parquet":
        raise NotDirectError("the input is not a path to Parquet files")
    if source.location.options:
        raise NotDirectError("input.options are for Spark's reader")
    features = used_columns(source.frame, model)
    for name in (*features, *kept):
        if not isinstance(kind := schema[name].dataType, _TESTED):
            raise NotDirectError(f"column {shown(name)} has the type {kind.simpleString()}")
    types = {name: to_arrow_type(schema[name].dataType) for name in (*features, *kept)}
    if pa.date32() in types.values() and _rebases_dates(session):
        raise NotDirectError("Spark is set to rebase or refuse old dates")
    files = _files(source, types)
    if not any_scheme and not all(path.startswith(("file:", "hdfs:")) for path in files):
        raise NotDirectError(
            "it is taken on an object store only when asked for, with --route direct"
        )
    with ThreadPoolExecutor(8) as pool:
        sizes = list(pool.map(lambda path: _row_groups(path, types, files[path]), files))
    parallelism = session.sparkContext.defaultParallelism
    return Plan(_tasks(files, sizes, parallelism), features, kept, types)


class Job:
    """A plan, shipped with its model. Its rows go to the JVM, or straight into Parquet files."""

    def __init__(
        self, source: Source, own: Plan, model: Model, prefix: str, leaves: bool, watch: Any
    ) -> None:
        self._session, self._n_tasks = source.frame.sparkSession, len(own.tasks)
        score_batch = ship(self._session, model, leaves=leaves, watch=watch)
        score_piece = PieceScorer(score_batch, own.features, own.kept, own.types)
        tasks = self._session.sparkContext.broadcast(own.tasks)

        def scored(numbers: _Batches) -> _Batches:
            for task in [number for batch in numbers for number in batch.column(0).to_pylist()]:
                for piece in tasks.value[task]:
                    yield from score_piece(piece)

        self._scored = scored
        schema = source.frame.schema
        self._columns = {name: schema[name].dataType.simpleString() for name in own.kept}
        self._columns |= {prefix + name: kind for name, kind in added_columns(leaves).items()}

    def frame(self) -> DataFrame:
        """Lazily give the kept columns and the model's."""
        # Plain names go through Python: a dot in one would break mapInArrow.
        schema = ", ".join(f"c{n} {kind}" for n, kind in enumerate(self._columns.values()))
        return self._in_tasks(self._scored, schema).toDF(*self._columns)

    def write(self, last: tuple[str, str], folder: str, codec: str) -> list[str]:
        """Have the workers write those and a constant `last` column. Give the files' names."""
        scored, names = self._scored, [*self._columns, last[0]]

        def run(numbers: _Batches) -> _Batches:
            name = write_parquet(scored(numbers), names, last[1], folder, codec)
            yield pa.RecordBatch.from_pydict({"name": [name]})

        if not self._n_tasks:
            return []
        return [name for (name,) in self._in_tasks(run, "name string").collect()]

    def _in_tasks(self, run: Callable[[_Batches], _Batches], schema: str) -> DataFrame:
        numbers = self._session.range(self._n_tasks, numPartitions=max(1, self._n_tasks))
        with compat.quietly():
            return numbers.mapInArrow(run, schema)


def _rebases_dates(session: SparkSession) -> bool:
    mode = session.conf.get("spark.sql.parquet.datetimeRebaseModeInRead")
    return str(mode).upper() != "CORRECTED"


def _files(source: Source, wanted: Mapping[str, Any]) -> dict[str, dict[str, object]]:
    """The files that pass `where`, each with its partition values as Spark reads them."""
    files = files_of(source.whole)
    is_partitioned = any("=" in path for path in files)
    if not is_partitioned and not source.where:
        return {path: {} for path in files}
    session, schema = source.frame.sparkSession, source.whole.schema
    listing = partitions.listing(session, source.location, source.where) if is_partitioned else None
    if listing is None:
        raise NotDirectError("--where filters on more than partition columns")
    in_path, types = listing.schema.fields[:-1], {own.name: own.dataType for own in schema}
    hidden = any(f"/{name}=".lower() in files[0].lower() for name in partitions.ATTRIBUTES)
    if hidden or any(types.get(own.name) != own.dataType for own in in_path):
        raise NotDirectError("a partition column clashes with another name")
    found = {
        plain_path(row[-1]): {own.name: row[own.name] for own in in_path if own.name in wanted}
        for row in listing.collect()
    }
    if not found.keys() <= set(files):
        raise NotDirectError("the folder holds files that Spark does not read")
    return dict(sorted(found.items()))


def _row_groups(
    path: str, types: Mapping[str, pa.DataType], partition: Mapping[str, object]
) -> list[int]:
    """The rows in each group of a file whose footer agrees with Spark's schema."""
    try:
        inner, system = locate(path)
        if system.get_file_info(inner).size == 0:
            return []  # Spark skips it too
        with open_parquet(path) as file:
            footer, schema = file.metadata, file.schema_arrow
    except (OSError, ValueError, pa.ArrowException) as error:
        raise NotDirectError(f"pyarrow cannot read {path}: {first_line(error)}") from None
    stored: dict[str, list[Any]] = {}
    for field in schema:
        stored.setdefault(names.folded(field.name), []).append((field.name, _plain(field.type)))
    for name, kind in types.items():
        if name not in partition and stored.get(names.folded(name)) != [(name, kind)]:
            raise NotDirectError(f"{path} does not hold column {shown(name)} as {kind}")
    notes = footer.metadata or {}
    is_legacy = (
        b"org.apache.spark.legacyDateTime" in notes
        or notes.get(b"org.apache.spark.version", b"3") < b"3"
    )
    if is_legacy and pa.date32() in types.values():
        raise NotDirectError(f"{path} holds dates in the legacy calendar")
    return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]


def _plain(kind: pa.DataType) -> pa.DataType:
    """A type without what only Arrow's own note in the file adds to it."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if pa.types.is_large_string(kind) else kind


def _tasks(
    files: Mapping[str, Mapping[str, object]], sizes: list[list[int]], parallelism: int
) -> list[list[Piece]]:
    """Deal consecutive row groups into tasks of like size, a whole number of them for each core."""
    total = sum(sum(own) + _ROWS_A_FILE for own in sizes)
    count = parallelism * math.ceil(total / _ROWS_A_TASK / parallelism)
    tasks: dict[int, dict[str, list[int]]] = {}
    done = 0
    for path, own in zip(files, sizes, strict=True):
        done += _ROWS_A_FILE // 2
        for group, rows in enumerate(own):
            if rows:
                task = tasks.setdefault((done + rows // 2) * count // total, {})
                task.setdefault(path, []).append(group)
            done += rows
        done += _ROWS_A_FILE // 2
    return [
        [Piece(path, tuple(groups), files[path]) for path, groups in task.items()]
        for task in tasks.values()
    ]
