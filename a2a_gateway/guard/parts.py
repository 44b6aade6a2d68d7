"""A2A's parts. Those in a row are one text or one file to a reader, and so are an artifact's chunks."""

import base64
from collections.abc import Sequence
from functools import partial

import msgspec

from a2a_gateway.guard.checks import files
from a2a_gateway.guard.file_scanner import UTF_8, FileScanner, encoding_of
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.metadata import checked_metadata
from a2a_gateway.protocol.model import Part, standard_base64

_PROSE_TYPES = ("", "text", "text/plain", "text/markdown")
_SNIFFED_CHARACTERS = 4096


class _Prose:
    """Text parts in a row, which are cleaned."""

    def __init__(self, inspection: ContentInspection) -> None:
        self._scanner = inspection.scanner()

    def goes_on_with(self, part: Part, *, is_appended: bool) -> bool:
        return _is_prose(part)

    def take(
        self, inspection: ContentInspection, parts: list[Part], places: Sequence[str], *, holds: bool, goes_on: bool
    ) -> list[Part]:
        texts = [part.text or "" for part in parts]
        cleaned = inspection.text(texts, places, self._scanner, holds=holds, goes_on=goes_on)
        for part, text in zip(parts, cleaned, strict=True):
            part.text = text
        return parts

    def rest(self, inspection: ContentInspection, where: str) -> list[Part]:
        if not self._scanner.held:
            return []
        return [
            part for part in self.take(inspection, [Part(text="")], [where], holds=False, goes_on=True) if part.text
        ]


class _File:
    """The parts of one file, as bytes or as text, which is delivered whole or withheld."""

    def __init__(self, inspection: ContentInspection, first: Part) -> None:
        self._like = _with_content(msgspec.structs.replace(first, metadata=None), b"")
        head = None if first.raw is None else _head_of(first)
        self._scan = FileScanner(inspection, head, first.media_type, first.filename)
        self._held, self._has_gone = b"", False
        self._finding: Finding | None = None
        self.is_retracted = False
        """Whether it has just been withheld, though its first chunks were delivered."""

    def goes_on_with(self, part: Part, *, is_appended: bool) -> bool:
        """Bytes without a name or a type are another file, unless they are a stream's next chunk or more text."""
        labels, own = (part.filename, part.media_type), (self._like.filename, self._like.media_type)
        if (part.raw is None, part.text is None) != (self._like.raw is None, self._like.text is None):
            return False
        if is_appended:  # A later chunk need not repeat the name or the type.
            return all(label in ("", first) for label, first in zip(labels, own, strict=True))
        if labels != own or any(labels):
            return labels == own
        return self._scan.encoding == UTF_8 == encoding_of(_head_of(part), "", goes_on=True)

    def take(
        self, inspection: ContentInspection, parts: list[Part], places: Sequence[str], *, holds: bool, goes_on: bool
    ) -> list[Part]:
        if not goes_on:
            self._finding, self._has_gone = None, False
        chunks = list(map(_content_of, parts))
        self._finding = (
            self._finding
            or next(filter(None, map(partial(_check_labels, inspection), parts, places)), None)
            or self._scan.take(inspection, chunks, places, holds=holds, goes_on=goes_on)
        )
        if self._finding:
            self.is_retracted, self._held, self._has_gone = self._has_gone, b"", False
            return [Part(text=inspection.notice("file", self._finding)) for _ in parts]
        released, chunks[0] = self._held, self._held + chunks[0]
        end = max(0, len(chunks[-1]) - self._scan.undecided)
        chunks[-1], self._held = chunks[-1][:end], chunks[-1][end:]
        self._has_gone |= any(chunks)
        if not (released or self._held):
            return parts
        return [_with_content(part, chunk) for part, chunk in zip(parts, chunks, strict=True)]

    def rest(self, inspection: ContentInspection, where: str) -> list[Part]:
        if not self._held:
            return []
        return self.take(inspection, [msgspec.structs.replace(self._like)], [where], holds=False, goes_on=True)


