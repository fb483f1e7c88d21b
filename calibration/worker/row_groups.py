"""What a worker does on the direct route: read its row groups, score them, perhaps write them."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from calibration.errors import InputError, first_line
from calibration.features.columns import family
from calibration.storage.outages import is_outage
from calibration.values.names import folded
from calibration.worker.batches import BatchScorer

_BATCH_VALUES = 2**19
_GROUP_BYTES = 2**22
_file_system = cache(fs.FileSystem.from_uri)


@dataclass(frozen=True)
class FileSlice:
    """Some row groups of one file, and the values that its folder gives to partition columns."""

    path: str
    row_groups: tuple[int, ...]
    partition: Mapping[str, object]


def locate(path: str) -> tuple[str, fs.FileSystem]:
    """A path of Hadoop's, which is not percent-encoded, as pyarrow finds it."""
    if path.startswith("file:"):
        return path.removeprefix("file:"), fs.LocalFileSystem()
    scheme, host, inner = re.split("://|/", re.sub("^s3[an]:", "s3:", path), maxsplit=2)
    system, root = _file_system(f"{scheme}://{host}/")
    return f"{root.rstrip('/')}/{inner}", system


def open_parquet(
    path: str, as_dictionary: Sequence[str] = (), footer: pq.FileMetaData | None = None
) -> pq.ParquetFile:
    """Without read-ahead and with a small buffer, memory does not grow with a row group."""
    inner, system = locate(path)
    return pq.ParquetFile(
        inner,
        metadata=footer,
        filesystem=system,
        read_dictionary=as_dictionary,
        coerce_int96_timestamp_unit="us",
        pre_buffer=False,
        buffer_size=2**16,
        page_checksum_verification=True,
    )


@dataclass(frozen=True)
class SliceScorer:
    """`types` has Spark's type for each column that is read, used feature or kept."""

    score_batch: BatchScorer
    features: Sequence[str]
    kept: Sequence[str]
    types: Mapping[str, pa.DataType]

    def __call__(self, file_slice: FileSlice) -> Iterator[pa.RecordBatch]:
        for columns, n_rows in self._batches(file_slice):
            scored = self.score_batch([columns[name] for name in self.features], n_rows)
            arrays = [*(columns[name] for name in self.kept), *scored]
            yield pa.RecordBatch.from_arrays(arrays, [f"c{n}" for n in range(len(arrays))])

    def _batches(self, file_slice: FileSlice) -> Iterator[tuple[dict[str, pa.Array], int]]:
        width = len(self.types) + self.score_batch.values_a_row
        size = max(1024, _BATCH_VALUES // max(width, 16))
        try:
            with open_parquet(file_slice.path) as file:
                footer, spellings = file.metadata, {folded(n): n for n in file.schema_arrow.names}
            stored = {
                name: spellings[folded(name)]
                for name in self.types
                if folded(name) in spellings and name not in file_slice.partition
            }
            text = [stored[name] for name in stored if self._is_text_feature(name)]
            with open_parquet(file_slice.path, text, footer) as file:
                # One group at a time: pyarrow keeps what it has read until its reader ends.
                for group in file_slice.row_groups:
                    for batch in file.iter_batches(
                        size, [group], [*stored.values()], use_threads=False
                    ):
                        yield self._columns(batch, stored, file_slice), len(batch)
        except (OSError, pa.ArrowException) as error:
            if is_outage(error):
                raise
            raise InputError(
                f"A worker cannot read {file_slice.path}: {first_line(error)}\n"
                "If the file is whole, let Spark read it, with --route udf."
            ) from None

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


def _widened(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """As spark/widening.py has Spark do it. A value that would change is an error."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        array = pc.floor_temporal(array.cast(pa.timestamp("ns")), unit="microsecond")
    elif pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        array = array.cast(pa.string())  # Arrow's own cast can be a bit off
    return array.cast(kind)


def write_parquet(
    batches: Iterator[pa.RecordBatch],
    columns: Mapping[str, str | None],
    folder: str,
    codec: str,
    task: int,
) -> str:
    """Write a file that no other attempt uses. `columns` gives the text of those not in a batch.

    The task returns the file's name, so the driver learns only of attempts that succeeded.
    """

    def completed(rows: pa.Table) -> pa.Table:
        scored = iter(rows.columns)
        arrays = [
            next(scored) if text is None else pa.repeat(text, len(rows))
            for text in columns.values()
        ]
        return pa.Table.from_arrays(arrays, list(columns))

    groups = map(completed, _in_groups(batches))
    first = next(groups)
    schema = first.schema
    name = f"part-{task:05}-{uuid.uuid4()}.parquet"
    path, system = locate(f"{folder}/{name}")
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
