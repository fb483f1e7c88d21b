"""Files through the Hadoop client in a running Spark session's JVM."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any


def _spark() -> Any:
    """pyspark's SparkContext class, if it is loaded. Asking does not import it."""
    return getattr(sys.modules.get("pyspark"), "SparkContext", None)


def is_available() -> bool:
    return getattr(_spark(), "_jvm", None) is not None


@dataclass(frozen=True)
class Entry:
    path: str
    is_folder: bool
    modified: float  # seconds since 1970

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@contextmanager
def _java_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # pyspark has several wrappers for an error in the JVM, and this module imports none.
        java = getattr(error, "java_exception", None)
        if java is None and not type(error).__module__.startswith("pyspark"):
            raise
        raise OSError(str(error) if java is None else java.toString()) from error


class HadoopFiles:
    """The file system that holds one location. Paths are plain text, not percent-encoded."""

    def __init__(self, location: str) -> None:
        apache, context = _spark()._jvm.org.apache, _spark()._active_spark_context
        self._hadoop = apache.hadoop
        self._path = self._hadoop.fs.Path
        if context:
            self._conf = context._jsc.hadoopConfiguration()
        else:  # a settings file is read before the session that it describes
            settings = apache.spark.SparkConf()
            self._conf = apache.spark.deploy.SparkHadoopUtil.get().newConfiguration(settings)
        with _java_errors():
            self._system = self._path(location).getFileSystem(self._conf)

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
    def entries(self, folder: str) -> Iterator[Entry]:
        """What a folder holds, if it exists. Each entry is fetched when it is asked for."""
        found = self._system.listStatus(self._path(folder)) if self.is_folder(folder) else ()
        return map(_entry, found)

    @_java_errors()
    def matching(self, pattern: str) -> Iterator[Entry]:
        return map(_entry, self._system.globStatus(self._path(pattern)) or ())

    @_java_errors()
    def read(self, path: str, most: int, *, decompress: bool = False) -> bytes:
        """The first `most` bytes; with `decompress`, as the file's ending says."""
        with closing(self._system.open(self._path(path))) as stream:
            codecs = self._hadoop.io.compress.CompressionCodecFactory
            codec = codecs(self._conf).getCodec(self._path(path)) if decompress else None
            with closing(codec.createInputStream(stream) if codec else stream) as source:
                return bytes(source.readNBytes(most))

    @_java_errors()
    def read_end(self, path: str, count: int) -> bytes:
        size = self._system.getFileStatus(self._path(path)).getLen()
        with closing(self._system.open(self._path(path))) as stream:
            stream.seek(size - count)
            return bytes(stream.readNBytes(count))

    @_java_errors()
    def create(self, path: str, data: bytes) -> None:
        with closing(self._system.create(self._path(path), True)) as stream:
            stream.write(data)

    @_java_errors()
    def make_folder(self, path: str) -> None:
        if not self._system.mkdirs(self._path(path)):
            raise OSError(f"cannot make the folder {path}")

    @_java_errors()
    def rename(self, source: str, target: str) -> bool:
        """Hadoop's own rename. Onto a folder that exists, it moves the source *into* it."""
        return bool(self._system.rename(self._path(source), self._path(target)))

    def replace(self, source: str, target: str) -> None:
        """Rename a file over another, which most Hadoop file systems do only in two steps."""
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


def _entry(status: Any) -> Entry:
    path = status.getPath().toString()
    return Entry(path, status.isDirectory(), status.getModificationTime() / 1000)
