"""Write a worker's scores as a Parquet file, as Spark would."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from calibration.worker.stores import Buckets, locate

_GROUP_BYTES = 2**22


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
