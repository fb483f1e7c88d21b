"""Read JSON files as one table."""

import json
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from calibration import names
from calibration.errors import InputError
from calibration.spark.columns import named
from calibration.storage import plain_path
from calibration.tables.location import ExpectedColumns
from calibration.tables.read.file_system import heads
from calibration.tables.read.flaws import Flaws
from calibration.tables.read.listing import Listing

_HEAD_BYTES = 2**16
_CHANCE = 1e-6  # below which a file of nothing but nulls is no accident


def read(listing: Listing, expected: ExpectedColumns, flaws: Flaws) -> DataFrame:
    """Read the listed JSON files.

    One scan finds the types. With several files, another finds the keys that a file lacks.
    """
    paths = listing.paths
    if not listing.location.option("lineSep", "encoding"):
        _check_multiline(paths, is_multiline=listing.location.is_on("multiLine"))

    # Without FAILFAST a broken line becomes a row of nulls.
    inferred = listing.load(listing.reader(mode="FAILFAST"), paths).schema
    in_path = [column.name_in_spark for column in listing.partitioning.columns]
    fields = [field for field in inferred if not names.has(in_path, field.name)]
    rows = listing.load(listing.reader(mode="FAILFAST"), paths, fields)
    keys = [field.name for field in fields]
    rows = rows.select(*map(named, keys), *listing.partition_columns.values())

    needed = [key for key in keys if expected.needs(key)]
    if len(paths) > 1 and needed:
        flaws.lacking = _files_lacking(rows, needed)
    return rows


def _check_multiline(paths: Sequence[str], *, is_multiline: bool) -> None:
    """Refuse files whose first line does not fit Spark's option `multiLine`.

    Without the option Spark fails by itself, so one file is enough to find the cause.
    """
    for path, head in heads(paths if is_multiline else paths[:1], _HEAD_BYTES):
        first_line, _, rest = head.strip().partition(b"\n")
        if not rest:
            continue
        try:
            json.loads(first_line)
        except ValueError:
            if is_multiline:
                continue
            raise InputError(
                f"The first line of {path} is not a whole JSON value.\n"
                "If the file is one indented array or object, set input.options.multiLine=true."
            ) from None
        if is_multiline:
            raise InputError(
                f"{path} holds a JSON value on each line, and with multiLine Spark would read only "
                "the first.\nLeave out input.options.multiLine."
            )


def _files_lacking(rows: DataFrame, keys: Sequence[str]) -> dict[str, list[str]]:
    """Scan the rows, and map each key to the files in which it never appears.

    Writers may leave out the key of a null, so a file counts only if the other files' share of
    nulls cannot explain it.
    """
    n_values = F.array(*(F.count(named(key)) for key in keys)).alias("n_values")
    by_file = rows.groupBy(F.input_file_name().alias("uri"))
    files = by_file.agg(F.count("*").alias("n_rows"), n_values).collect()
    lacking = {}
    for index, key in enumerate(keys):
        n_filled = sum(file.n_values[index] for file in files)
        n_rows = sum(file.n_rows for file in files if file.n_values[index])
        null_share = (n_rows - n_filled + 1) / (n_rows + 2)
        suspects = [
            plain_path(file.uri)
            for file in files
            if not file.n_values[index] and null_share**file.n_rows < _CHANCE
        ]
        spelt = json.dumps(key, ensure_ascii=False).encode()
        lacking[key] = [path for path, head in heads(suspects, _HEAD_BYTES) if spelt not in head]
    return lacking
