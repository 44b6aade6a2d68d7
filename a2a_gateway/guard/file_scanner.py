"""The checks on a file's content, which is read and never changed."""

import codecs
import re
from collections.abc import Iterator, Sequence

from a2a_gateway.guard.checks import hidden_text, secrets
from a2a_gateway.guard.checks.files import essence_of, is_markdown
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.pdf import PdfStreamInflater
from a2a_gateway.guard.text_scanner import MOST_HELD, TextScanner

UTF_8 = "utf-8"
_TEXTUAL = re.compile(r"text/.*|.*(json|xml|yaml|toml|javascript|x-sh|x-pem-file)")
_CHARSET = re.compile(r"""(?i);\s*charset="?(utf-?16(?:le|be)?|utf-?32|iso-2022)""")
_NOT_TEXT = re.compile(r"^%(PDF|!PS)|[\x00-\x06\x0e-\x1a]")
_SNIFFED_BYTES = 3072
_LOOK_BACK_BYTES = 1024


def encoding_of(content: bytes, media_type: str, *, goes_on: bool = False) -> str | None:
    """None unless it is text, by its type or by its look. UTF-8 stands for all that extend ASCII."""
    head = content[:_SNIFFED_BYTES]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not media_type.startswith("audio/"):
        return "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    if declared := _CHARSET.search(media_type):
        charset = declared[1].lower()
        return None if "16" not in charset else "utf-16-be" if charset.endswith("be") else "utf-16-le"
    if _TEXTUAL.fullmatch(essence_of(media_type)):
        return UTF_8
    whole_characters = re.sub(rb"\A[\x80-\xbf]{1,3}", b"", head) if goes_on else head
    try:
        return None if _NOT_TEXT.search(codecs.utf_8_decode(whole_characters, "strict", False)[0]) else UTF_8
    except UnicodeDecodeError:
        return None


class FileScanner:
    """The scan of one file, whose bytes may come in chunks."""

    def __init__(self, inspection: ContentInspection, head: bytes | None, media_type: str, name: str) -> None:
        """`head` is the file's start, or None for a text part, which clients show as prose whatever its labels."""
        checks, self._is_text_part = inspection.checks, head is None
        if is_markdown(media_type, name):
            media_type = f"text/markdown;{media_type}"  # With its charset.
        elif head is not None and checks.foreign_images == "redact":  # Nothing would load its images.
            checks = checks.model_copy(update={"foreign_images": "flag"})
        self._media_type, self._flags_images = media_type, checks.foreign_images == "flag"
        self._scanner, self._streams = TextScanner(checks, inspection.hosts, lambda _: None), PdfStreamInflater()
        self._read_as(UTF_8 if head is None else encoding_of(head, media_type))
        self._behind, self.undecided = b"", 0
        """How many of the last bytes may be the start of something for which the file would be withheld."""

    def take(
        self,
        inspection: ContentInspection,
        chunks: Sequence[bytes],
        places: Sequence[str],
        *,
        holds: bool,
        goes_on: bool,
    ) -> Finding | None:
        """Why the file is to be withheld, if it is."""
        # A file may begin as plain text and go on as something else, as one in Latin-1 does.
        for number, chunk in enumerate(chunks if self.encoding == UTF_8 and not self._is_text_part else ()):
            if (encoding := encoding_of(chunk, self._media_type, goes_on=True)) != UTF_8:
                finding = self._take(inspection, chunks[:number] or [b""], places, False, goes_on)
                self._read_as(encoding)
                return finding or self._take(inspection, chunks[number:], places[number:], holds, goes_on)
        return self._take(inspection, chunks, places, holds, goes_on)

    def _read_as(self, encoding: str | None) -> None:
        self.encoding = encoding
        self._errors = "surrogateescape" if encoding in (UTF_8, None) else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding or UTF_8)(self._errors)

    def _take(
        self, inspection: ContentInspection, chunks: Sequence[bytes], places: Sequence[str], holds: bool, goes_on: bool
    ) -> Finding | None:
        content, self.undecided = b"".join(chunks), 0
        found = list(_look_into(inspection, self._streams.inflate(content), places[0]))
        if self.encoding != UTF_8:  # It may be read as that anyway.
            found += _look_into(inspection, self._behind + content, places[0])
        self._behind = (self._behind + content[-MOST_HELD:])[-MOST_HELD if holds else -_LOOK_BACK_BYTES :]
        if self.encoding:
            found += self._read(inspection, list(map(self._decoder.decode, chunks)), places, holds, goes_on)
            if held := self._scanner.held:
                self.undecided = len(held.encode(self.encoding, self._errors) + self._decoder.getstate()[0])
        elif holds and inspection.checks.secrets in ("redact", "block"):
            self.undecided = len(self._behind) - secrets.unfinished(self._behind.decode("latin-1"))
        return next(filter(None, found), None)

    def _read(
        self, inspection: ContentInspection, texts: list[str], places: Sequence[str], holds: bool, goes_on: bool
    ) -> Iterator[Finding | None]:
        inspection.refuse_markers("".join(texts), places[0])
        for number, hit in self._scanner.take(texts, holds=holds, goes_on=goes_on)[1]:
            if hit.check == "foreign_images" and self._flags_images:
                inspection.note(hit.check, hit.kind, places[number], "flag")
            else:
                yield inspection.note_hit(hit, texts[number], places[number], "withheld")


def check_file(inspection: ContentInspection, content: bytes, media_type: str, name: str, where: str) -> Finding | None:
    """Why a file that came in one piece is to be withheld, if it is."""
    return FileScanner(inspection, content, media_type, name).take(
        inspection, [content], [where], holds=False, goes_on=False
    )


def _look_into(inspection: ContentInspection, content: bytes, where: str) -> Iterator[Finding | None]:
    """For bytes that may be anything: only what chance does not make."""
    if not content:
        return
    text = content.decode(errors="replace")
    inspection.refuse_markers(text, where)
    if hidden_text.has_tags(text):
        yield inspection.note("hidden_text", "tag_characters", where, action="withheld")
    for hit in secrets.find(text, ()) if inspection.checks.secrets != "off" else ():
        secret = text[hit.start : hit.end]
        if hit.kind != "url_password" or (secret.isprintable() and secret.count("\ufffd") <= len(secret) // 6):
            yield inspection.note("secrets", hit.kind, where, action="withheld")
