"""What a worker does on the direct route: read its row groups, score them, perhaps write them."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from calibration.batches import BatchScorer
from calibration.errors import InputError, first_line

_BATCH_VALUES = 2**19
_GROUP_BYTES = 2**22
_file_system = cache(fs.FileSystem.from_uri)


@dataclass(frozen=True)
class Piece:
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


def open_parquet(path: str, as_dictionary: Sequence[str] = ()) -> pq.ParquetFile:
    """Without read-ahead and with a small buffer, memory does not grow with a row group."""
    inner, system = locate(path)
    return pq.ParquetFile(
        inner,
        filesystem=system,
        read_dictionary=as_dictionary,
        pre_buffer=False,
        buffer_size=2**16,
        page_checksum_verification=True,
    )


@dataclass(frozen=True)
class PieceScorer:
    """`types` has Spark's type for each column that is read, used feature or kept."""

    score_batch: BatchScorer
    features: Sequence[str]
    kept: Sequence[str]
    types: Mapping[str, pa.DataType]

    def __call__(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        for batch in self._batches(piece):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True)) | {
                name: pa.repeat(pa.scalar(value, self.types[name]), len(batch))
                for name, value in piece.partition.items()
            }
            scored = self.score_batch([columns[name] for name in self.features], len(batch))
            arrays = [
                *(columns[name].cast(self.types[name]) for name in self.kept),
                *scored.values(),
            ]
            yield pa.RecordBatch.from_arrays(arrays, [f"c{n}" for n in range(len(arrays))])

    def _batches(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        stored = [name for name in self.types if name not in piece.partition]
        text = [
            name for name in stored if name not in self.kept and self.types[name] == pa.string()
        ]
        width = len(self.types) + (
            self.score_batch.leaves and self.score_batch.scorer.forest.n_trees
        )
        size = max(1024, _BATCH_VALUES // max(width, 16))
        try:
            with open_parquet(piece.path, text) as file:
                # One group at a time: pyarrow keeps what it has read until its reader ends.
                for group in piece.row_groups:
                    yield from file.iter_batches(size, [group], stored, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"A worker cannot read {piece.path}: {first_line(error)}\n"
                "If the file is whole, let Spark read it, with --route udf."
            ) from None


def write_parquet(
    batches: Iterator[pa.RecordBatch], names: Sequence[str], last: str, folder: str, codec: str
) -> str:
    """Write batches, with a last column that holds one text, to a file that no other attempt uses.

    The task returns the file's name, so the driver learns only of attempts that succeeded.
    """
    first = next(batches)
    schema = pa.schema(zip(names, [*first.schema.types, pa.string()], strict=True))
    name = f"{uuid.uuid4()}.parquet"
    path, system = locate(f"{folder}/{name}")
    texts = [field.name for field in schema if field.type == pa.string()]
    options = {"compression": codec, "use_dictionary": texts, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, system, store_schema=False, **options) as writer:
        for group in _in_groups(chain([first], batches)):
            constant = pa.repeat(last, len(group))
            writer.write_table(pa.Table.from_arrays([*group.columns, constant], schema=schema))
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
