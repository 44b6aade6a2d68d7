"""Brings a corpus up to date with folders: adds new files, updates changed ones, and removes those that are gone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from a2a_gateway._lib.text import printable
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.corpus.files import NOT_LOOKED_AT, CorpusFile, OmittedFile, find, name_of, text_of
from a2a_gateway.memory_files.corpus.remote import CorpusAdminClient, is_within


class CorpusSync:
    """One run of `corpus add`. `name` replaces the name of the one folder or file in its documents' paths."""

    def __init__(self, corpus: CorpusAdminClient, named: Sequence[Path], name: str | None) -> None:
        self._corpus = corpus
        self.files, self._omitted = find(named, name, corpus.project)
        self._folders = {name_of(each, name) for each in named if each.is_dir()}
        paths = (each["path"] for each in corpus.documents())
        self._known = [path for path in paths if is_within(path.rpartition("/")[0], self._folders)]

    def require_same_folders(self) -> None:
        """Refuse a folder that only shares its name with one in the corpus, whose documents it would replace."""
        found = {each.path for each in self.files} | {each.path for each in self._omitted}
        for folder in sorted(self._folders):
            before = [path for path in self._known if is_within(path, {folder})]
            if not before or any(is_within(path, found) for path in before):
                continue
            inside = (each for each in self.files if is_within(each.path, {folder}))
            if any(isinstance(text_of(each, self._corpus.document_bytes), str) for each in inside):
                raise GatewayError(
                    f"nothing was changed: none of the files of the corpus's {printable(folder)}/ is in this folder, "
                    "so it seems to be another of that name. Add it with --as NAME, or give --prune to replace them."
                )

    def run(self, on_file: Callable[[], None], *, confidential: bool, **labels: bool) -> list[dict[str, Any]]:
        """Return each file's outcome, in the order of their paths. `on_file` is called after each file."""
        outcomes = []
        for is_marked in (False, True):
            documents = self._read((each for each in self.files if each.is_confidential == is_marked), on_file)
            for outcome in self._corpus.add(documents, confidential=confidential or is_marked, **labels):
                outcomes.append(outcome)
                on_file()
        outcomes += [each._asdict() for each in self._omitted]
        # A file that was refused, or not looked at, keeps its document. A file that is now skipped loses it.
        unread = {each.path for each in self._omitted if each.state == "refused" or each.problem in NOT_LOOKED_AT}
        present = {each.path for each in self.files} - {each.path for each in self._omitted}
        gone = self._corpus.remove(path for path in self._known if path not in present and not is_within(path, unread))
        removed = {path: {"path": path, "state": "removed", "problem": None} for path in gone}
        outcomes = [each for each in outcomes if each["path"] not in removed]
        return sorted([*outcomes, *removed.values()], key=lambda each: each["path"])

    def _read(self, files: Iterable[CorpusFile], on_file: Callable[[], None]) -> Iterator[dict[str, str]]:
        """Yield documents one at a time, since a corpus can be larger than memory."""
        for file in files:
            text = text_of(file, self._corpus.document_bytes)
            if isinstance(text, OmittedFile):
                self._omitted.append(text)
            elif len(msgspec.json.encode(document := {"path": file.path, "text": text})) > self._corpus.room_bytes:
                self._omitted.append(OmittedFile(file.path, "refused", "as JSON it is over the limit message_bytes"))
            else:
                yield document
                continue
            on_file()
