"""Tables' folders on this machine's disks.

Hadoop lists them by starting a process for each file, and turns a rename that fails into a copy
that may stop half-way. So those operations go to the operating system instead.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from calibration.classic.hadoop import Answer, HadoopFiles, Item
from calibration.file_status import Access, Entry, grant_access, read_access

_REQUESTS_A_THREAD = 256


def files_at(location: str) -> HadoopFiles:
    """Give the file system of a table's path. A bare path is on Hadoop's default one."""
    files = HadoopFiles(location)
    if files.qualified(location).startswith("file:"):
        return DiskFiles(location)
    return files


class DiskFiles(HadoopFiles):
    """Hadoop's local file system, with the operations that it does badly replaced."""

    def _local(self, path: str) -> str:
        """Give the path by which the operating system knows one of Hadoop's."""
        if not re.match("file:/[^/]", path):
            path = self.qualified(path)
        return path.removeprefix("file:")

    def _listed(self, folder: str) -> list[Entry]:
        local = self._local(folder)
        names = [name for name in os.listdir(local) if not re.fullmatch(r"\..*\.crc", name)]
        return _entries(os.path.join(local, name) for name in sorted(names))

    def entry(self, path: str) -> Entry:
        status = os.stat(self._local(path))
        return Entry(path, False, status.st_mtime, status.st_size)

    def matching(self, pattern: str) -> list[Entry]:
        statuses = self.java.globStatus(self._path(pattern)) or ()
        return _entries(self._local(status.getPath().toString()) for status in statuses)

    def each(self, request: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """Make a request for each item. A disk answers so soon that many go to each thread."""
        starts = range(0, len(items), _REQUESTS_A_THREAD)
        chunks = [items[start : start + _REQUESTS_A_THREAD] for start in starts]
        answers = super().each(lambda chunk: list(map(request, chunk)), chunks)
        return [answer for chunk in answers for answer in chunk]

    def read_part(self, path: str, start: int, count: int) -> bytes:
        with open(self._local(path), "rb") as file:
            file.seek(start)
            return file.read(count)

    def rename(self, source: str, target: str) -> bool:
        if os.path.isfile(self._local(source)):
            return super().rename(source, target)  # which takes its checksum file along
        os.rename(self._local(source), self._local(target))
        return True

    def access(self, path: str) -> Access | None:
        return read_access(self._local(path)) if self.exists(path) else None

    def grant(self, path: str, access: Access) -> None:
        folder = Path(self._local(path))
        grant_access(folder, access)
        if folder.stat().st_mode & stat.S_ISGID:
            # Under that bit, files made in the folder would have had its group.
            for member in folder.iterdir():
                shutil.chown(member, group=access.group)

    def is_mount_point(self, path: str) -> bool:
        return os.path.ismount(self._local(path))


def _entries(paths: Iterable[str]) -> list[Entry]:
    """Give the entries of the paths that still exist. A link that leads nowhere is an error."""
    entries = []
    for path in paths:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            if os.path.islink(path):
                raise
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        entries.append(Entry(f"file:{path}", is_folder, status.st_mtime, status.st_size))
    return entries
