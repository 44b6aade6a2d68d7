"""What one process may reach, whichever system enforces it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileAccess:
    """A program's rights to files. Each path has its links resolved, and stands for all that is below it."""

    readable: frozenset[Path]
    writable: frozenset[Path]
    imported_from: frozenset[Path]
    """Folders with Python modules. Python must list them, even if that shows the names in a hidden folder below."""
    hidden: frozenset[Path]
    """Neither read nor written, whatever the above say."""
    read_only: frozenset[Path]
    """Not written, whatever the above say."""
    own_folder: Path
    """Writable, although it is among the hidden folders of all programs."""

    def reaches(self, path: Path) -> bool:
        return is_within(real(path), self.readable)


def real(path: Path | str) -> Path:
    """Unlike Path.resolve, it takes links that lead in a circle."""
    return Path(os.path.realpath(path))


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return not {path, *path.parents}.isdisjoint(folders)


def children(folder: Path) -> list[Path]:
    """None, of a file or of a folder that cannot be listed."""
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def links_to(path: Path) -> set[Path]:
    """Each link that is followed on the way to a path."""
    links, ways = set[Path](), [path]
    for way in ways:
        for step in (way, *way.parents):
            if os.path.islink(step) and (link := real(step.parent) / step.name) not in links:  # noqa: PTH114
                links.add(link)
                ways.append(link.parent / link.readlink())
    return links
