"""Look into the folders of a catalog table or a DataFrame, whose files Spark has listed itself."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
from pyspark.sql import DataFrame

from calibration.checks import FailedCheck
from calibration.classic.disk import files_at
from calibration.classic.hadoop import Entry
from calibration.names import folded
from calibration.storage import is_hidden
from calibration.storage.buckets import store_of
from calibration.tables.location import format_of
from calibration.tables.read.file_system.completeness import InputFolders, partition_folders
from calibration.tables.read.file_system.footers import parquet_metadata
from calibration.tables.read.partitions import PartitionColumn
from calibration.tables.read.source import Flaws


def of_table(
    frame: DataFrame, paths: Sequence[str], root: str, where: str | None
) -> tuple[list[Entry], Flaws]:
    """Give the files of a catalog table's chosen partitions, and what is wrong with them.

    `paths` are those files as Spark names them, and `root` is the table's folder.
    """
    folders = {path.rpartition("/")[0] for path in paths if path != root}
    listed = _listed([root, *folders - {root}])
    entries = [entry for in_folder in listed.values() for entry in in_folder]
    wanted = set(paths)
    read = [entry for entry in entries if entry.path in wanted and not entry.is_folder]
    keys = {key for entry in entries for key in partition_folders(entry.path.removeprefix(root))}
    columns = [
        PartitionColumn(field.name, field.name, field.dataType, {})
        for field in frame.schema
        if folded(field.name) in keys
    ]

    def is_unread(entry: Entry) -> bool:
        if is_hidden(entry.name):
            return True
        if not entry.is_folder or entry.folder not in folders or "=" in entry.name:
            return False
        # Spark names the files in a partition's subfolder, and yet does not read them.
        return bool(columns) or not any(f"{one}/".startswith(f"{entry.path}/") for one in folders)

    partial = _failed_check(frame, read, [*filter(is_unread, entries)], columns, where)
    return read, Flaws(partial, lacking=_files_lacking(frame, read))


def of_query(frame: DataFrame, paths: Sequence[str]) -> tuple[list[Entry], Flaws]:
    """Give the same for a DataFrame or a view, from the folders that it is known to read whole.

    Spark names the files of every partition, whichever the query chooses, so partitions are passed
    over unless there is only one.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    if len(folders) > 1:
        folders = {folder for folder in folders if "=" not in folder.rpartition("/")[2]}
    wanted = set(paths)
    read: list[Entry] = []
    unread: list[Entry] = []
    for entries in _listed([*folders]).values():
        visible = [entry for entry in entries if not entry.is_folder and not is_hidden(entry.name)]
        read += [file for file in visible if file.path in wanted]
        is_delta = any(entry.name == "_delta_log" for entry in entries)
        if not is_delta and all(file.path in wanted or not file.size for file in visible):
            unread += [entry for entry in entries if is_hidden(entry.name)]
    return read, Flaws(_failed_check(frame, read, unread, [], None))


def _files_lacking(frame: DataFrame, files: Sequence[Entry]) -> dict[str, list[str]]:
    """Give the Parquet files without a column that others hold, and that has no default."""
    filled = [file for file in files if file.size]
    if len(filled) < 2 or format_of(filled[0].name):
        return {}
    system = files_at(filled[0].path)

    def columns_of(file: Entry) -> set[str]:
        schema = parquet_metadata(system, file.path, file.size).schema.to_arrow_schema()
        return set(map(folded, schema.names))

    try:
        held = [columns_of(filled[0]), *system.each(columns_of, filled[1:])]
    except (OSError, pa.ArrowException):  # not plain Parquet, or damaged, which Spark will say
        return {}
    in_some = set.union(*held) - set.intersection(*held)
    return {
        field.name: [
            file.path
            for file, columns in zip(filled, held, strict=True)
            if folded(field.name) not in columns
        ]
        for field in frame.schema
        if folded(field.name) in in_some and "EXISTS_DEFAULT" not in field.metadata
    }


def _listed(folders: Sequence[str]) -> dict[str, list[Entry]]:
    """Give what each folder holds. Spark may reach files whose folders this user cannot list."""
    by_store: dict[str, list[str]] = defaultdict(list)
    for folder in sorted(folders):
        by_store[store_of(folder)].append(folder)
    listed: dict[str, list[Entry]] = {}
    for in_store in by_store.values():
        with suppress(OSError):
            system = files_at(in_store[0])
            listed |= zip(in_store, system.each(system.entries, in_store), strict=True)
    return listed


def _failed_check(
    frame: DataFrame,
    read: Sequence[Entry],
    unread: Sequence[Entry],
    columns: Sequence[PartitionColumn],
    where: str | None,
) -> FailedCheck | None:
    if not read and not unread:
        return None
    first = [*read, *unread][0]
    kind = format_of(first.name) or "parquet"
    system = files_at(first.path)
    folders = InputFolders(frame.sparkSession, system, kind, read, unread, columns, where)
    return folders.failed_check()
