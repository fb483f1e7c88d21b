"""Turn the positions of the rows that Spark has chosen into slices of their files.

With a condition on data columns, Spark reads only those and sends where each passing row lies. So
the condition means exactly what it means to Spark, and the other rows are never scored or counted.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from calibration.worker.row_groups import FileSlice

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
