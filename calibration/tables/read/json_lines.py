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
_CHANCE = 1e-6


def read(listing: Listing, expected: ExpectedColumns, flaws: Flaws) -> DataFrame:
    """One scan finds the types, and with several files another finds the keys that a file lacks."""
    paths = [file.path for file in listing.files]
    is_whole_files = listing.location.is_on("multiLine")
    if not listing.location.option("lineSep", "encoding"):
        for path in paths if is_whole_files else paths[:1]:
            _check_lines(path, listing.head(path, _HEAD_BYTES), is_whole_files=is_whole_files)

    # Without FAILFAST a broken line becomes a row of nulls.
    found = listing.open(listing.reader(mode="FAILFAST").format("json"), paths).schema
    in_path = [column.name_in_spark for column in listing.columns]
    fields = [field for field in found if not names.has(in_path, field.name)]
    rows = listing.load(listing.reader(mode="FAILFAST").format("json"), paths, fields)
    needed = [f.name for f in fields if expected.needs(f.name)]
    if len(paths) > 1 and needed:
        _note_lacking(listing, rows, needed, flaws)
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


def _note_lacking(listing: Listing, rows: DataFrame, needed: list[str], flaws: Flaws) -> None:
    """Note the files in which a key never stands.

    Writers may leave out the key of a null, so a file counts only if the other files' share of
    nulls cannot explain it.
    """
    counts = F.array(*(F.count(named(name)) for name in needed))
    by_file = rows.groupBy(F.input_file_name()).agg(F.count("*"), counts).collect()
    for place, name in enumerate(needed):
        n_filled = sum(filled[place] for _, _, filled in by_file)
        n_rows = sum(size for _, size, filled in by_file if filled[place])
        null_share = (n_rows - n_filled + 1) / (n_rows + 2)
        without = (
            plain_path(file)
            for file, size, filled in by_file
            if not filled[place] and null_share**size < _CHANCE
        )
        key = json.dumps(name, ensure_ascii=False).encode()
        flaws.lacking[name] = [
            path for path in without if key not in listing.head(path, _HEAD_BYTES)
        ]
