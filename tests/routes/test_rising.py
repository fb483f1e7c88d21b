"""A column counts as unique only where that is certain."""

import pyarrow as pa
import pytest

from calibration.routes.rising import RisingColumn


@pytest.mark.parametrize(
    ("tasks", "is_unique"),
    [
        ([[[5, 6], [], [9]], [[1, 2]]], True),
        ([[["a", "b"]], [["é"]]], True),
        ([[[1, 2], [2, 3]]], False),
        ([[[1, 3]], [[1, 3]]], False),
        ([[[1, 1], [2, 3]]], False),
        ([[[1, None, 1]]], False),
    ],
)
def test_rising_values_in_spans_apart(spark, tasks, is_unique):
    rising, n_rows = RisingColumn(spark.sparkContext), 0
    for task in tasks:
        kind = pa.array(task[0]).type
        batches = [pa.record_batch({"id": pa.array(values, kind)}) for values in task]
        assert list(rising.watched(iter(batches))) == batches
        n_rows += sum(map(len, task))
    assert rising.is_unique(n_rows) == is_unique
