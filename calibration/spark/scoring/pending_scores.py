"""Scored rows that are yet to be computed, as the routes hand them to an output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

# Takes a folder and a codec, and gives the names of the Parquet files that were written whole.
# None means that workers cannot reach the folder.
WorkerWrite = Callable[[str, str], list[str] | None]


@dataclass(frozen=True)
class Scores:
    """`on_workers`, if there is one, is a quicker way to write the very rows of `frame`."""

    frame: DataFrame
    route: str
    seldom_repeated: Sequence[str]  # columns for which Parquet's dictionary would be wasted
    on_workers: WorkerWrite | None = None
    spark_reads_rows: bool = True
