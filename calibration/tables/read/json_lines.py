"""Read JSON files as one table."""

import json

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.errors import InputError
from calibration.spark.columns import named
from calibration.storage.buckets import plain_path
from calibration.tables.location import ExpectedColumns
from calibration.tables.read.listing import Listing
from calibration.tables.read.source import Flaws

_HEAD_BYTES = 2**16


def read(listing: Listing, expected: ExpectedColumns, flaws: Flaws) -> DataFrame:
    """One scan finds the types, and with several files another finds the keys that a file lacks."""
    paths = [file.path for file in listing.files]
    is_whole_files = (listing.location.option("multiLine") or "").lower() == "true"
    if not listing.location.option("lineSep", "encoding"):
        for path in paths if is_whole_files else paths[:1]:
            _check_lines(path, listing.head(path, _HEAD_BYTES), is_whole_files=is_whole_files)

    # Without FAILFAST a broken line becomes a row of nulls.
    found = listing.open(listing.reader(mode="FAILFAST").format("json"), paths).schema
    in_path = [column.name_in_spark for column in listing.columns]
    fields = [field for field in found if not names.has(in_path, field.name)]
    rows = listing.load(listing.reader(mode="FAILFAST").format("json"), paths, fields)
    needed = [f.name for f in fields if expected.reads_all or names.has(expected.names, f.name)]
    if len(paths) > 1 and needed:
        _note_lacking(rows, needed, flaws)
    return rows


def _check_lines(path: str, head: bytes, *, is_whole_files: bool) -> None:
    first, _, rest = head.strip().partition(b"\n")
    if not rest.strip():
        return
    try:
        json.loads(first)
    except ValueError:
        if not is_whole_files:
            raise InputError(
                f"The first line of {path} is not a whole JSON value.\n"
                "If the file is one indented array or object, set input.options.multiLine=true."
            ) from None
        return
    if is_whole_files:
        raise InputError(
            f"{path} holds a JSON value on each line, and with multiLine Spark would read only the "
            "first.\nLeave out input.options.multiLine."
        )


def _note_lacking(rows: DataFrame, needed: list[str], flaws: Flaws) -> None:
    by_file = rows.groupBy(F.input_file_name().alias("file")).agg(
        F.count("*").alias("rows"),
        F.array(*(F.count(named(name)) for name in needed)).alias("filled"),
    )
    cells = by_file.select("file", "rows", F.posexplode("filled").alias("place", "count"))
    lacking = cells.where(F.col("count") == 0).groupBy("place")
    for place, n_files, example, n_rows in lacking.agg(
        F.count("*"), F.min("file"), F.sum("rows")
    ).collect():
        flaws.note_lacking(needed[place], n_files, plain_path(example), n_rows)