class PartsInspector:
    """The parts of one message or artifact, over as many events as they come in."""

    def __init__(self) -> None:
        self._run: _Prose | _File | None = None
        self.is_retracted = False
        """Set when a file is withheld whose first chunks were delivered, for the caller to act on and clear."""

    def take(
        self,
        inspection: ContentInspection,
        parts: list[Part],
        where: str,
        *,
        holds: bool = False,
        goes_on: bool = False,
    ) -> list[Part]:
        """With `holds`, the end of the last part may be kept for the next call, or for `rest`."""
        parts, start = _each_checked(inspection, parts, where), 0
        taken: list[Part] = []
        while start < len(parts):
            first, end = parts[start], start + 1
            if not (self._run and self._run.goes_on_with(first, is_appended=goes_on and not start)):
                taken += self.rest(inspection, where)
                self._run = _run_for(inspection, first)
            if run := self._run:
                while end < len(parts) and run.goes_on_with(parts[end], is_appended=False):
                    end += 1
                places = [f"{where}/{number}" for number in range(start, end)]
                is_open = holds and end == len(parts)
                taken += self._noted(run.take(inspection, parts[start:end], places, holds=is_open, goes_on=goes_on))
            else:
                taken.append(_checked_link_or_data(inspection, first, f"{where}/{start}"))
            start = end
        return taken if holds else taken + self.rest(inspection, where)

    def rest(self, inspection: ContentInspection, where: str) -> list[Part]:
        return self._noted(self._run.rest(inspection, where)) if self._run else []

    def _noted(self, parts: list[Part]) -> list[Part]:
        if isinstance(self._run, _File) and self._run.is_retracted:
            self.is_retracted, self._run.is_retracted = True, False
        return parts


def _run_for(inspection: ContentInspection, part: Part) -> _Prose | _File | None:
    if part.text is None and part.raw is None:
        return None
    return _Prose(inspection) if _is_prose(part) else _File(inspection, part)


def _is_prose(part: Part) -> bool:
    """Text with a name, or of a type such as JSON or source code, is a file."""
    return part.text is not None and not part.filename and files.essence_of(part.media_type) in _PROSE_TYPES


def _head_of(part: Part) -> bytes:
    return base64.b64decode(standard_base64((part.raw or "")[:_SNIFFED_CHARACTERS]))


def _content_of(part: Part) -> bytes:
    return (part.text or "").encode() if part.raw is None else base64.b64decode(standard_base64(part.raw))


def _with_content(part: Part, content: bytes) -> Part:
    if part.raw is None:
        return msgspec.structs.replace(part, text=content.decode())
    return msgspec.structs.replace(part, raw=base64.b64encode(content).decode())


def _each_checked(inspection: ContentInspection, parts: list[Part], where: str) -> list[Part]:
    """All but the text and the bytes. It takes one pass however many parts there are, unless that finds something."""
    if all(part.text is not None and not (part.metadata or part.filename or part.media_type) for part in parts):
        return parts
    fields = [
        {"data": None if part.data is msgspec.UNSET else part.data, "url": part.url}
        | {"filename": part.filename, "mediaType": part.media_type}
        for part in parts
    ]
    is_clean, checked = inspection.is_clean([list(each.values()) for each in fields]), []
    for number, (part, members) in enumerate(zip(parts, fields, strict=True)):
        part.metadata = checked_metadata(inspection, part.metadata, f"{where}/{number}/metadata")
        finding = None if is_clean else inspection.whole(members, f"{where}/{number}")
        checked.append(Part(text=inspection.notice(_name_for(part), finding)) if finding else part)
    return checked


def _check_labels(inspection: ContentInspection, part: Part, where: str) -> Finding | None:
    if part.filename:
        part.filename = files.checked_name(inspection, part.filename, f"{where}/filename")
    return files.check_type(inspection, part.media_type, part.filename, f"{where}/mediaType")


def _checked_link_or_data(inspection: ContentInspection, part: Part, where: str) -> Part:
    finding = _check_labels(inspection, part, where)
    if part.url is not None:
        finding = finding or files.check_place(inspection, part.url, f"{where}/url")
    return Part(text=inspection.notice(_name_for(part), finding)) if finding else part


def _name_for(part: Part) -> str:
    return "file link" if part.url is not None else "file" if part.data is msgspec.UNSET else "data"
