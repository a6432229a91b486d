"""A folder whose contents no other user can choose. The superuser is trusted."""

from __future__ import annotations

import os
import shlex
import stat
import sys
from contextlib import suppress
from pathlib import Path


class NotPrivate(Exception):
    """Says why another user could change the folder."""


def private_folder(folder: Path) -> Path:
    """The folder's real path, once it and its parents are made, if need be, and checked.

    Each is checked before the next is looked up in it, so none can be swapped afterwards.
    """
    folder = Path(os.path.realpath(folder))
    for path in (*reversed(folder.parents), folder):
        if not os.path.lexists(path):
            with suppress(FileExistsError):
                path.mkdir(mode=0o700)
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(path)
        if _is_foreign(status):
            raise NotPrivate(f"{path} belongs to another user")
        # In a sticky folder, such as /tmp, only an entry's owner can rename it.
        if _is_writable_by_others(status) and (
            path == folder or not (status.st_mode & stat.S_ISVTX or _has_own_group(path, status))
        ):
            command = f"chmod go-w {shlex.quote(str(path))}"
            raise NotPrivate(f"other users can write to {path} (`{command}` would stop that)")
    return folder


def is_private(status: os.stat_result) -> bool:
    return not (_is_foreign(status) or _is_writable_by_others(status))


# Windows has access lists instead of these, and keeps a user's cache private by itself.
def _is_foreign(status: os.stat_result) -> bool:
    return sys.platform != "win32" and status.st_uid not in (os.geteuid(), 0)


def _is_writable_by_others(status: os.stat_result) -> bool:
    return sys.platform != "win32" and bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _has_own_group(path: Path, status: os.stat_result) -> bool:
    """Whether the only other writer is the user's one-member group, as under a umask of 002."""
    import grp
    import pwd

    with suppress(AttributeError, OSError):
        if "system.posix_acl_access" in os.listxattr(path):  # The group's bits then cover others.
            return False
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(status.st_gid)
    except KeyError:
        return False
    names = {group.gr_name, *group.gr_mem}
    return not status.st_mode & stat.S_IWOTH and names == {user.pw_name}
