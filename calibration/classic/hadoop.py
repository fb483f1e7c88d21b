"""Files through the Hadoop client in a running Spark session's JVM."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from calibration.classic import jvm
from calibration.storage import is_hidden
from calibration.storage.access import Access

Item = TypeVar("Item")
Answer = TypeVar("Answer")
# Any other is taken for an object store, as that way of committing is safe everywhere.
_TRUE_FILE_SYSTEMS = ("file", "hdfs", "viewfs", "webhdfs", "swebhdfs")
_REQUESTS_AT_ONCE = 16
_STATUS = re.compile(
    r"\{path=(.*?); isDirectory=(true|false)(?:; length=(\d+))?.*?; modification_time=(-?\d+)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Entry:
    path: str
    is_folder: bool
    modified: float  # seconds since 1970
    size: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


@contextmanager
def _java_errors() -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        java = getattr(error, "java_exception", None)
        text = str(error) if java is None else java.toString()
        if re.match(r"[\w.]+\.(FileAlreadyExists|RemoteFileChanged)Exception", text):
            raise FileExistsError(text) from error
        if text.startswith("java.io.FileNotFoundException"):
            raise FileNotFoundError(text) from error
        raise OSError(text) from error


def _once_each(entries: Sequence[Entry]) -> list[Entry]:
    """Azure's connector can list a folder twice: for its marker, and for the files in it."""
    return list({entry.path: entry for entry in entries}.values())


def has_connector(uri: str) -> bool:
    file_system = jvm.java().org.apache.hadoop.fs.FileSystem
    try:
        file_system.getFileSystemClass(uri.partition(":")[0], jvm.hadoop_conf())
    except Py4JJavaError:
        return False
    return True


