"""The check `partial` on an input's files: is it still being written, or is data passed over?

Spark reads what is in place, and passes over hidden names in silence. Both signs lie among the
entries that it does not read, so those are looked into here.
"""

import re
from collections.abc import Iterator, Sequence

from calibration.checks import FailedCheck
from calibration.errors import counted
from calibration.storage import Entry, is_hidden
from calibration.tables.location import format_of
from calibration.tables.read.file_system.folders import InputFolders, all_below
from calibration.tables.read.partitions import Partitioning

# Spark and Hadoop make these folders when a job starts, and remove them when it commits.
_RUNNING_JOB = re.compile(r"_temporary|\.spark-staging-.*")
# Hive, Impala and S3A's committer leave theirs behind, so these count only if they hold data.
_STAGING = re.compile(
    r"\.hive-staging.*|_(task_)?tmp\..*|_SCRATCH.*|_DYN.*|_impala_insert_staging|__magic.*"
)
# Files on their way: from `hdfs dfs -put`, distcp, Flink, azcopy and rsync.
_ARRIVING = re.compile(
    r".*\._COPYING_|\.distcp\.tmp\..*|\..*\.inprogress.*|\.azDownload-.*"
    r"|\.[^_].*\.(parquet|orc|[ct]sv|jsonl?)(\.gz)?\.((?!sha|md5)\w{6}|tmp)"
)
# Hidden names that belong to leafcal, a table format, a tool or an operating system.
_NO_DATA = re.compile(
    r"(?i).*leafcal.*|_delta_log|_change_data|_symlink.*|\.[_~#].*"
    r"|.*(metadata|manifest|schema|checkpoint|success|summary|stat(istic)?s).*"
)
# A folder that holds one of these is a report of leafcal's, or its scores.
_LEAFCALS_FILES = {"report.html", "history.html", "_LEAFCAL"}
_TYPED_PART = re.compile(r"(?i).*\.(parquet|parq|pq|orc)|[_.]?part-[^.]*")


def failed_check(
    folders: InputFolders,
    partitioning: Partitioning,
    file_format: str | None = None,
    *,
    skips_damaged_files: bool = False,
) -> FailedCheck | None:
    """Give the check `partial` if an input is not whole. Only the chosen partitions count.

    With no `file_format`, the name of the first file gives it.
    """
    entries = [*folders.files, *folders.unread]
    if entries and not file_format:
        file_format = format_of(entries[0].name)
    file_format = file_format or "parquet"

    if folders.late:
        return _unfinished(f"{folders.late[0]} has only just come")
    if file_format in ("parquet", "orc") and not skips_damaged_files:
        for file in folders.files:  # one with no rows would still have a footer
            if not file.size and _is_data(file, file_format):
                return _unfinished(f"{file.path} has no bytes")
    signs = _in_chosen_partitions(list(_signs_of_writing(folders.unread)), partitioning)
    if signs:
        return _unfinished(f"{signs[0].path} is there")

    data = _in_chosen_partitions(list(_unread_data(folders.unread, file_format)), partitioning)
    if not data:
        return None
    return FailedCheck(
        "partial",
        None,
        f"Spark would pass over {counted(len(data), 'file')} of data, such as {data[0].path}. "
        "It reads no name that starts with _ or a dot, and no subfolder but a partition.",
        "Rename or move what belongs to the input, and take out what does not.",
    )


def _unfinished(sign: str) -> FailedCheck:
    """Give the failed check `partial`, quoting a sign that the input is still being written."""
    return FailedCheck(
        "partial",
        None,
        f"The input is still being written, or its writer has died: {sign}.",
        "Run again once the feed is whole. If nothing is writing to it, write the feed "
        "again, or remove what was left behind.",
    )


def _signs_of_writing(unread: Sequence[Entry]) -> Iterator[Entry]:
    """Find the files and folders that show a writer at work, or one that has died."""
    by_path = {entry.path: entry for entry in unread}
    for entry in unread:
        if _ARRIVING.fullmatch(entry.name):
            yield entry
        elif entry.name.startswith("_started_"):  # as Databricks marks a write
            if entry.path.replace("/_started_", "/_committed_") not in by_path:
                yield entry
        elif _RUNNING_JOB.fullmatch(entry.name):
            inside = all_below(entry)
            success = by_path.get(f"{entry.folder}/_SUCCESS")
            has_ended = success is not None and success.modified >= entry.modified
            if any(map(_is_visible_file, inside)) or not has_ended:
                yield entry
                yield from inside  # whose paths show the partitions that are being written
        elif _STAGING.fullmatch(entry.name):
            yield from filter(_is_visible_file, all_below(entry))


def _unread_data(unread: Sequence[Entry], file_format: str) -> Iterator[Entry]:
    """Find the files of data among, or below, the entries that Spark passes over."""
    for entry in unread:
        is_tools_folder = entry.is_folder and entry.name.startswith(".")  # as .Trash or .git
        if is_tools_folder or _NO_DATA.fullmatch(entry.name):
            continue
        files = [entry, *all_below(entry)]
        if _LEAFCALS_FILES.isdisjoint(file.name for file in files):
            yield from (file for file in files if file.size and _is_data(file, file_format))


def _is_data(entry: Entry, file_format: str) -> bool:
    """Whether an entry is a file whose name says that it has this format."""
    if entry.is_folder:
        return False
    if file_format in ("parquet", "orc"):
        return bool(_TYPED_PART.fullmatch(entry.name))
    return format_of(entry.name) == file_format


def _is_visible_file(entry: Entry) -> bool:
    return not entry.is_folder and not is_hidden(entry.name)


def _in_chosen_partitions(entries: list[Entry], partitioning: Partitioning) -> list[Entry]:
    """Keep the entries that lie in a partition which `where` may want."""
    folders = {entry: entry.path if entry.is_folder else entry.folder for entry in entries}
    chosen = partitioning.choose(sorted(set(folders.values())))
    return [entry for entry in entries if folders[entry] in chosen]
