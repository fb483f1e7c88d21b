"""Find the Parquet files that hold an input's rows, for workers that read them directly."""

from collections.abc import Collection

from calibration.tables.read.source import FILE, ROW, InputTable, NotDirectError, ParquetFiles

__all__ = ["FILE", "ROW", "NotDirectError", "ParquetFiles", "parquet_files"]


def parquet_files(source: InputTable, needed: Collection[str]) -> ParquetFiles:
    """Give the files of an input of which these columns are needed, or raise `NotDirectError`."""
    return source.parquet(needed)
