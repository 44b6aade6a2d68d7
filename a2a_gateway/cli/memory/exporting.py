"""memory export."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway._lib.files import replace_file
from a2a_gateway._lib.text import decode_text
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName
from a2a_gateway.cli.memory.printing import counted
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL, HEADER, OWN_NAME, files_of
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.overwrite_check import require_no_harm
from a2a_gateway.memory_files.remote import DEFAULT_PROJECT, MemoryAdminClient
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY

_IGNORE_FILE = f"{CONFIDENTIAL}/.gitignore"
_SUBFOLDERS = (f"{CONFIDENTIAL}/memory", CONFIDENTIAL, "memory")


def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="A new folder, or an earlier export.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier export even if it has what this memory lacks.")
    ] = False,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Write a memory as plain Markdown, fit for git. Confidential entries go into a subfolder that git ignores."""
    remote = MemoryAdminClient(context, project, memory).existing()
    contents = remote.contents()
    files = files_of(contents, project)
    if any(name.startswith(CONFIDENTIAL) for name in files):
        files = {_IGNORE_FILE: "*\n"} | files  # First, so that git never sees the others.
    earlier = _earlier_export(folder)
    _require_free(folder, [name for name in files if name not in earlier])
    changed = {name: text for name, text in files.items() if earlier.get(name) != text}
    stale = [name for name in earlier if name not in files and name != _IGNORE_FILE]
    replaced = {name: earlier[name] for name in (*changed, *stale) if name in earlier}
    require_no_harm(folder, replaced, remote, contents, force=force)
    _write(folder, changed, stale, has_confidential=_IGNORE_FILE in files)
    confidential = sum(each.confidential for each in contents.entries)
    if json:
        counts = {"entries": len(contents.entries), "confidential": confidential, "files": len(files)}
        output.show_json(counts | {"written": list(changed), "removed": stale})
        return
    output.show(
        f"Exported {counted(len(contents.entries), 'entry', 'entries')} of {remote.memory_id} to {folder}: "
        f"{counted(len(changed), 'file')} written, {len(files) - len(changed)} unchanged, {len(stale)} removed."
    )
    if confidential:
        output.say(f"Confidential entries ({confidential}) are in {folder / CONFIDENTIAL}, which git ignores.")


def _earlier_export(folder: Path) -> dict[str, str]:
    """A file is an export's own by its name and its header together."""
    if link := next((folder / name for name in _SUBFOLDERS if (folder / name).is_symlink()), None):
        raise GatewayError(f"{link} is a link, and an export writes nothing through one")
    texts = {}
    for path in sorted(path for within in (".", *_SUBFOLDERS) for path in (folder / within).glob("*")):
        name = path.relative_to(folder).as_posix()
        if (name == _IGNORE_FILE or OWN_NAME.fullmatch(name)) and path.is_file() and not path.is_symlink():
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
        others = f" and {counted(len(taken) - 1, 'other file')}" if taken[1:] else ""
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
