"""Files: their names, types and places, and the text of those that are sent as bytes."""

import base64
import codecs
import re

from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.links import is_allowed
from a2a_gateway.protocol.model import standard_base64

_RUNS_SCRIPT = re.compile(
    r"text/html|.*(svg\+xml|xhtml\+xml|javascript|ecmascript)|application/(x-sh|x-msdownload|hta)"
)
_TEXTUAL = re.compile(r"text/.*|.*(json|xml|yaml|toml|javascript|x-sh|x-pem-file)")
_LEAVES_ITS_FOLDER = re.compile(r"^([/\\~]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)|[\x00-\x1f]")
_SNIFFED_BYTES = 4096


def checked_name(inspection: Inspection, name: str, where: str) -> str:
    if _LEAVES_ITS_FOLDER.search(name) and not re.match(r"~[^/\\]+$", name):
        if inspection.note("file_name", "escaping_path", where):
            return re.split(r"[/\\:\x00-\x1f]", name)[-1].strip(".~") or "file"
    elif "/" in name or "\\" in name:
        inspection.note("file_name", "path", where, "flag" if inspection.checks.file_name == "redact" else None)
    return name


def is_type_refused(inspection: Inspection, media_type: str, where: str) -> bool:
    """A source that declares no types is held only to those that run script."""
    essence = _essence(media_type)
    declared = [_essence(each) for each in inspection.media_types]
    if not essence or essence in declared:
        return False
    if _RUNS_SCRIPT.fullmatch(essence):
        return inspection.note("media_type", "active_type", where)
    family = essence.partition("/")[0]
    if declared and not {"*/*", f"{family}/*", family}.intersection(declared):  # Many cards say just "text".
        return inspection.note("media_type", "undeclared_type", where)
    return False


def is_place_refused(inspection: Inspection, url: str, where: str) -> bool:
    if is_allowed(url, inspection.hosts):
        return False
    return inspection.note("file_host", "foreign_host" if re.match("(?i)https?://", url) else "other_scheme", where)


class Bytes:
    """One file's chunks as text, and back. Bytes that are not UTF-8 come back as they were."""

    def __init__(self, encoding: str) -> None:
        self._encoding, self._errors = encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding)(self._errors)

    @classmethod
    def of(cls, raw: str, media_type: str) -> "Bytes | None":
        """None unless it is text, by its type or by its look."""
        head = base64.b64decode(standard_base64(raw[:_SNIFFED_BYTES]))
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not media_type.startswith("audio/"):
            return cls("utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be")
        if _TEXTUAL.fullmatch(_essence(media_type)):
            return cls("utf-8")
        try:
            # Editing a PDF or a PostScript file would break its offsets.
            is_text = not re.search(r"^%(PDF|!PS)|[\x00-\x06\x0e-\x1a]", codecs.utf_8_decode(head, "strict", False)[0])
        except UnicodeDecodeError:
            is_text = False
        return cls("utf-8") if is_text else None

    @property
    def is_holding(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def read(self, raw: str, *, is_last: bool) -> str:
        return self._decoder.decode(base64.b64decode(standard_base64(raw)), is_last and self._encoding == "utf-8")

    def write(self, text: str, original: str) -> str:
        content = text.encode(self._encoding, self._errors)
        before = base64.b64decode(standard_base64(original))
        is_same = content == before or (self._encoding != "utf-8" and content == before[:-1])
        return original if is_same else base64.b64encode(content).decode()


def checked_bytes(inspection: Inspection, raw: str, media_type: str, where: str) -> str:
    """Raises ValueError unless it is base64, which decoders that skip what is not would each read their own way."""
    base64.b64decode(standard_base64(raw), validate=True)
    if codec := Bytes.of(raw, media_type):
        return codec.write(inspection.text([codec.read(raw, is_last=True)], [where])[0], raw)
    return raw


def _essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()[:128]