class HadoopFiles:
    """The file system that holds one location. Paths are plain text, not percent-encoded."""

    def __init__(self, location: str) -> None:
        apache, self._conf = jvm.java().org.apache, jvm.hadoop_conf()
        self._hadoop, self._as_text = apache.hadoop, apache.commons.lang3.ArrayUtils.toString
        self._path = self._hadoop.fs.Path
        try:
            with _java_errors():
                self._system = self._path(location).getFileSystem(self._conf)
        except OSError as error:
            if "S3AFileSystem not found" not in str(error):
                raise
            version = self._hadoop.util.VersionInfo.getVersion()
            raise OSError(
                "Spark has no S3 connector: "
                f"add org.apache.hadoop:hadoop-aws:{version} to spark.jars.packages"
            ) from error
        self.scheme = str(self._system.getUri().getScheme())
        self.renames_folders_at_once = self.scheme in _TRUE_FILE_SYSTEMS
        self.writes_files_whole = self.scheme in ("s3", "s3a", "gs")

    @property
    def class_name(self) -> str:
        return str(self._system.getClass().getName())

    @property
    def settings(self) -> Any:
        """Hadoop's settings, as this file system has them: a bucket's own ones win."""
        return self._system.getConf()

    def setting(self, key: str) -> str | None:
        return self.settings.getTrimmed(key) or None

    @_java_errors()
    def secret(self, key: str) -> str | None:
        """The same for one that may lie in a credential store."""
        characters = self.settings.getPassword(key)
        return "".join(characters or ()).strip() or None

    @_java_errors()
    def qualified(self, path: str) -> str:
        """The path with its scheme and host, and no `..`."""
        return str(self._system.makeQualified(self._path(path)).toString())

    @_java_errors()
    def exists(self, path: str) -> bool:
        return bool(self._system.exists(self._path(path)))

    @_java_errors()
    def is_folder(self, path: str) -> bool:
        return bool(self._system.isDirectory(self._path(path)))

    @_java_errors()
    def entry(self, path: str) -> Entry:
        """A file, under the name that it was asked for by."""
        status = self._system.getFileStatus(self._path(path))
        return Entry(path, False, status.getModificationTime() / 1000, status.getLen())

    def names_in(self, folder: str) -> list[str]:
        return [entry.name for entry in self.entries(folder)]

    @_java_errors()
    def entries(self, folder: str) -> list[Entry]:
        """What a folder holds, if it exists."""
        try:
            return self._listed(folder) if self.is_folder(folder) else []
        except OSError:
            if self.is_folder(folder):
                raise
            return []  # another run has just removed it

    @_java_errors()
    def _listed(self, folder: str) -> list[Entry]:
        return _once_each(self._as_entries(self._system.listStatus(self._path(folder))))

    @_java_errors()
    def matching(self, pattern: str) -> list[Entry]:
        found = self._system.globStatus(self._path(pattern))
        return _once_each(self._as_entries(found)) if found else []

    def _as_entries(self, statuses: Any) -> list[Entry]:
        """Read the text of a Java array if it will do: each status would cost four calls."""
        found = [
            Entry(path, is_folder == "true", int(modified) / 1000, int(size or 0))
            for path, is_folder, size, modified in _STATUS.findall(self._as_text(statuses))
        ]
        if len(found) == len(statuses) and all(entry.modified for entry in found):
            return found
        # A status that wraps another, as viewfs's does, prints zeros.
        return [
            Entry(
                status.getPath().toString(),
                status.isDirectory(),
                status.getModificationTime() / 1000,
                status.getLen(),
            )
            for status in statuses
        ]

    def walk(self, folders: Sequence[str]) -> list[Entry]:
        """All that lies below these folders, but for what is inside a hidden one."""
        found: list[Entry] = []
        while folders:
            level = [entry for entries in self.each(self._listed, folders) for entry in entries]
            found += level
            folders = [
                entry.path for entry in level if entry.is_folder and not is_hidden(entry.name)
            ]
        return found

    def each(self, request: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """Make many requests at once, as each mostly waits for the network."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(request, items))

    def for_java(self, path: str) -> tuple[Any, Any]:
        """Hadoop's own path and configuration, for another library in the JVM."""
        return self._path(path), self._conf

    @_java_errors()
    def read(self, path: str, most: int, *, decompress: bool = False) -> bytes:
        """The first `most` bytes; with `decompress`, as the file's ending says."""
        with closing(self._system.open(self._path(path))) as stream:
            codecs = self._hadoop.io.compress.CompressionCodecFactory
            codec = codecs(self._conf).getCodec(self._path(path)) if decompress else None
            with closing(codec.createInputStream(stream) if codec else stream) as source:
                return bytes(source.readNBytes(most))

    @_java_errors()
    def read_part(self, path: str, start: int, count: int) -> bytes:
        with closing(self._system.open(self._path(path))) as stream:
            stream.seek(start)
            return bytes(stream.readNBytes(count))

    @_java_errors()
    def create(self, path: str, data: bytes, *, replace: bool = True) -> None:
        with closing(self._system.create(self._path(path), replace)) as stream:
            stream.write(data)

    @_java_errors()
    def create_like(self, path: str, data: bytes, access: Access) -> None:
        """Make a file with another's access, which it has before it holds any data."""
        with closing(self._system.create(self._path(path), True)) as stream:
            self.grant(path, access)
            stream.write(data)

    @_java_errors()
    def make_folder(self, path: str) -> None:
        if not self._system.mkdirs(self._path(path)):
            raise OSError(f"cannot make the folder {path}")

    @_java_errors()
    def rename(self, source: str, target: str) -> bool:
        """Hadoop's own rename. Onto a folder that exists, it moves the source *into* it."""
        return bool(self._system.rename(self._path(source), self._path(target)))

    def move(self, source: str, target: str, *, replace: bool) -> None:
        """Rename a file. Over another, most Hadoop file systems do that only in two steps."""
        if not replace:
            if self.exists(target) or not self.rename(source, target):
                raise FileExistsError(target) if self.exists(target) else OSError("cannot rename")
            return
        old = f"{source}.old"
        if self.exists(target) and not self.rename(target, old):
            raise OSError(f"cannot move {target} aside")
        if not self.rename(source, target):
            self.rename(old, target)
            raise OSError(f"cannot rename {source}")
        self.delete(old)

    @_java_errors()
    def delete(self, path: str, *, recursive: bool = False) -> None:
        self._system.delete(self._path(path), recursive)

    @_java_errors()
    def access(self, path: str) -> Access | None:
        """Say who may use a path. None if it does not exist, or its store keeps no modes."""
        if not self.renames_folders_at_once or not self.exists(path):
            return None
        status = self._system.getFileStatus(self._path(path))
        lists = (
            self._system.getAclStatus(self._path(path)).getEntries() if status.hasAcl() else None
        )
        return Access(status.getOwner(), status.getGroup(), status.getPermission(), lists)

    @_java_errors()
    def grant(self, path: str, access: Access) -> None:
        """Give a path another's mode, lists and group. Only a superuser could give its owner."""
        if access.extended:
            self._system.modifyAclEntries(self._path(path), access.extended)
        self._system.setPermission(self._path(path), access.mode)
        if access.group == self._system.getFileStatus(self._path(path)).getGroup():
            return
        try:
            self._system.setOwner(self._path(path), None, access.group)
        except Py4JJavaError:
            # This user is not in that group, whose rights must not pass to another.
            owner, everyone = access.mode.getUserAction(), access.mode.getOtherAction()
            mode = self._hadoop.fs.permission.FsPermission(owner, everyone, everyone)
            self._system.setPermission(self._path(path), mode)

    def is_mount_point(self, path: str) -> bool:
        """Or the top of a bucket, which has no folder above it to stage in either."""
        return not self._path(path).getName()
