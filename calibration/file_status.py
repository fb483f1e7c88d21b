"""Who may use a file or folder on this machine, so that its replacement can be as private."""

import os
import stat
from contextlib import suppress
from typing import Any, NamedTuple

_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")


class Access(NamedTuple):
    """Each field is in its file system's own form. `extended` holds the access control lists."""

    owner: Any
    group: Any
    mode: Any
    extended: Any


def read_access(path: str | os.PathLike[str]) -> Access:
    present = os.listxattr(path) if hasattr(os, "listxattr") else []
    lists = {name: os.getxattr(path, name) for name in _ACCESS_LISTS if name in present}
    status = os.stat(path)
    return Access(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), lists)


def grant_access(path: str | os.PathLike[str], access: Access) -> None:
    """Give a file or folder another's owner, group, mode and lists, as far as this user may.

    A user who is not in that group cannot keep it. Its rights must not then pass to the user's own
    group, which gets only what everyone has.
    """
    mode = access.mode
    try:
        if os.stat(path).st_gid != access.group:
            os.chown(path, -1, access.group)
    except OSError:
        of_everyone = mode & stat.S_IRWXO
        mode = mode & ~(stat.S_IRWXG | stat.S_ISGID) | of_everyone << 3
    for name, value in access.extended.items():
        os.setxattr(path, name, value)
    if stat.S_IMODE(os.stat(path).st_mode) != mode:  # some mounts have one mode, and refuse chmod
        os.chmod(path, mode)
    with suppress(OSError):  # only a superuser may give a file away
        os.chown(path, access.owner, -1)
