"""File access describes the files that one process may reach, whichever system enforces it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileAccess:
    """File access is a program's permissions on files. Each path has its links resolved, and covers all below it."""

    readable: frozenset[Path]
    writable: frozenset[Path]
    imported_from: frozenset[Path]
    """Folders of Python modules. Python must list them, even if that shows the names in a hidden folder below."""
    hidden: frozenset[Path]
    """Paths that cannot be read or written, whatever the fields above allow."""
    read_only: frozenset[Path]
    """Paths that cannot be written, whatever the fields above allow."""
    own_folder: Path
    """The process's writable folder, although it is inside a folder that is hidden from all programs."""

    def reaches(self, path: Path) -> bool:
        return is_within(real(path), self.readable)


def real(path: Path | str) -> Path:
    """Resolve a path's links. Unlike Path.resolve, this accepts a loop of links."""
    return Path(os.path.realpath(path))


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return not {path, *path.parents}.isdisjoint(folders)


def children(folder: Path) -> list[Path]:
    """Return a folder's entries, or an empty list for a file or a folder that cannot be listed."""
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def links_to(path: Path) -> set[Path]:
    """Return each symbolic link that is followed when the path is resolved."""
    links, ways = set[Path](), [path]
    for way in ways:
        for step in (way, *way.parents):
            if os.path.islink(step) and (link := real(step.parent) / step.name) not in links:  # noqa: PTH114
                links.add(link)
                ways.append(link.parent / link.readlink())
    return links
