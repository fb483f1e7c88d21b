"""Read, and atomically write, one file at a path or URI.

A bare path or a `file:` URI is on this machine. Any other URI goes through Hadoop where a classic
Spark session runs, so that the cluster's schemes and credentials work, and else through pyarrow.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeAlias
from urllib.parse import unquote

from calibration import limits
from calibration.errors import InputError, first_line
from calibration.storage import hadoop, registry
from calibration.storage.arrow import ArrowFiles
from calibration.storage.outages import is_outage

PathOrUri: TypeAlias = str | os.PathLike[str]


class _Files(Protocol):
    """A file system. Every failure is an OSError."""

    writes_files_whole: bool  # as an object store does, where a rename would be the weaker way

    def exists(self, path: str) -> bool: ...
    def is_folder(self, path: str) -> bool: ...
    def read(self, path: str, most: int) -> bytes: ...
    def create(self, path: str, data: bytes) -> None: ...
    def replace(self, source: str, target: str) -> None: ...
    def delete(self, path: str) -> None: ...


def is_remote(location: PathOrUri) -> bool:
    return bool(re.match(r"(?!file:|models:/)[A-Za-z][A-Za-z0-9+.-]+:/", os.fspath(location)))


def local_path(location: PathOrUri) -> str:
    """The absolute path of a location that is not remote."""
    text = os.fspath(location)
    if text.startswith("file:"):
        text = unquote(re.sub(r"^file:(//(localhost)?)?", "", text))
    return os.path.abspath(os.path.expanduser(text))


def as_uri(location: PathOrUri) -> str:
    """For Hadoop, to which a bare path may be on another machine."""
    return os.fspath(location) if is_remote(location) else f"file:{local_path(location)}"


def join(folder: PathOrUri, name: str) -> str:
    return f"{os.fspath(folder).rstrip('/')}/{name}"


def exists(location: PathOrUri) -> bool:
    with _files(location, "reach") as (files, path):
        return files.exists(path)


def is_folder(location: PathOrUri) -> bool:
    with _files(location, "reach") as (files, path):
        return files.is_folder(path)


def read(location: PathOrUri, what: str, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes. `what` names it in messages."""
    with _files(location, f"read the {what}") as (files, path):
        if not files.exists(path):
            raise InputError(f"The {what} {location} does not exist.\nCheck the path.")
        data = files.read(path, limit + 1)
    limits.check(len(data), limit, f"bytes in the {what} {location}", "Check the path.")
    return data


def write(location: PathOrUri, data: bytes) -> None:
    """Write beside the target and rename, so that a reader never sees half a file."""
    with _files(location, "write") as (files, path):
        if files.is_folder(path):
            raise InputError(f"{location} is a folder.\nGive the path of a file.")
        if files.writes_files_whole:
            files.create(path, data)
            return
        aside = f"{path.rpartition('/')[0]}/.leafcal-{uuid.uuid4().hex}"
        try:
            files.create(aside, data)
            files.replace(aside, path)
        except BaseException:
            with suppress(OSError):
                files.delete(aside)
            raise


@contextmanager
def _files(location: PathOrUri, action: str) -> Iterator[tuple[_Files, str]]:
    text = os.fspath(location)
    try:
        if registry.is_its_uri(text):
            raise InputError(
                f"Cannot {action} {location}: leafcal only reads models from MLflow's registry.\n"
                "To put one there, export it with the format mlflow, and register that folder."
            )
        if not is_remote(text):
            yield ArrowFiles.of(local_path(text))
        elif hadoop.is_available():
            yield hadoop.HadoopFiles(text), text
        else:
            yield ArrowFiles.of(text)
    except OSError as error:
        if is_outage(error):
            raise
        raise InputError(f"Cannot {action} {location}: {first_line(error)}") from error
