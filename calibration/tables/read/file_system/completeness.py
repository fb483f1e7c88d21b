"""The check `partial` on an input's files: is it still being written, or is data passed over?

Spark reads what is in place, and passes over hidden names in silence. Both signs lie among the
entries that it does not read, so those are looked into here.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import SparkSession

from calibration.checks import FailedCheck
from calibration.classic.hadoop import Entry, HadoopFiles
from calibration.errors import counted
from calibration.names import folded
from calibration.storage import is_hidden
from calibration.tables.location import format_of
from calibration.tables.read import partitions
from calibration.tables.read.partitions import PartitionColumn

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


@dataclass(frozen=True)
class InputFolders:
    """What lies in an input's folders: the files that Spark would `read`, and the `unread` entries.

    Only the partitions that `where` chooses count, by the values of their `columns`.
    """

    session: SparkSession
    system: HadoopFiles
    format: str
    read: Sequence[Entry]
    unread: Sequence[Entry]
    columns: Sequence[PartitionColumn] = ()
    where: str | None = None

    def failed_check(self) -> FailedCheck | None:
        if unfinished := self._chosen([*self._empty_parts(), *self._signs_of_writing()]):
            sign = unfinished[0]
            state = "has no bytes" if not sign.is_folder and not sign.size else "is there"
            return FailedCheck(
                "partial",
                None,
                f"The input is still being written, or its writer has died: {sign.path} {state}.",
                "Run again once the feed is whole. If nothing is writing to it, write the feed "
                "again, or remove what was left behind.",
            )
        if data := self._chosen([*self._unread_data()]):
            return FailedCheck(
                "partial",
                None,
                f"Spark would pass over {counted(len(data), 'file')} of data, such as "
                f"{data[0].path}. It reads no name that starts with _ or a dot, and no subfolder "
                "but a partition.",
                "Rename or move what belongs to the input, and take out what does not.",
            )
        return None

    def _empty_parts(self) -> list[Entry]:
        """List the Parquet or ORC files of no bytes. One with no rows still has a footer."""
        if self.format not in ("parquet", "orc"):
            return []
        return [file for file in self.read if not file.size and self._is_data(file)]

    def _signs_of_writing(self) -> Iterator[Entry]:
        by_path = {entry.path: entry for entry in self.unread}
        for entry in self.unread:
            if _ARRIVING.fullmatch(entry.name):
                yield entry
            elif entry.name.startswith("_started_"):  # as Databricks marks a write
                if entry.path.replace("/_started_", "/_committed_") not in by_path:
                    yield entry
            elif _RUNNING_JOB.fullmatch(entry.name):
                inside = self._below(entry)
                success = by_path.get(f"{entry.folder}/_SUCCESS")
                has_ended = success is not None and success.modified >= entry.modified
                if any(map(_holds_rows, inside)) or not has_ended:
                    yield from [entry, *inside]  # what is inside shows the partitions
            elif _STAGING.fullmatch(entry.name):
                yield from filter(_holds_rows, self._below(entry))

    def _unread_data(self) -> Iterator[Entry]:
        for entry in self.unread:
            if _NO_DATA.fullmatch(entry.name):
                continue
            if not entry.is_folder:
                files = [entry]
            elif entry.name.startswith("."):  # such as .Trash, .snapshot or .git
                continue
            else:
                files = self._below(entry)
            if _LEAFCALS_FILES.isdisjoint(file.name for file in files):
                yield from (file for file in files if file.size and self._is_data(file))

    def _is_data(self, file: Entry) -> bool:
        """Whether a file's name says that it has the input's format."""
        if file.is_folder:
            return False
        if self.format in ("parquet", "orc"):
            return bool(_TYPED_PART.fullmatch(file.name))
        return format_of(file.name) == self.format

    def _below(self, top: Entry) -> list[Entry]:
        """List all that lies below a folder, hidden or not, as far as this user may look."""
        found: list[Entry] = []
        level = [top]
        with suppress(OSError):
            while folders := [entry.path for entry in level if entry.is_folder]:
                listed = self.system.each(self.system.entries, folders)
                level = [entry for entries in listed for entry in entries]
                found += level
        return found

    def _chosen(self, entries: list[Entry]) -> list[Entry]:
        """Keep the entries that lie in a partition which `where` may want."""
        if not entries or not self.columns or not self.where:
            return entries
        values = [self._partition_of(entry) for entry in entries]
        chosen, _ = partitions.choose(self.session, self.columns, sorted(set(values)), self.where)
        return [entry for entry, own in zip(entries, values, strict=True) if own in chosen]

    def _partition_of(self, entry: Entry) -> partitions.Values:
        """Give the values in an entry's path. A column that the path does not name is null."""
        named = partition_folders(entry.path if entry.is_folder else entry.folder)
        return tuple(named.get(folded(column.name), partitions.NULL) for column in self.columns)


def partition_folders(path: str) -> dict[str, str]:
    """Give the `key=value` folders of a path, by their folded keys.

    >>> partition_folders("feed/_temporary/0/Day=2024-01-31")
    {'day': '2024-01-31'}
    """
    pairs = (name.partition("=") for name in path.split("/"))
    return {folded(unquote(key)): value for key, equals, value in pairs if equals}


def _holds_rows(entry: Entry) -> bool:
    return not entry.is_folder and not is_hidden(entry.name)
