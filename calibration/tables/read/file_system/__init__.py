"""All that reading needs of an input's file system, and cannot ask of Spark.

Spark lists, prunes and reads the files. The modules here look at what it chose, and beside it:

- `folders` gives the chosen files' sizes and times, and what Spark passes over.
- `completeness` judges by those whether the input is whole.
- `refusals` refuses backups, and the files of a Delta, Iceberg or Hudi table.
- `footers` reads the columns and row counts of Parquet and ORC files.
- `changes` notices files that are replaced during a run.

No other module of tables/read/ opens a file or lists a folder.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

from calibration import storage
from calibration.storage import FileSystem, store_of

Answer = TypeVar("Answer")
_ZSTD_BLOCK_BYTES = 2**18


def for_each(
    request: Callable[[FileSystem, str], Answer], paths: Iterable[str]
) -> dict[str, Answer]:
    """Make a request of each path's file system, many at once, and give the answers by path.

    The paths may lie in several stores, as the partitions of a catalog table can.
    """
    by_store = defaultdict(list)
    for path in paths:
        by_store[store_of(path)].append(path)
    answers: dict[str, Answer] = {}
    for in_store in by_store.values():
        system = storage.file_system(in_store[0])
        answers.update(zip(in_store, system.each(partial(request, system), in_store), strict=True))
    return answers


def heads(paths: Sequence[str], size: int) -> Iterator[tuple[str, bytes]]:
    """Give each text file's path and its first `size` bytes, decompressed."""
    if not paths:
        return
    system = storage.file_system(paths[0])
    for path in paths:
        if path.endswith((".zst", ".zstd")):  # Hadoop's zstd needs a library that Spark lacks
            packed = pa.BufferReader(system.read_part(path, 0, 8 * size + _ZSTD_BLOCK_BYTES))
            yield path, pa.CompressedInputStream(packed, "zstd").read(size)
        else:
            yield path, system.read(path, size, decompress=True)


def qualified(path: str) -> str:
    """Spell a path as Spark names the files below it: with its scheme, and no last slash."""
    return storage.file_system(path).qualified(path).rstrip("/")
