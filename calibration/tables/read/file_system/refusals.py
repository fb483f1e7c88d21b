"""Refuse files that would show rows twice: backups, and the plain files of a table format."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from calibration import storage
from calibration.errors import InputError
from calibration.storage import Entry
from calibration.tables.location import folder_of

# The folders by which a table of each format is known. Iceberg's has no name of its own.
MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_WAYS_OUT = {
    "Delta": "Name that folder, leave out input.format, and choose partitions with --where.",
    "Hudi": "Set input.format=hudi, and give Spark the Hudi package.",
    "Iceberg": "Name it in its catalog, as table:catalog.db.name.",
}
_ICEBERGS_METADATA = re.compile(r"(.*)/metadata/[^/]*\.metadata\.json(\.gz)?")

_ENDING = r"\.(?:[ct]sv|txt|jsonl?|ndjson|parquet|orc)"
# What editors, browsers and upload tools leave. A bare `0.part` is data, as Dask writes it.
_LEFTOVER = re.compile(
    r"(?i).*~|~\$.*|#.*#|.*\.(bak|bkp?|backup|old|orig|te?mp|swp|sav|crdownload|filepart)\d*"
    rf"|.*{_ENDING}(\.\w+)?\.(part|partial|new|download|_?gstmp)"
)
# What a copy adds to its original's name: "a copy.csv", "Copy of a.csv", "a.csv.1" or "a.csv.gz".
_MARK_OF_A_COPY = re.compile(
    r"(?i)[ ._-]+(?:copy|bak|backup|old|orig)(?: ?\(?\d+\)?)?(?=\.)|^copy of "
    rf"|({_ENDING})[._ -].*"
)
# "a (1).csv" may be a second download of one file, or the next export.
_NUMBER_OF_A_DOWNLOAD = re.compile(r" ?\(\d+\)(?=\.)")


def refuse_backups(files: Sequence[Entry]) -> None:
    """Refuse a file that is named like a backup, an unfinished copy, or a copy of another file."""
    sizes = {file.path: file.size for file in files}
    for file in files:
        original = _MARK_OF_A_COPY.sub(r"\1", file.name)
        is_copy = original != file.name and f"{file.folder}/{original}" in sizes
        original = _NUMBER_OF_A_DOWNLOAD.sub("", file.name)
        is_download = original != file.name and sizes.get(f"{file.folder}/{original}") == file.size
        if is_copy or is_download or _LEFTOVER.fullmatch(file.name):
            raise InputError(
                f"{file.path} is named like a backup or an unfinished copy, so its rows may be "
                "read twice.\nMove it out of the input, or name the other files with a glob. If it "
                "does belong to the input, rename it."
            )


class TableFolder(NamedTuple):
    """The folder of a Delta, Iceberg or Hudi table."""

    folder: str
    format: str


def refuse_table_among(entries: Iterable[Entry]) -> None:
    """Refuse an input if one of its entries belongs to a Delta, Iceberg or Hudi table."""
    table = _table_among(entries)
    if table:
        raise _table_format_error(*table)


def refuse_table_above(paths: Sequence[str]) -> None:
    """Refuse files that lie anywhere below the folder of a Delta, Iceberg or Hudi table."""
    table = table_above(paths)
    if table:
        raise _table_format_error(*table)


def table_above(paths: Sequence[str]) -> TableFolder | None:
    """Find a table in whose folder one of some paths lies, at any depth."""
    system = storage.file_system(paths[0])
    above = set()
    for path in paths:
        while "/" in folder_of(path).replace("://", ""):
            path = folder_of(path)
            above.add(path)
    for folder in sorted(above, reverse=True):
        with suppress(OSError):  # a user may well not be allowed to look so far up
            for mark, table_format in MARKS.items():
                if system.exists(f"{folder}/{mark}"):
                    return TableFolder(folder, table_format)
            if folder.endswith("/data"):
                table = _table_among(system.entries(f"{folder_of(folder)}/metadata"))
                if table:
                    return table
    return None


def _table_among(entries: Iterable[Entry]) -> TableFolder | None:
    for entry in entries:
        if entry.name in MARKS:
            return TableFolder(entry.folder, MARKS[entry.name])
        metadata = _ICEBERGS_METADATA.fullmatch(entry.path)
        if metadata:
            return TableFolder(metadata[1], "Iceberg")
    return None


def _table_format_error(folder: str, table_format: str) -> InputError:
    """Give the error for a Delta, Iceberg or Hudi table that was named as plain files."""
    return InputError(
        f"{folder} is a table in the {table_format} format: read as plain files, it would show "
        f"rows that were deleted or replaced.\n{_WAYS_OUT[table_format]}"
    )
