"""Before the direct route is taken, Spark and a worker read the same few rows, and must agree.

The rules in `direct_plan` name the differences that are known. This finds the others. It reads
from each kind of file, and its cost does not grow with the rows. Files are of one kind if they
store the needed columns alike. Where a Delta or Iceberg table has several kinds, Spark may have to
scan far to find each.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from calibration import names
from calibration.classic.direct import warming
from calibration.classic.direct.plan import ReadPlan, whole_file
from calibration.errors import shown
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow
from calibration.spark.settings import overriding
from calibration.storage.buckets import store_of
from calibration.classic.direct.in_workers import FileSlice, SliceReader, slices_at
from calibration.tables.read.footers import Footer, one_of_each_schema
from calibration.tables.read.source import FILE, ROW, InputTable, NotDirectError

_Request = tuple[list[str], list[FileSlice]]  # some columns of some rows
_ROWS = 32
_BYTES_A_QUERY = 160 * 2**20  # a little over the row groups that Spark writes
# For so few rows, generating code would take twice as long as the rest.
_INTERPRETED = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}


def require_same_rows(source: InputTable, plan: ReadPlan) -> None:
    session, files = source.frame.sparkSession, plan.files
    worker = warming.start(session)
    with overriding(session, {**_INTERPRETED, **source.settings}):
        samples = [
            _as_spark_reads(plan, kind, columns)
            for kind in _kinds(plan)
            for columns in _in_parts([*plan.types], kind)
        ]
    worker.join()
    footers = {footer.path: footer for footer in files.footers}

    def request(rows: pa.Table) -> _Request:
        positions = rows.select([FILE, ROW]).to_batches()
        slices = slices_at(positions, lambda name: whole_file(files, footers[name]))
        return [name for name in plan.types if name in rows.column_names], list(slices)

    in_worker = _as_a_worker_reads(session, plan, [request(rows) for rows in samples])
    for theirs, ours in zip(samples, in_worker, strict=True):
        for name in ours:
            if not _are_equal(theirs[name].cast(plan.types[name]), ours[name]):
                raise NotDirectError(
                    f"Spark and a worker read column {shown(name)} of {theirs[FILE][0]} differently"
                )


def _kinds(plan: ReadPlan) -> list[list[Footer]]:
    """The files with rows, by their store, their partitions' layout and their needed columns."""
    needed = {
        id(footer.columns): frozenset(c for c in footer.columns if names.has(plan.types, c.name))
        for footer in one_of_each_schema(plan.files.footers)
    }
    kinds: dict[object, list[Footer]] = {}
    for footer in plan.files.footers:
        values = plan.files.partitions[footer.path]
        layout = tuple((name, value is None) for name, value in values.items())
        if sum(footer.row_groups):
            kind = store_of(footer.path), layout, needed[id(footer.columns)]
            kinds.setdefault(kind, []).append(footer)
    return list(kinds.values())


def _in_parts(columns: list[str], kind: Sequence[Footer]) -> list[list[str]]:
    """Spark loads a row group's columns whole, even for one row, and they may outgrow its heap."""
    largest = max(one.size * max(one.row_groups) / sum(one.row_groups) for one in kind)
    count = max(1, min(len(columns), math.ceil(largest / _BYTES_A_QUERY)))
    return [columns[start::count] for start in range(count)]


def _as_spark_reads(plan: ReadPlan, kind: Sequence[Footer], columns: Sequence[str]) -> pa.Table:
    """A few rows of one file, in order, with its path in `FILE` and their places in `ROW`."""
    frame = plan.files.rows_in(kind)
    wanted = [name for name in (FILE, ROW, *columns) if name in frame.columns]
    rows = to_arrow(frame.select(*map(named, wanted)).limit(_ROWS))
    if not len(rows):
        raise NotDirectError(f"Spark finds no rows in {kind[0].path}")
    name = rows[FILE][0].as_py()
    rows = rows.filter(pc.equal(rows[FILE], name))
    if ROW not in wanted:
        rows = rows.append_column(ROW, pa.array(np.arange(len(rows))))
    path = pa.repeat(plan.files.path_of(name), len(rows))
    return rows.set_column(0, FILE, path).sort_by(ROW)


def _as_a_worker_reads(
    session: SparkSession, plan: ReadPlan, requests: Sequence[_Request]
) -> list[dict[str, pa.ChunkedArray]]:
    # In a broadcast the keys are in no query plan.
    reader = session.sparkContext.broadcast(SliceReader(plan.kept, plan.types, plan.buckets))

    def read(request: _Request) -> dict[str, pa.ChunkedArray]:
        wanted, slices = request
        types = {name: reader.value.types[name] for name in wanted}
        narrow = replace(reader.value, types=types)
        batches = [columns for one in slices for columns, _ in narrow.batches(one)]
        return {
            name: pa.chunked_array([columns[name].cast(kind) for columns in batches], kind)
            for name, kind in types.items()
        }

    return session.sparkContext.parallelize(requests, 1).map(read).collect()


def _are_equal(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(one.type):
        return one.equals(other)
    same_nulls = one.is_null().equals(other.is_null())
    return same_nulls and np.array_equal(one.to_numpy(), other.to_numpy(), equal_nan=True)
