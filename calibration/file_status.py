"""What a file system says of a file: its entry in a listing, and who may use it."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")


@dataclass(frozen=True)
class Entry:
    """A file or folder in a listing. Its `path` is plain text, and not percent-encoded."""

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


class Access(NamedTuple):
    """Who may use a file or folder, so that its replacement can be made as private.

    A disk gives the owner and group by number, and Hadoop by name. `lists` holds the access control
    lists, in the file system's own form.
    """

    owner: int | str
    group: int | str
    mode: int
    lists: Mapping[str, bytes]

    def mode_for_another_group(self) -> int:
        """Give the mode for a file that cannot keep its group: the group gets others' rights.

        >>> oct(Access("ann", "risk", 0o674, {}).mode_for_another_group())
        '0o644'
        """
        of_everyone = self.mode & stat.S_IRWXO
        return self.mode & ~(stat.S_IRWXG | stat.S_ISGID) | of_everyone << 3


def read_access(path: str | os.PathLike[str]) -> Access:
    """Say who may use a file or folder on this machine."""
    attributes = os.listxattr(path) if hasattr(os, "listxattr") else []
    lists = {name: os.getxattr(path, name) for name in _ACCESS_LISTS if name in attributes}
    status = os.stat(path)
    return Access(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), lists)


def grant_access(path: str | os.PathLike[str], access: Access) -> None:
    """Set a local path's owner, group, mode and ACLs, as far as this user is allowed to."""
    mode = access.mode
    try:
        if os.stat(path).st_gid != access.group:
            shutil.chown(path, group=access.group)
    except OSError:  # this user is not in that group
        mode = access.mode_for_another_group()
    for name, value in access.lists.items():
        os.setxattr(path, name, value)
    if stat.S_IMODE(os.stat(path).st_mode) != mode:  # some mounts have one mode, and refuse chmod
        os.chmod(path, mode)
    with suppress(OSError):  # only a superuser may give a file away
        shutil.chown(path, user=access.owner)
