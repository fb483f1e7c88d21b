"""The old path of file_system/footers.py, until its users have moved."""

from calibration.tables.read.file_system.footers import Footer, one_of_each_schema, parquet_metadata

__all__ = ["Footer", "one_of_each_schema", "parquet_metadata"]
