"""A2A's parts. Those in a row are one text to a reader, and so are an artifact's chunks."""

from collections.abc import Sequence

import msgspec

from a2a_gateway.guard import files
from a2a_gateway.guard.file_text import UTF_8, Bytes, encoding_of, look_into
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.origin import without_labels
from a2a_gateway.guard.scan import Scanner
from a2a_gateway.protocol.model import Part

_TEXT = ("text",)
_NO_TEXT = Part(text="")


class _Run:
    """Text parts, or the parts of one file."""

    def __init__(self, first: Part, scanner: Scanner) -> None:
        self.key, self._first, self._scanner = _key_of(first), _NO_TEXT, scanner
        self._encoding = None if first.raw is None else encoding_of(first.raw, first.media_type)
        self._bytes = Bytes(self._encoding) if self._encoding else None
        if first.raw is not None:
            self._first = Part(raw="", filename=first.filename, media_type=first.media_type)

    def goes_on_with(self, part: Part, *, is_appended: bool) -> bool:
        """Bytes without a name or a type are another file, unless they are a stream's next chunk or more text."""
        if _key_of(part) != self.key or part.raw is None:
            return _key_of(part) == self.key
        if self._encoding == UTF_8:
            return encoding_of(part.raw, part.media_type, goes_on=True) == UTF_8
        return is_appended or bool(part.filename or part.media_type)

    def take(
        self, inspection: Inspection, parts: Sequence[Part], places: Sequence[str], *, holds: bool, goes_on: bool
    ) -> None:
        if self.key == _TEXT:
            texts = inspection.text(
                [part.text or "" for part in parts], places, self._scanner, holds=holds, goes_on=goes_on
            )
            for part, text in zip(parts, texts, strict=True):
                part.text = text
            return
        for part, place in zip(parts, places, strict=True) if self._encoding != UTF_8 else ():
            look_into(inspection, part.raw or "", place)
        if codec := self._bytes:
            texts = [codec.read(part.raw or "") for part in parts]
            texts = inspection.text(texts, places, self._scanner, holds=holds, goes_on=goes_on)
            for part, text in zip(parts, texts, strict=True):
                part.raw = codec.write(text, part.raw or "", is_last=not holds and part is parts[-1])

    def rest(self, inspection: Inspection, where: str) -> list[Part]:
        if not (self._scanner.is_holding or (self._bytes and self._bytes.is_holding)):
            return []
        self.take(inspection, [part := msgspec.structs.replace(self._first)], [where], holds=False, goes_on=True)
        return [part] if part.text or part.raw else []


class Flow:
    """The parts of one message or artifact, over as many events as they come in."""

    def __init__(self) -> None:
        self._run: _Run | None = None

    def take(
        self, inspection: Inspection, parts: list[Part], where: str, *, holds: bool = False, goes_on: bool = False
    ) -> list[Part]:
        """With `holds`, the end of the last part may be kept for the next call, or for `rest`."""
        parts, start = _each_checked(inspection, parts, where), 0
        taken: list[Part] = []
        while start < len(parts):
            if not (self._run and self._run.goes_on_with(parts[start], is_appended=goes_on and not start)):
                taken += self.rest(inspection, where)
                self._run = _Run(parts[start], inspection.scanner()) if _key_of(parts[start]) else None
            end = start + 1
            if run := self._run:
                while end < len(parts) and run.goes_on_with(parts[end], is_appended=False):
                    end += 1
                places = [f"{where}/{number}" for number in range(start, end)]
                run.take(inspection, parts[start:end], places, holds=holds and end == len(parts), goes_on=goes_on)
            taken += parts[start:end]
            start = end
        return taken if holds else taken + self.rest(inspection, where)

    def rest(self, inspection: Inspection, where: str) -> list[Part]:
        return self._run.rest(inspection, where) if self._run else []


def _key_of(part: Part) -> tuple[str, ...]:
    return _TEXT if part.text is not None else ("raw", part.filename, part.media_type) if part.raw is not None else ()


def _each_checked(inspection: Inspection, parts: list[Part], where: str) -> list[Part]:
    """All but the text and the bytes, in one pass however many parts there are."""
    if all(map(_is_only_text, parts)):
        return parts
    names = {"data": "data", "url": "url", "metadata": "metadata", "filename": "filename", "media_type": "mediaType"}
    fields = [
        {name: value for field, name in names.items() if (value := getattr(part, field)) and value is not msgspec.UNSET}
        for part in parts
    ]
    if (cleaned := inspection.value(fields, where)) is not fields:
        for part, members in zip(parts, cleaned, strict=True):
            for field in (field for field, name in names.items() if name in members):
                setattr(part, field, members[names[field]])
    return [_checked(inspection, part, f"{where}/{number}") for number, part in enumerate(parts)]


def _is_only_text(part: Part) -> bool:
    return part.text is not None and not (part.metadata or part.filename or part.media_type)


def _checked(inspection: Inspection, part: Part, where: str) -> Part:
    part.metadata = without_labels(part.metadata)
    if part.filename:
        part.filename = files.checked_name(inspection, part.filename, f"{where}/filename")
    if part.media_type and files.is_type_refused(inspection, part.media_type, f"{where}/mediaType"):
        return Part(text="[redacted part]")
    if part.url is not None and files.is_place_refused(inspection, part.url, f"{where}/url"):
        return Part(text="[redacted file link]")
    return part
