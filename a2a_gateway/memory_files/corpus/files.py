"""Finds the files of a folder that become documents, and reads their text."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from a2a_gateway._lib.text import decode_text
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.confidential_folder import confidential_folder_of
from a2a_gateway.skills.memory.documents import DocumentPath

OVER_THE_LIMIT = "over document_bytes"
_HIDDEN, _DEPENDENCIES = NOT_LOOKED_AT = "hidden", "dependency folder"
_DEPENDENCY_FOLDERS = {"node_modules", "bower_components", "site-packages", "__pycache__", "venv"}


class CorpusFile(NamedTuple):
    """A file that is to become a document."""

    path: str
    """The document's path in the corpus."""
    file: Path
    is_confidential: bool = False
    """Whether the file is in an export's confidential folder."""


class OmittedFile(NamedTuple):
    """A file that does not become a document, and the reason."""

    path: str
    state: Literal["skipped", "refused"]
    """A refused file looks like a document, so someone should mend it."""
    problem: str


def name_of(named: Path, given: str | None) -> str:
    """Return the name that begins a folder's document paths. `.` has its folder's name, and a link has its own."""
    if given:
        return given
    if name := Path(os.path.normpath(named.absolute())).name:
        return name
    raise GatewayError(f"{named} has no name for its documents' paths to begin with; give it one with --as")


def find(named: Iterable[Path], name: str | None, project: str) -> tuple[list[CorpusFile], list[OmittedFile]]:
    """Walk the named files and folders. A path that is named is taken even if it is hidden or a link."""
    sources: dict[str, CorpusFile] = {}
    left_out: dict[OmittedFile, None] = {}
    for top in named:
        for each in _walk(name_of(top, name), top, top.stat().st_mode):
            found = _labelled(each, project) if isinstance(each, CorpusFile) else each
            if isinstance(found, OmittedFile):
                left_out[found] = None
            elif not (other := sources.setdefault(found.path, found)).file.samefile(found.file):
                both = f"{other.file} and {found.file}"
                raise GatewayError(f"{both} would both be the document {found.path}; add a folder that holds both")
    return list(sources.values()), list(left_out)


def _labelled(source: CorpusFile, project: str) -> CorpusFile | OmittedFile:
    try:
        folder = confidential_folder_of(source.file)
    except ValueError as error:
        return OmittedFile(source.path, "refused", str(error))
    if folder and folder.project not in (None, project):
        return OmittedFile(source.path, "skipped", "confidential in another project")
    return source._replace(is_confidential=bool(folder))


def _walk(path: str, file: Path, mode: int) -> Iterator[CorpusFile | OmittedFile]:
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        yield OmittedFile(path, "skipped", "symbolic link" if stat.S_ISLNK(mode) else "special file")
    elif problem := _problem_in_name(path):
        yield OmittedFile(os.fsencode(path).decode(errors="backslashreplace"), "refused", f"{problem}; rename it")
    elif stat.S_ISREG(mode):
        yield CorpusFile(path, file)
    else:
        try:
            members = [(each, each.lstat().st_mode) for each in sorted(file.iterdir())]
        except OSError as error:
            yield OmittedFile(path, "refused", f"the folder cannot be read: {error.strerror}")
            return
        for member, its_mode in members:
            its_path = f"{path}/{member.name}"
            if member.name.startswith("."):
                yield OmittedFile(its_path, "skipped", _HIDDEN)
            elif stat.S_ISDIR(its_mode) and _holds_dependencies(member):
                yield OmittedFile(its_path, "skipped", _DEPENDENCIES)
            else:
                yield from _walk(its_path, member, its_mode)


def _holds_dependencies(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "CACHEDIR.TAG", *(("modules.txt", "autoload.php") if folder.name == "vendor" else ()))
    return folder.name in _DEPENDENCY_FOLDERS or any(os.path.lexists(folder / mark) for mark in marks)


def _problem_in_name(path: str) -> str | None:
    try:
        path.encode()
        msgspec.convert(path, DocumentPath)
    except UnicodeEncodeError:
        return "its name is not UTF-8"
    except msgspec.ValidationError:
        return "its path is over 512 characters, starts with a space or holds a control character"
    return None


def text_of(source: CorpusFile, max_bytes: int) -> str | OmittedFile:
    try:
        with source.file.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        return OmittedFile(source.path, "refused", f"it cannot be read: {error.strerror}")
    binary = OmittedFile(source.path, "skipped", "binary") if b"\0" in content else None
    if len(content) > max_bytes:
        return binary or OmittedFile(source.path, "skipped", OVER_THE_LIMIT)
    try:
        text = decode_text(content)
    except ValueError as error:
        return binary or OmittedFile(source.path, "refused", str(error))
    return text if "\n" in text else text.replace("\r", "\n")  # Claims cite lines, and old Macs end lines with CR.
