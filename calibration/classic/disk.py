"""Tables' folders on this machine's disks.

Hadoop lists them by starting a process for each file, and turns a rename that fails into a copy
that may stop half-way. So those operations go to the operating system instead.
"""

import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from calibration.classic.hadoop import Answer, Entry, HadoopFiles, Item
from calibration.storage.access import Access, grant_access, read_access


def files_at(location: str) -> HadoopFiles:
    """The file system of a table's path. A bare path is on Hadoop's default one."""
    files = HadoopFiles(location)
    return DiskFiles(location) if files.qualified(location).startswith("file:") else files


def resolved(path: str) -> str:
    """A path with its scheme and host, and without symbolic links if it is on this machine."""
    # Spark names an input's files in full, which needs neither the JVM nor a connector.
    is_full = re.fullmatch(r"(file:|(?!file:)\w+://[^/]+)(/(?!\.\.?(/|$))[^/]+)+/?", path)
    qualified = path if is_full else files_at(path).qualified(path)
    if qualified.startswith("file:"):
        return f"file:{os.path.realpath(qualified.removeprefix('file:'))}"
    return qualified.rstrip("/")


class DiskFiles(HadoopFiles):
    def _local(self, path: str) -> str:
        is_qualified = re.match("file:/[^/]", path)
        return (path if is_qualified else self.qualified(path)).removeprefix("file:")

    def _listed(self, folder: str) -> list[Entry]:
        with os.scandir(self._local(folder)) as found:
            paths = sorted(
                entry.path for entry in found if not re.fullmatch(r"\..*\.crc", entry.name)
            )
        return [entry for entry in map(_entry, paths) if entry]

    def entry(self, path: str) -> Entry:
        status = os.stat(self._local(path))
        return Entry(path, False, status.st_mtime, status.st_size)

    def matching(self, pattern: str) -> list[Entry]:
        statuses = self._system.globStatus(self._path(pattern)) or ()
        paths = (self._local(status.getPath().toString()) for status in statuses)
        return [entry for entry in map(_entry, paths) if entry]

    def each(self, request: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """A disk answers so soon that many requests go to each thread."""
        chunks = [items[start : start + 256] for start in range(0, len(items), 256)]
        answers = super().each(lambda chunk: [*map(request, chunk)], chunks)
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
                os.chown(member, -1, access.group)

    def is_mount_point(self, path: str) -> bool:
        local, mounts = self._local(path), Path("/proc/self/mountinfo")
        # `ismount` misses a folder of the same disk that is bound to another place.
        lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
        bound = {line.split(" ")[4].replace("\\040", " ") for line in lines}
        return os.path.ismount(local) or local in bound


def _entry(path: str) -> Entry | None:
    """None for a file that has gone since it was listed. A link that leads nowhere is an error."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if os.path.islink(path):
            raise
        return None
    return Entry(f"file:{path}", stat.S_ISDIR(status.st_mode), status.st_mtime, status.st_size)
