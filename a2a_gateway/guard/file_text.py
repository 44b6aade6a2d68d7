"""The checks on a file's content, which is read and never changed."""

import codecs
import re
import zlib
from collections.abc import Iterator, Sequence

from a2a_gateway.guard import hidden, secrets
from a2a_gateway.guard.files import essence_of, is_markdown
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.scan import MOST_HELD, Scanner

UTF_8 = "utf-8"
_TEXTUAL = re.compile(r"text/.*|.*(json|xml|yaml|toml|javascript|x-sh|x-pem-file)")
_CHARSET = re.compile(r"""(?i);\s*charset="?(utf-?16(?:le|be)?|utf-?32|iso-2022)""")
_NOT_TEXT = re.compile(r"^%(PDF|!PS)|[\x00-\x06\x0e-\x1a]")
_SNIFFED_BYTES = 3072
_LOOK_BACK_BYTES = 1024
_PDF_STREAM = re.compile(rb"stream\r?\n(?=x)")  # "x" begins zlib's header.
# A PDF's compressed streams are read up to this multiple of its size, so that a small file cannot cost much.
_MOST_INFLATION, _MOST_INFLATED_BYTES, _MOST_STREAM_BYTES = 16, 32 * 1024 * 1024, 1024 * 1024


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


class FileScan:
    """The scan of one file, whose bytes may come in chunks."""

    def __init__(self, inspection: Inspection, encoding: str | None, media_type: str, name: str) -> None:
        checks = inspection.checks
        if checks.foreign_images == "redact" and not is_markdown(media_type, name):  # Nothing would load its images.
            checks = checks.model_copy(update={"foreign_images": "flag"})
        self.encoding, self._flags_images = encoding, checks.foreign_images == "flag"
        self._scanner = Scanner(checks, inspection.hosts, lambda _: None)
        self._errors = "surrogateescape" if encoding in (UTF_8, None) else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding or UTF_8)(self._errors)
        self._behind, self.undecided = b"", 0
        """How many of the last bytes may be the start of something for which the file would be withheld."""

    def take(
        self, inspection: Inspection, chunks: Sequence[bytes], places: Sequence[str], *, holds: bool, goes_on: bool
    ) -> Finding | None:
        """Why the file is to be withheld, if it is."""
        found: list[Finding | None] = []
        self.undecided = 0
        if self.encoding != UTF_8:  # It may be read as that anyway.
            for chunk, place in zip(chunks, places, strict=True):
                for content in (self._behind + chunk, *_pdf_streams(chunk)):
                    found += _look_into(inspection, content, place)
                self._behind = (self._behind + chunk[-MOST_HELD:])[-MOST_HELD if holds else -_LOOK_BACK_BYTES :]
            if holds and not self.encoding and inspection.checks.secrets in ("redact", "block"):
                self.undecided = len(self._behind) - secrets.unfinished(self._behind.decode("latin-1"))
        if self.encoding:
            found += self._read(inspection, list(map(self._decoder.decode, chunks)), places, holds, goes_on)
            if held := self._scanner.held:
                self.undecided = len(held.encode(self.encoding, self._errors) + self._decoder.getstate()[0])
        return next(filter(None, found), None)

    def _read(
        self, inspection: Inspection, texts: list[str], places: Sequence[str], holds: bool, goes_on: bool
    ) -> Iterator[Finding | None]:
        inspection.refuse_markers("".join(texts), places[0])
        for number, hit in self._scanner.take(texts, holds=holds, goes_on=goes_on)[1]:
            if hit.check == "foreign_images" and self._flags_images:
                inspection.note(hit.check, hit.kind, places[number], "flag")
            else:
                yield inspection.note_hit(hit, texts[number], places[number], "withheld")


def check_file(inspection: Inspection, content: bytes, media_type: str, name: str, where: str) -> Finding | None:
    """Why a file that came in one piece is to be withheld, if it is."""
    scan = FileScan(inspection, encoding_of(content, media_type), media_type, name)
    return scan.take(inspection, [content], [where], holds=False, goes_on=False)


def _look_into(inspection: Inspection, content: bytes, where: str) -> Iterator[Finding | None]:
    """For bytes that may be anything: only what chance does not make."""
    text = content.decode(errors="replace")
    inspection.refuse_markers(text, where)
    if hidden.has_tags(text):
        yield inspection.note("hidden_text", "tag_characters", where, action="withheld")
    for hit in secrets.find(text, ()) if inspection.checks.secrets != "off" else ():
        secret = text[hit.start : hit.end]
        if hit.kind != "url_password" or (secret.isprintable() and secret.count("\ufffd") <= len(secret) // 6):
            yield inspection.note("secrets", hit.kind, where, action="withheld")


def _pdf_streams(content: bytes) -> Iterator[bytes]:
    if not content.startswith(b"%PDF"):
        return
    room, streams = min(_MOST_INFLATION * len(content), _MOST_INFLATED_BYTES), []
    for stream in _PDF_STREAM.split(content)[1:]:
        try:
            streams.append(zlib.decompressobj().decompress(stream, min(room, _MOST_STREAM_BYTES)))
        except zlib.error:
            continue
        if (room := room - len(streams[-1])) <= 0:
            break
    yield b"\0".join(streams)
