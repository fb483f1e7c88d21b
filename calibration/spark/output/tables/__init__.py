"""Outputs that are tables: Parquet in the catalog, Delta and Iceberg."""
