"""This module inspects A2A parts. Adjacent parts, like an artifact's chunks, are checked as one text or file."""

import base64
from functools import partial

import msgspec

from a2a_gateway.guard.checks import files
from a2a_gateway.guard.file_scanner import UTF_8, FileScanner, encoding_of
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.prefilter import is_plain
from a2a_gateway.guard.text_scanner import tail_of
from a2a_gateway.protocol.model import Part, standard_base64

PROSE_TYPES = ("", "text", "text/plain", "text/markdown")
_SNIFFED_CHARACTERS = 4096


class _ProseRun:
    """A prose run is a series of adjacent text parts, in which findings are redacted."""

    def __init__(self, inspection: ContentInspection, behind: str = "") -> None:
        self._scanner = inspection.scanner(behind)

    @property
    def behind(self) -> str | None:
        return None if self._scanner.held else self._scanner.behind

    def continues_with(self, part: Part, *, is_appended: bool) -> bool:
        return _is_prose(part)

    def feed(
        self, inspection: ContentInspection, parts: list[Part], places: list[str], *, hold_back: bool, continues: bool
    ) -> list[Part]:
        texts = [part.text or "" for part in parts]
        cleaned = inspection.clean_text(texts, places, self._scanner, hold_back=hold_back, continues=continues)
        for part, text in zip(parts, cleaned, strict=True):
            part.text = text
        return parts

    def flush(self, inspection: ContentInspection, where: str) -> list[Part]:
        if not self._scanner.held:
            return []
        parts = self.feed(inspection, [Part(text="")], [where], hold_back=False, continues=True)
        return [part for part in parts if part.text]


class _FileRun:
    """A file run is the parts of one file, as bytes or as text. The file is delivered whole or withheld."""

    behind = None

    def __init__(self, inspection: ContentInspection, first: Part) -> None:
        self._template = _with_content(msgspec.structs.replace(first, metadata=None), b"")
        head = None if first.raw is None else _head_of(first)
        self._scan = FileScanner(inspection, head, first.media_type, first.filename)
        self._held, self._is_delivered = b"", False
        self._finding: Finding | None = None
        self.is_retracted = False
        """Whether the file has just been withheld, although its first chunks were delivered."""

    def continues_with(self, part: Part, *, is_appended: bool) -> bool:
        """Return whether a part belongs to this file.

        Unlabelled bytes do only as a stream's next chunk, or as more text.
        """
        labels, own = (part.filename, part.media_type), (self._template.filename, self._template.media_type)
        if (part.raw is None, part.text is None) != (self._template.raw is None, self._template.text is None):
            return False
        if is_appended:  # A later chunk need not repeat the name or the type.
            return all(label in ("", first) for label, first in zip(labels, own, strict=True))
        if labels != own or any(labels):
            return labels == own
        return self._scan.encoding == UTF_8 == encoding_of(_head_of(part), "", continues=True)

    def feed(
        self, inspection: ContentInspection, parts: list[Part], places: list[str], *, hold_back: bool, continues: bool
    ) -> list[Part]:
        if not continues:
            self._finding, self._is_delivered = None, False
        chunks = list(map(_content_of, parts))
        self._finding = (
            self._finding
            or next(filter(None, map(partial(_check_labels, inspection), parts, places)), None)
            or self._scan.feed(inspection, chunks, places, hold_back=hold_back, continues=continues)
        )
        if self._finding:
            self.is_retracted, self._held, self._is_delivered = self._is_delivered, b"", False
            return [Part(text=inspection.placeholder("file", self._finding)) for _ in parts]
        released, chunks[0] = self._held, self._held + chunks[0]
        end = max(0, len(chunks[-1]) - self._scan.undecided)
        chunks[-1], self._held = chunks[-1][:end], chunks[-1][end:]
        self._is_delivered |= any(chunks)
        if not (released or self._held):
            return parts
        return [_with_content(part, chunk) for part, chunk in zip(parts, chunks, strict=True)]

    def flush(self, inspection: ContentInspection, where: str) -> list[Part]:
        if not self._held:
            return []
        return self.feed(
            inspection, [msgspec.structs.replace(self._template)], [where], hold_back=False, continues=True
        )


