"""The file scanner runs the guard's checks on a file's content. It never changes the content."""

import codecs
import re
from collections.abc import Iterator

from a2a_gateway.guard.checks import hidden_text, secrets
from a2a_gateway.guard.checks.files import essence_of, is_markdown
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.pdf import PdfStreamInflater
from a2a_gateway.guard.text_scanner import MAX_HELD, TextScanner

UTF_8 = "utf-8"
_TEXTUAL = re.compile(r"text/.*|.*(json|xml|yaml|toml|javascript|x-sh|x-pem-file)")
_CHARSET = re.compile(r"""(?i);\s*charset="?(utf-?16(?:le|be)?|utf-?32|iso-2022)""")
_NOT_TEXT = re.compile(r"^%(PDF|!PS)|[\x00-\x06\x0e-\x1a]")
_SNIFFED_BYTES = 3072
_LOOK_BACK_BYTES = 1024


def encoding_of(content: bytes, media_type: str, *, continues: bool = False) -> str | None:
    """Return the encoding of a file that is text by type or appearance, or else None.

    UTF-8 stands for any ASCII superset.
    """
    head = content[:_SNIFFED_BYTES]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not media_type.startswith("audio/"):
        return "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    if declared := _CHARSET.search(media_type):
        charset = declared[1].lower()
        return None if "16" not in charset else "utf-16-be" if charset.endswith("be") else "utf-16-le"
    if _TEXTUAL.fullmatch(essence_of(media_type)):
        return UTF_8
    whole_characters = re.sub(rb"\A[\x80-\xbf]{1,3}", b"", head) if continues else head
    try:
        return None if _NOT_TEXT.search(codecs.utf_8_decode(whole_characters, "strict", False)[0]) else UTF_8
    except UnicodeDecodeError:
        return None


class FileScanner:
    """A file scanner checks one file, whose bytes may arrive in chunks."""

    def __init__(self, inspection: ContentInspection, head: bytes | None, media_type: str, name: str) -> None:
        """`head` is the file's first bytes.

        It is None for a text part, which clients show as prose whatever its labels.
        """
        checks, self._is_text_part = inspection.checks, head is None
        if is_markdown(media_type, name):
            media_type = f"text/markdown;{media_type}"  # This keeps its charset.
        elif head is not None and checks.foreign_images == "redact":  # Nothing would load its images.
            checks = checks.model_copy(update={"foreign_images": "flag"})
        self._media_type, self._flags_images = media_type, checks.foreign_images == "flag"
        self._scanner, self._streams = TextScanner(checks, inspection.hosts, lambda _: None), PdfStreamInflater()
        self._read_as(UTF_8 if head is None else encoding_of(head, media_type))
        self._behind, self.undecided = b"", 0
        """The number of bytes at the end that may be the start of a finding for which the file would be withheld."""

    def feed(
        self, inspection: ContentInspection, chunks: list[bytes], places: list[str], *, hold_back: bool, continues: bool
    ) -> Finding | None:
        """Scan more chunks. Return the finding for which the file must be withheld, if there is one."""
        # A file may begin as plain text and continue in another encoding, as one in Latin-1 does.
        for number, chunk in enumerate(chunks if self.encoding == UTF_8 and not self._is_text_part else ()):
            if (encoding := encoding_of(chunk, self._media_type, continues=True)) != UTF_8:
                finding = self._feed(inspection, chunks[:number] or [b""], places, False, continues)
                self._read_as(encoding)
                return finding or self._feed(inspection, chunks[number:], places[number:], hold_back, continues)
        return self._feed(inspection, chunks, places, hold_back, continues)

    def _read_as(self, encoding: str | None) -> None:
        self.encoding = encoding
        self._errors = "surrogateescape" if encoding in (UTF_8, None) else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding or UTF_8)(self._errors)

    def _feed(
        self, inspection: ContentInspection, chunks: list[bytes], places: list[str], hold_back: bool, continues: bool
    ) -> Finding | None:
        content, self.undecided = b"".join(chunks), 0
        found = list(_scan_binary(inspection, self._streams.inflate(content), places[0]))
        if self.encoding != UTF_8:  # A receiver may read it as UTF-8 anyway.
            found += _scan_binary(inspection, self._behind + content, places[0])
        self._behind = (self._behind + content[-MAX_HELD:])[-MAX_HELD if hold_back else -_LOOK_BACK_BYTES :]
        if self.encoding:
            found += self._read(inspection, list(map(self._decoder.decode, chunks)), places, hold_back, continues)
            if held := self._scanner.held:
                self.undecided = len(held.encode(self.encoding, self._errors) + self._decoder.getstate()[0])
        elif hold_back and inspection.checks.secrets in ("redact", "block"):
            self.undecided = len(self._behind) - secrets.unfinished(self._behind.decode("latin-1"))
        return next(filter(None, found), None)

    def _read(
        self, inspection: ContentInspection, texts: list[str], places: list[str], hold_back: bool, continues: bool
    ) -> Iterator[Finding | None]:
        inspection.refuse_markers("".join(texts), places[0])
        for number, match in self._scanner.feed(texts, hold_back=hold_back, continues=continues)[1]:
            if match.check == "foreign_images" and self._flags_images:
                inspection.note(match.check, match.kind, places[number], "flag")
            else:
                yield inspection.note_match(match, texts[number], places[number], "withheld")


def check_file(inspection: ContentInspection, content: bytes, media_type: str, name: str, where: str) -> Finding | None:
    """Return the finding for which a complete file must be withheld, if there is one."""
    scanner = FileScanner(inspection, content, media_type, name)
    return scanner.feed(inspection, [content], [where], hold_back=False, continues=False)


def _scan_binary(inspection: ContentInspection, content: bytes, where: str) -> Iterator[Finding | None]:
    """Scan arbitrary bytes, only for the findings that chance does not produce."""
    if not content:
        return
    text = content.decode(errors="replace")
    inspection.refuse_markers(text, where)
    if hidden_text.has_tags(text):
        yield inspection.note("hidden_text", "tag_characters", where, action="withheld")
    for match in secrets.find(text, ()) if inspection.checks.secrets != "off" else ():
        secret = text[match.start : match.end]
        if match.kind != "url_password" or (secret.isprintable() and secret.count("\ufffd") <= len(secret) // 6):
            yield inspection.note("secrets", match.kind, where, action="withheld")
