"""Read a table: list its files, check them, and give a DataFrame."""
