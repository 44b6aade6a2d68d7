"""Finds the Markdown files of an import, and parses each as an export or as plain Markdown."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from a2a_gateway._lib.text import decode_text, quoted
from a2a_gateway.errors import GatewayError, Problem
from a2a_gateway.memory_files.confidential_folder import confidential_folder_of
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL
from a2a_gateway.memory_files.export_parser import header_of, read_exported
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.parsed_entries import ParsedEntry, ParsedMemory
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, read_plain_markdown

_SUFFIXES = (".md", ".markdown")
_SKIPPED_FOLDERS = (".git", ".venv", "node_modules")


class ImportFileReader:
    """Parses Markdown files into one `ParsedMemory`, merging entries that have the same id."""

    def __init__(self, project: str, entry_bytes: int) -> None:
        self._project, self._entry_bytes = project, entry_bytes
        self._by_id: dict[str, ParsedEntry] = {}
        self.parsed = ParsedMemory()
        self.files: dict[Path, Counter[str]] = {}
        """The number of entries in each file, by layer."""

    def read(self, paths: Sequence[Path]) -> ParsedMemory:
        named = {file.resolve(): (file, name) for path in paths for file, name in self._markdown_at(path)}
        if not named:
            raise GatewayError(f"there is no Markdown file in {', '.join(map(str, paths))}")
        for file, name in named.values():
            try:
                self._add(file, self._read_one(file, name))
            except ValueError as error:
                self.parsed.problems.append(Problem(str(file), str(error)))
        self.parsed.found = list(self._by_id.values())
        return self.parsed

    def _markdown_at(self, path: Path) -> Iterator[tuple[Path, str]]:
        if not path.is_dir():
            path.stat()
            if path.suffix.lower() not in _SUFFIXES:
                raise GatewayError(f"{path} is not Markdown: its name does not end in .md")
            yield path, path.name
            return
        for folder, folders, names in os.walk(path, onerror=_stop):
            folders[:] = sorted(name for name in folders if name not in _SKIPPED_FOLDERS)
            # macOS leaves a binary ._NAME beside each file that it copies.
            markdown = sorted(name for name in names if name.lower().endswith(_SUFFIXES) and name[:2] != "._")
            for each in (Path(folder, name) for name in (*markdown, *folders)):
                if each.is_symlink():
                    self.parsed.left_out.append(Problem(str(each), "a link, which is not followed"))
                elif each.is_file():
                    yield each, each.relative_to(path).as_posix()

    def _read_one(self, file: Path, name: str) -> ParsedMemory:
        lines = lines_of(decode_text(file.read_bytes()))
        header = header_of(lines)
        exported = confidential_folder_of(file)
        # A nearby folder named `confidential` counts too, even if no export made it.
        is_in_the_folder = bool(exported) or CONFIDENTIAL in (*Path(name).parts, *file.absolute().parts[-3:-1])
        project = (header and header.project) or (exported.project if exported else None)
        if project not in (None, self._project):
            message = f"confidential, so it stays in project {quoted(project or '')}"
            return ParsedMemory(left_out=[Problem(str(file), message)])
        confidential = bool(project) or (is_in_the_folder and not header)
        page = MarkdownFile(file, name, self._entry_bytes, confidential)
        parsed = read_exported(page, lines) if header else read_plain_markdown(page, lines)
        for each in parsed.found:
            if each.entry.confidential and not (project or each.is_handwritten):
                message = "this entry is confidential, in a file that does not say which project it belongs to"
                parsed.problems.append(Problem(each.file, message, each.line, f"move it back into {CONFIDENTIAL}/"))
        return parsed

    def _add(self, file: Path, read: ParsedMemory) -> None:
        whole, self.files[file] = self.parsed, Counter(each.entry.layer for each in read.found)
        whole.problems += read.problems
        whole.left_out += read.left_out
        if not (whole.description or whole.rules):
            whole.description, whole.rules = read.description, read.rules
        elif (read.description or read.rules) and (read.description, read.rules) != (whole.description, whole.rules):
            whole.left_out.append(Problem(str(file), "its description and working rules, as another file gave some"))
        for each in read.found:
            earlier = self._by_id.setdefault(each.entry.id, each)
            if earlier.is_stub or (earlier.is_handwritten and not each.is_handwritten):
                self._by_id[each.entry.id] = each
            elif not (each.is_stub or each.is_handwritten or each.entry == earlier.entry):
                message = f"this entry has the id of another, at {earlier.file}:{earlier.line}"
                whole.problems.append(Problem(each.file, message, each.line, "delete the last line of the copy"))


def _stop(error: OSError) -> None:
    raise error
