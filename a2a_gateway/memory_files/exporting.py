"""Writes a memory to a folder of Markdown files, for `memory export`."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from a2a_gateway._lib.files import replace_file
from a2a_gateway._lib.text import decode_text
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL, FILE_NAME, HEADER, files_of
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.overwrite_check import require_safe_overwrite
from a2a_gateway.memory_files.remote import MemoryAdminClient

_IGNORE_FILE = f"{CONFIDENTIAL}/.gitignore"
_SUBFOLDERS = (f"{CONFIDENTIAL}/memory", CONFIDENTIAL, "memory")


class MemoryExportReport(NamedTuple):
    """The counts of an export, and the files that it changed. `--json` prints these fields."""

    entries: int
    confidential: int
    files: int
    written: list[str]
    removed: list[str]


def export_memory(remote: MemoryAdminClient, folder: Path, *, force: bool) -> MemoryExportReport:
    """Write the files that differ from an earlier export in `folder`, and remove those that are no longer needed."""
    contents = remote.contents()
    files = files_of(contents, remote.memory_id.project)
    if any(name.startswith(CONFIDENTIAL) for name in files):
        files = {_IGNORE_FILE: "*\n"} | files  # It is written first, so that git never sees the others.
    earlier = _earlier_export(folder)
    _require_free(folder, [name for name in files if name not in earlier])
    changed = {name: text for name, text in files.items() if earlier.get(name) != text}
    stale = [name for name in earlier if name not in files and name != _IGNORE_FILE]
    replaced = {name: earlier[name] for name in (*changed, *stale) if name in earlier}
    require_safe_overwrite(folder, replaced, remote, contents, force=force)
    _write(folder, changed, stale, has_confidential=_IGNORE_FILE in files)
    confidential = sum(each.confidential for each in contents.entries)
    return MemoryExportReport(len(contents.entries), confidential, len(files), list(changed), stale)


def _earlier_export(folder: Path) -> dict[str, str]:
    """Return the text of each file that has both the name and the header of an export's file."""
    if link := next((folder / name for name in _SUBFOLDERS if (folder / name).is_symlink()), None):
        raise GatewayError(f"{link} is a link, and an export writes nothing through one")
    texts = {}
    for path in sorted(path for within in (".", *_SUBFOLDERS) for path in (folder / within).glob("*")):
        name = path.relative_to(folder).as_posix()
        if (name == _IGNORE_FILE or FILE_NAME.fullmatch(name)) and path.is_file() and not path.is_symlink():
            with contextlib.suppress(ValueError):
                text = "\n".join(lines_of(decode_text(path.read_bytes())))
                if text.strip() == "*" if name == _IGNORE_FILE else text.lstrip().startswith(HEADER):
                    texts[name] = text
    return texts


def _require_free(folder: Path, names: list[str]) -> None:
    paths = [folder / name for name in names]
    taken = [each for each in paths if each.exists() or each.is_symlink()]
    taken += {parent for each in paths for parent in each.parents if parent.exists() and not parent.is_dir()}
    if taken:
        others = f" and {len(taken) - 1:,} other file{'s' * (len(taken) > 2)}" if taken[1:] else ""
        raise GatewayError(f"no export wrote {taken[0]}{others}, so nothing was written. Choose another folder.")


def _write(folder: Path, changed: dict[str, str], stale: list[str], *, has_confidential: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if has_confidential:
        (folder / CONFIDENTIAL).mkdir(mode=0o700, exist_ok=True)
        (folder / CONFIDENTIAL).chmod(0o700)
    for name, text in changed.items():
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, text.encode(), 0o600 if name.startswith(CONFIDENTIAL) else 0o644)
    for name in stale:
        (folder / name).unlink()
