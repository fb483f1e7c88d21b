"""How a Python worker reads Parquet and writes it, as Spark would.

With a condition on data columns, Spark reads only those and sends where each passing row lies. So
the condition means exactly what it means to Spark, and the other rows are never scored or counted.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calibration.errors import InputError
from calibration.features.columns import as_arrow, family
from calibration.forest.plan import BLOCK
from calibration.names import folded
from calibration.outages import is_outage
from calibration.storage.buckets import Buckets, locate, told

_BATCH_VALUES = 2**19
_READ_AHEAD_BYTES = 2**26
_GROUP_BYTES = 2**22


@dataclass(frozen=True)
class FileSlice:
    """Some row groups of one file, and the values that its partition gives to columns.

    `rows` are the places of the only rows wanted, in a slice of one row group.
    """

    path: str
    row_groups: tuple[int, ...]
    partition: Mapping[str, object]
    n_rows: int  # in the whole file, when the driver looked at it
    n_bytes: int  # the same
    rows: np.ndarray | None = None


def _open(
    file: pa.NativeFile, is_local: bool, as_dictionary: Sequence[str], footer: pq.FileMetaData
) -> pq.ParquetFile:
    """Memory must not grow with a row group, but on a store each read is a request.

    So a small group is fetched in a few requests at once, and a large one a part at a time.
    """
    groups = map(footer.row_group, range(footer.num_row_groups))
    is_small = not is_local and all(group.total_byte_size < _READ_AHEAD_BYTES for group in groups)
    remote_buffer = min(2**23, max(2**18, _READ_AHEAD_BYTES // max(footer.num_columns, 1)))
    return pq.ParquetFile(
        file,
        metadata=footer,
        read_dictionary=as_dictionary,
        coerce_int96_timestamp_unit="us",
        pre_buffer=is_small,
        buffer_size=2**16 if is_local else remote_buffer,
        page_checksum_verification=True,
    )


@dataclass(frozen=True)
class SliceReader:
    """`types` has Spark's type for each column that is read, used feature or kept.

    `added_width` is the number of values that scoring adds to a row, which makes batches smaller.
    """

    kept: Sequence[str]
    types: Mapping[str, pa.DataType]
    buckets: Buckets
    added_width: int = 0

    def batches(self, file_slice: FileSlice) -> Iterator[tuple[dict[str, pa.Array], int]]:
        """Each batch's columns, and its number of rows."""
        path, system = locate(file_slice.path, self.buckets)
        try:
            with system.open_input_file(path) as source:
                yield from self._read(source, file_slice, is_local=system.type_name == "local")
        except (OSError, pa.ArrowException) as error:
            if is_outage(error):
                raise
            raise InputError(
                f"A worker cannot read {file_slice.path}: {told(error, self.buckets)}\n"
                "If the file is whole, let Spark read it, with --route udf."
            ) from None

    def _read(
        self, source: pa.NativeFile, file_slice: FileSlice, *, is_local: bool
    ) -> Iterator[tuple[dict[str, pa.Array], int]]:
        footer = pq.read_metadata(source)
        if (footer.num_rows, source.size()) != (file_slice.n_rows, file_slice.n_bytes):
            raise RuntimeError(f"{file_slice.path} changed while it was being scored")
        spellings = {folded(name): name for name in footer.schema.to_arrow_schema().names}
        stored = {
            name: spellings[folded(name)]
            for name in self.types
            if folded(name) in spellings and name not in file_slice.partition
        }
        file = _open(
            source,
            is_local,
            [stored[name] for name in stored if self._is_text_feature(name)],
            footer,
        )
        width = len(self.types) + self.added_width
        size = BLOCK * max(1, _BATCH_VALUES // max(width, 16) // BLOCK)
        # One group at a time: pyarrow keeps what it has read until its reader ends.
        for group in file_slice.row_groups:
            batches = file.iter_batches(size, [group], [*stored.values()], use_threads=False)
            for batch in batches if file_slice.rows is None else _only(file_slice.rows, batches):
                yield self._columns(batch, stored, file_slice), len(batch)

    def _is_text_feature(self, name: str) -> bool:
        """These stay in the file's dictionary, so that each distinct value is looked up once."""
        return name not in self.kept and self.types[name] == pa.string()

    def _columns(
        self, batch: pa.RecordBatch, stored: Mapping[str, str], file_slice: FileSlice
    ) -> dict[str, pa.Array]:
        """In Spark's types. A column that is in neither the file nor its path is null."""
        columns = {}
        for name, kind in self.types.items():
            if name not in stored:
                columns[name] = pa.repeat(
                    pa.scalar(file_slice.partition.get(name), kind), len(batch)
                )
                continue
            array = batch.column(stored[name])
            is_ready = self._is_text_feature(name) and family(array.type) == "text"
            columns[name] = array if is_ready else _widened(array, kind)
        return columns


def _only(rows: np.ndarray, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Of a row group's batches, the rows at these rising places."""
    start = 0
    for batch in batches:
        first, end = np.searchsorted(rows, [start, start + len(batch)])
        if end > first:
            # A batch with no columns has only a length, which `take` would lose.
            yield batch.take(rows[first:end] - start) if batch.num_columns else batch[: end - first]
        if end == len(rows):
            return
        start += len(batch)


def _widened(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """As tables/read/widening.py has Spark do it. A value that would change is an error."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_duration(array.type):
        array = as_arrow(array)  # which gives days
    elif pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        array = pc.floor_temporal(array.cast(pa.timestamp("ns")), unit="microsecond")
    elif pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        array = array.cast(pa.string())  # Arrow's own cast can be a bit off
    return array.cast(kind)


# For a file's name: the slice of its whole, and the first row of each of its row groups.
FileFinder = Callable[[str], tuple[FileSlice, np.ndarray]]


def slices_at(positions: Iterable[pa.RecordBatch], find: FileFinder) -> Iterator[FileSlice]:
    """A slice for each row group. A batch has two columns: the file's name, and the row in it."""
    for (name, group), runs in groupby(_runs(positions, find), key=lambda run: run[:2]):
        rows = np.sort(np.concatenate([rows for _, _, rows in runs]))
        yield replace(find(name)[0], row_groups=(group,), rows=rows)


def _runs(
    positions: Iterable[pa.RecordBatch], find: FileFinder
) -> Iterator[tuple[str, int, np.ndarray]]:
    for batch in positions:
        files, rows = batch.column(0).dictionary_encode(), batch.column(1).to_numpy()
        for in_file in _stretches(files.indices.to_numpy()):
            name = files[in_file.start].as_py()
            starts = find(name)[1]
            groups = np.searchsorted(starts, rows[in_file], side="right") - 1
            for in_group in _stretches(groups):
                group = int(groups[in_group.start])
                yield name, group, rows[in_file][in_group] - starts[group]


def _stretches(values: np.ndarray) -> list[slice]:
    """Where the value stays the same."""
    changes = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return [slice(start, end) for start, end in pairwise(changes) if end > start]


def write_parquet(
    batches: Iterator[pa.RecordBatch],
    columns: Mapping[str, str | None],
    folder: str,
    buckets: Buckets,
    codec: str,
    task: int,
) -> str | None:
    """Write a file that no other attempt uses. `columns` gives the text of those not in a batch.

    The task returns the file's name, so the driver learns only of attempts that succeeded.
    With no rows there is no file.
    """

    def completed(rows: pa.Table) -> pa.Table:
        scored = iter(rows.columns)
        arrays = [
            next(scored) if text is None else pa.repeat(text, len(rows))
            for text in columns.values()
        ]
        return pa.Table.from_arrays(arrays, list(columns))

    groups = map(completed, _in_groups(batches))
    if (first := next(groups, None)) is None:
        return None
    schema = first.schema
    name = f"part-{task:05}-{uuid.uuid4()}.parquet"
    path, system = locate(f"{folder}/{name}", buckets)
    texts = [field.name for field in schema if field.type == pa.string()]
    options = {"compression": codec, "use_dictionary": texts, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, system, store_schema=False, **options) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
    return name


def _in_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
