"""This module translates a `FileAccess` into Landlock rules.

A rule opens everything below its path, and no rule can remove a permission. So a folder with something protected below
it gets no rule, and each of its other entries gets one.
"""

import errno
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from a2a_gateway.upstream.mcp.sandbox.access import FileAccess, children
from a2a_gateway.upstream.mcp.sandbox.launcher import FileRight, landlock_version

_MIN_VERSION = 3  # In earlier versions, a program could empty any of the gateway's files with truncate(2).
_FIXES = {
    errno.ENOSYS: "use Linux 6.2 or later with Landlock built in, and a container runtime that passes its calls on",
    errno.EOPNOTSUPP: "add landlock to the kernel's lsm= boot parameter",
}
_FILTER_FIX = "allow the three landlock_* system calls in the unit's SystemCallFilter or the container's profile"

Inode = tuple[int, int]


def lack() -> tuple[str, str] | None:
    """Return why Landlock cannot be used here and the fix, or None if it can be used."""
    try:
        version = landlock_version()
    except OSError as error:
        return f"Landlock is not available ({error.strerror})", _FIXES.get(error.errno or 0, _FILTER_FIX)
    if version < _MIN_VERSION:
        return f"this kernel's Landlock, version {version}, lets a program empty any file", "use Linux 6.2 or later"
    return None


def rules_for(access: FileAccess) -> list[tuple[str, FileRight]]:
    rules: list[tuple[str, FileRight]] = [(str(access.own_folder), "write")]
    readable = set(_without(access.readable, access.hidden))
    rules += [(str(path), "read") for path in readable]
    rules += [(str(path), "write") for path in _without(access.writable, access.hidden | access.read_only)]
    # Listing a folder shows no file's content, but the permission extends to the folders below.
    listable = set(_without(access.readable, list(filter(os.path.isdir, access.hidden)))) | access.imported_from
    return rules + [(str(path), "list") for path in listable - readable]


def _without(roots: Iterable[Path], protected: Collection[Path]) -> Iterator[Path]:
    """Yield the paths that cover the roots except for what is protected.

    Paths are compared by inode, as in Landlock, so a hard link or a second mount of a protected path is left out too.
    """
    closed, above = _inodes(protected), _inodes({folder for path in protected for folder in path.parents})
    paths = [root for root in roots if not _is_below(root, closed)]
    for path in paths:
        inode = _inodes([path])
        if not inode or inode & closed or path.is_symlink():
            continue
        if inode & above:
            paths += children(path)
        else:
            yield path


def _is_below(path: Path, inodes: set[Inode]) -> bool:
    return not inodes.isdisjoint(_inodes([path, *path.parents]))


def _inodes(paths: Iterable[Path]) -> set[Inode]:
    found = set()
    for path in paths:
        with suppress(OSError):
            facts = path.lstat()
            found.add((facts.st_dev, facts.st_ino))
    return found