class PartsInspector:
    """A parts inspector checks the parts of one message or artifact, across all the events that they arrive in."""

    _run: _ProseRun | _FileRun | None = None
    behind: str | None = ""
    """The end of the prose that the next part may continue. It is None while text is held back, or a file is open."""
    is_retracted = False
    """Set when a file is withheld after its first chunks were delivered. The caller acts on it and clears it."""

    def skip(self, parts: list[Part]) -> None:
        """Take note of parts that the prefilter has found plain, together with `behind`."""
        prose = self.behind or ""
        for part in parts:
            prose = "" if part.text is None else prose + part.text
        self._run, self.behind = None, tail_of(prose)

    def skip_plain(self, texts: list[str]) -> int:
        """Take chunks of prose until one may have a finding or the start of one. Returns how many were taken."""
        for count, text in enumerate(texts):
            if self.behind is None or not is_plain(prose := self.behind + text, hold_back=True):
                return count
            self._run, self.behind = None, tail_of(prose)
        return len(texts)

    def feed(
        self,
        inspection: ContentInspection,
        parts: list[Part],
        where: str,
        *,
        hold_back: bool = False,
        continues: bool = False,
    ) -> list[Part]:
        """Return the checked parts.

        With `hold_back`, the last part's end may wait for the next call, or for `flush`.
        """
        if self.behind and not self._run:
            self._run = _ProseRun(inspection, self.behind)
        self.behind = None  # It stays so if a check raises, since the run may have moved on.
        parts, start = _each_checked(inspection, parts, where), 0
        taken: list[Part] = []
        while start < len(parts):
            first, end = parts[start], start + 1
            if not (self._run and self._run.continues_with(first, is_appended=continues and not start)):
                taken += self.flush(inspection, where)
                self._run = _run_for(inspection, first)
            if run := self._run:
                while end < len(parts) and run.continues_with(parts[end], is_appended=False):
                    end += 1
                places = [f"{where}/{number}" for number in range(start, end)]
                is_open = hold_back and end == len(parts)
                taken += self._noted(
                    run.feed(inspection, parts[start:end], places, hold_back=is_open, continues=continues)
                )
            else:
                taken.append(_checked_link_or_data(inspection, first, f"{where}/{start}"))
            start = end
        if not hold_back:
            taken += self.flush(inspection, where)
        self.behind = self._run.behind if self._run else ""
        return taken

    def flush(self, inspection: ContentInspection, where: str) -> list[Part]:
        """Return the parts that are still held back."""
        return self._noted(self._run.flush(inspection, where)) if self._run else []

    def _noted(self, parts: list[Part]) -> list[Part]:
        if isinstance(self._run, _FileRun) and self._run.is_retracted:
            self.is_retracted, self._run.is_retracted = True, False
        return parts


def _run_for(inspection: ContentInspection, part: Part) -> _ProseRun | _FileRun | None:
    if part.text is None and part.raw is None:
        return None
    return _ProseRun(inspection) if _is_prose(part) else _FileRun(inspection, part)


def _is_prose(part: Part) -> bool:
    """Return whether a part is prose. Text with a file name, or of a type such as JSON or source code, is a file."""
    return part.text is not None and not part.filename and files.essence_of(part.media_type) in PROSE_TYPES


def _head_of(part: Part) -> bytes:
    return base64.b64decode(standard_base64((part.raw or "")[:_SNIFFED_CHARACTERS]))


def _content_of(part: Part) -> bytes:
    return (part.text or "").encode() if part.raw is None else base64.b64decode(standard_base64(part.raw))


def _with_content(part: Part, content: bytes) -> Part:
    if part.raw is None:
        return msgspec.structs.replace(part, text=content.decode())
    return msgspec.structs.replace(part, raw=base64.b64encode(content).decode())


def _each_checked(inspection: ContentInspection, parts: list[Part], where: str) -> list[Part]:
    """Check everything in the parts except their text and bytes. Clean parts take one pass, however many they are."""
    if all(part.text is not None and not (part.metadata or part.filename or part.media_type) for part in parts):
        return parts
    fields = [
        {"data": None if part.data is msgspec.UNSET else part.data, "url": part.url}
        | {"filename": part.filename, "mediaType": part.media_type}
        for part in parts
    ]
    is_clean, checked = inspection.is_clean([list(each.values()) for each in fields]), []
    for number, (part, members) in enumerate(zip(parts, fields, strict=True)):
        part.metadata = inspection.check_metadata(part.metadata, f"{where}/{number}/metadata")
        finding = None if is_clean else inspection.check_json(members, f"{where}/{number}")
        checked.append(Part(text=inspection.placeholder(_name_for(part), finding)) if finding else part)
    return checked


def _check_labels(inspection: ContentInspection, part: Part, where: str) -> Finding | None:
    if part.filename:
        part.filename = files.checked_name(inspection, part.filename, f"{where}/filename")
    return files.check_type(inspection, part.media_type, part.filename, f"{where}/mediaType")


def _checked_link_or_data(inspection: ContentInspection, part: Part, where: str) -> Part:
    finding = _check_labels(inspection, part, where)
    if part.url is not None:
        finding = finding or files.check_url(inspection, part.url, f"{where}/url")
    return Part(text=inspection.placeholder(_name_for(part), finding)) if finding else part


def _name_for(part: Part) -> str:
    return "file link" if part.url is not None else "file" if part.data is msgspec.UNSET else "data"
