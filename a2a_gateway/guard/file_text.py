"""The text in files that are sent as bytes."""

import base64
import codecs
import re

from a2a_gateway.guard import hidden, secrets
from a2a_gateway.guard.files import essence_of
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.protocol.model import standard_base64

UTF_8 = "utf-8"
_TEXTUAL = re.compile(r"text/.*|.*(json|xml|yaml|toml|javascript|x-sh|x-pem-file)")
_CHARSET = re.compile(r"""(?i);\s*charset="?(utf-?16(?:le|be)?|utf-?32|iso-2022)""")
_NOT_TEXT = re.compile(r"^%(PDF|!PS)|[\x00-\x06\x0e-\x1a]")  # Editing those two would break their offsets.
_SNIFFED_BYTES = 4096


def encoding_of(raw: str, media_type: str, *, goes_on: bool = False) -> str | None:
    """None unless it is text that can be edited, by its type or by its look. UTF-8 stands for all that extend ASCII."""
    head = _decoded(raw[:_SNIFFED_BYTES])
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


class Bytes:
    """One file's chunks as text, and back. What cannot be decoded comes back as it was."""

    def __init__(self, encoding: str) -> None:
        self._encoding, self._errors = encoding, "surrogateescape" if encoding == UTF_8 else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding)(self._errors)

    @property
    def is_holding(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def read(self, raw: str) -> str:
        return self._decoder.decode(_decoded(raw))

    def write(self, text: str, original: str, *, is_last: bool) -> str:
        content = text.encode(self._encoding, self._errors)
        if is_last:
            content += self._decoder.getstate()[0]
            self._decoder.reset()
        return original if content == _decoded(original) else base64.b64encode(content).decode()


def look_into(inspection: Inspection, raw: str, where: str) -> None:
    """For what is not edited as UTF-8, and may be read as that anyway. What would be redacted is only flagged."""
    text, checks = _decoded(raw).decode(errors="replace"), inspection.checks
    if hidden.has_tags(text):
        inspection.note("hidden_text", "tag_characters", where, "flag" if checks.hidden_text == "redact" else None)
    for hit in secrets.find(text, ()) if checks.secrets != "off" else ():
        inspection.note("secrets", hit.kind, where, "flag" if checks.secrets == "redact" else None)


def checked_bytes(inspection: Inspection, raw: str, media_type: str, where: str) -> str:
    """Raises ValueError unless it is base64, which decoders that skip what is not would each read their own way."""
    base64.b64decode(standard_base64(raw), validate=True)
    if (encoding := encoding_of(raw, media_type)) != UTF_8:
        look_into(inspection, raw, where)
    if encoding is None:
        return raw
    codec = Bytes(encoding)
    return codec.write(inspection.text([codec.read(raw)], [where])[0], raw, is_last=True)


def _decoded(raw: str) -> bytes:
    return base64.b64decode(standard_base64(raw))
