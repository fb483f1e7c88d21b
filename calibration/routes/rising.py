"""Notice in passing that a column never repeats, as with ids that a table is sorted by.

A warning of drift must otherwise wait for another scan, to learn whether ids repeat.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import AccumulatorParam, SparkContext

_Span = tuple[Any, Any, int]  # a batch's first value, its last, and its rows


class RisingColumn:
    """The first column of some batches, which holds whole numbers or text."""

    def __init__(self, context: SparkContext) -> None:
        self._spans = context.accumulator([], _Joined())

    def watched(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """In a worker."""
        for batch in batches:
            yield batch
            values = batch.column(0)
            if values.null_count or pc.any(pc.greater_equal(values[:-1], values[1:])).as_py():
                break
            if len(values):
                self._spans.add([(values[0].as_py(), values[-1].as_py(), len(values))])
        yield from batches

    def is_unique(self, n_rows: int) -> bool:
        """On the driver, once so many rows have passed. False means that it is not known."""
        spans = sorted(self._spans.value)
        are_apart = all(earlier[1] < later[0] for earlier, later in pairwise(spans))
        return are_apart and sum(rows for _, _, rows in spans) == n_rows


class _Joined(AccumulatorParam[Any]):
    def zero(self, value: list[_Span]) -> list[_Span]:
        return []

    def addInPlace(self, value1: list[_Span], value2: list[_Span]) -> list[_Span]:
        value1.extend(value2)
        return value1
