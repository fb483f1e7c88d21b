"""Read, and atomically write, one file at a path or URI.

A bare path or a `file:` URI is on this machine. Any other URI goes through Hadoop where a classic
Spark session runs, so that the cluster's schemes and credentials work, and else through pyarrow.
"""

import os
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Protocol, TypeAlias
from urllib.parse import unquote

from calibration import limits
from calibration.errors import InputError, first_line, option
from calibration.outages import is_outage
from calibration.storage import registry
from calibration.storage.access import Access
from calibration.storage.arrow import ArrowFiles

if TYPE_CHECKING:
    from calibration.classic.hadoop import HadoopFiles

PathOrUri: TypeAlias = str | os.PathLike[str]


class _Files(Protocol):
    """A file system. Every failure is an OSError; a FileExistsError, for want of `replace`."""

    writes_files_whole: bool  # as an object store does, where a rename would be the weaker way

    def exists(self, path: str) -> bool: ...
    def is_folder(self, path: str) -> bool: ...
    def names_in(self, folder: str) -> list[str]: ...
    def read(self, path: str, most: int) -> bytes: ...
    def create(self, path: str, data: bytes, *, replace: bool = True) -> None: ...
    def create_like(self, path: str, data: bytes, access: Access) -> None: ...
    def access(self, path: str) -> Access | None: ...
    def move(self, source: str, target: str, *, replace: bool) -> None: ...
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


def names_in(folder: PathOrUri) -> list[str]:
    with _files(folder, "list") as (files, path):
        return files.names_in(path)


def read(location: PathOrUri, what: str, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes. `what` names it in messages."""
    with _files(location, f"read the {what}") as (files, path):
        if not files.exists(path):
            place = "." if is_remote(location) else f": it means {path} on the driver's own disk."
            raise InputError(f"The {what} {location} does not exist.\nCheck the path{place}")
        data = files.read(path, limit + 1)
    limits.check(len(data), limit, f"bytes in the {what} {location}", "Check the path.")
    return data


def head(location: PathOrUri, most: int) -> bytes:
    """Read a file's first bytes."""
    with _files(location, "read") as (files, path):
        return files.read(path, most)


def access_of(location: PathOrUri) -> Access | None:
    """Say who may use a file. None if it does not exist, or its store keeps no modes."""
    with _files(location, "reach") as (files, path):
        return files.access(path)


def write(
    location: PathOrUri, data: bytes, *, replace: bool = True, access: Access | None = None
) -> None:
    """A reader never sees half a file. Without `replace`, of two writers at once one is refused."""
    with staged(location, data, replace=replace, access=access) as commit:
        commit()


@contextmanager
def staged(
    location: PathOrUri, data: bytes, *, replace: bool = True, access: Access | None = None
) -> Iterator[Callable[[], None]]:
    """Write a file beside its place, and give the function that puts it there.

    It gets the mode and group of the file that it replaces, or else `access`.
    """
    with _files(location, "write") as (files, path):
        if files.is_folder(path):
            raise InputError(f"{location} is a folder.\nGive the path of a file.")
        access = files.access(path) or access
    aside = f"{path.rpartition('/')[0]}/.leafcal-{uuid.uuid4().hex}"

    def commit() -> None:
        with blaming(location, "write"):
            try:
                if files.writes_files_whole:
                    files.create(path, data, replace=replace)
                else:
                    files.move(aside, path, replace=replace)
            except FileExistsError:
                raise refuse_to_replace(location) from None

    try:
        with blaming(location, "write"):
            if access:
                files.create_like(aside, data, access)
            else:  # on an object store this only shows that writing works
                files.create(aside, b"" if files.writes_files_whole else data)
        yield commit
    finally:
        with suppress(OSError):
            files.delete(aside)


def write_folder(
    folder: PathOrUri, contents: Mapping[str, bytes], first: Callable[[], object] = lambda: None
) -> None:
    """Write files aside, do what must come `first`, and then put them in a folder.

    The last file vouches for the others: it is removed, and comes back when all are new.
    """
    with ExitStack() as stack:
        commits = [
            stack.enter_context(staged(join(folder, name), contents[name])) for name in contents
        ]
        first()
        delete(join(folder, [*contents][-1]))
        for commit in commits:
            commit()


def delete(location: PathOrUri) -> None:
    """Remove a file, if it is there."""
    with _files(location, "remove") as (files, path):
        if files.exists(path):
            files.delete(path)


def refuse_overlap(
    written: Iterable[PathOrUri], read: Iterable[PathOrUri], *, may_hide: bool = True
) -> None:
    """Refuse to write a file over an input, or into one unless it hides from readers there."""
    inputs = set(map(_one_spelling, read))
    for location in written:
        path = _one_spelling(location)
        while "/" in path:
            if path in inputs:
                raise InputError(
                    f"{location} overlaps {path}, which this run uses.\nWrite it somewhere else."
                )
            path, _, name = path.rpartition("/")
            if may_hide and is_hidden(name) and path in inputs:
                break


def _one_spelling(location: PathOrUri) -> str:
    text = os.fspath(location)
    if not is_remote(text):
        return os.path.realpath(local_path(text))
    files = None if re.match(r"[\w+.-]+://[^/]", text) else _in_hadoop(text)
    return (files.qualified(text) if files else text).rstrip("/")


def refuse_to_replace(location: PathOrUri) -> InputError:
    return InputError(
        f"{location} already exists.\n"
        f"Choose another path, or replace it with {option('overwrite', True)}."
    )


@contextmanager
def _files(location: PathOrUri, action: str) -> Iterator[tuple[_Files, str]]:
    text = os.fspath(location)
    if registry.is_its_uri(text):
        raise InputError(
            f"Cannot {action} {location}: leafcal only reads models from MLflow's registry.\n"
            "To put one there, export it with the format mlflow, and register that folder."
        )
    with blaming(location, action):
        if not is_remote(text):
            yield ArrowFiles.of(local_path(text))
        elif files := _in_hadoop(text):
            yield files, text
        else:
            yield ArrowFiles.of(text)


def _in_hadoop(uri: str) -> "HadoopFiles | None":
    """No JVM runs before pyspark is imported, and a process that only scores may lack it."""
    if not sys.modules.get("pyspark"):
        return None
    from calibration.classic import jvm
    from calibration.classic.hadoop import HadoopFiles

    return HadoopFiles(uri) if jvm.is_launched() else None


@contextmanager
def blaming(location: PathOrUri, action: str) -> Iterator[None]:
    """A failure is the user's to mend, unless the store is down."""
    try:
        yield
    except OSError as error:
        if is_outage(error):
            raise
        raise InputError(f"Cannot {action} {location}: {first_line(error)}") from error


def is_hidden(name: str) -> bool:
    """Whether Spark passes over a file or folder of this name."""
    return bool(re.fullmatch(r"\..*|_[^=]*|.*\._COPYING_", name, re.DOTALL))
