"""Know the folder of a Delta, Iceberg or Hudi table, whose files also hold replaced rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from calibration.errors import InputError
from calibration.storage.hadoop import Entry, HadoopFiles

_MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_WAYS_OUT = {
    "Delta": "Name that folder, leave out input.format, and choose partitions with --where.",
    "Hudi": "Set input.format=hudi, and give Spark the Hudi package.",
    "Iceberg": "Name it in its catalog, as table:catalog.db.name.",
}


def refuse(system: HadoopFiles, roots: Sequence[Entry], below: Sequence[Entry]) -> None:
    """Refuse an input that holds such a table, or that is part of one."""
    for folder, kind in _tables(system, roots, below):
        raise InputError(
            f"{folder} is a table in the {kind} format: read as plain files, it would show rows "
            f"that were deleted or replaced.\n{_WAYS_OUT[kind]}"
        )


def _tables(
    system: HadoopFiles, roots: Sequence[Entry], below: Sequence[Entry]
) -> Iterator[tuple[str, str]]:
    for entry in below:
        if entry.name in _MARKS:
            yield entry.folder, _MARKS[entry.name]
        elif entry.folder.endswith("/metadata") and _is_icebergs(entry):
            yield entry.folder.removesuffix("/metadata"), "Iceberg"
    # A glob may match thousands of folders, which seldom lie in different tables.
    for path in {roots[0].path, roots[-1].path}:
        folder, _, name = path.rpartition("/")
        while "/" in folder.replace("://", ""):
            with suppress(OSError):  # a user may well not be allowed to look above the input
                for mark, kind in _MARKS.items():
                    if system.exists(f"{folder}/{mark}"):
                        yield folder, kind
                if name == "data" and any(map(_is_icebergs, system.entries(f"{folder}/metadata"))):
                    yield folder, "Iceberg"
            folder, _, name = folder.rpartition("/")


def _is_icebergs(entry: Entry) -> bool:
    return entry.name.endswith((".metadata.json", ".metadata.json.gz"))
