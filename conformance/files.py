"""Reading the files that people write for the suite."""

import codecs
import re
from pathlib import Path

from conformance.outcomes import SetupError

# UTF-32's little-endian mark starts with UTF-16's.
_BY_MARK = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        text = content.decode(next((name for name in _BY_MARK if content.startswith(_BY_MARK[name])), "utf-8-sig"))
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_pem(path: Path, kind: str) -> str:
    """The blocks whose label ends in `kind`, without the text, comments and white space that people leave around."""
    try:
        text = path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")  # A block is ASCII, even in UTF-16.
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    if not text.strip():
        raise SetupError(f"{path} is empty")
    text = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    blocks = ((label, "\n".join(body.split())) for label, body in _PEM_BLOCK.findall(text) if label.endswith(kind))
    return "".join(f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n" for label, body in blocks)


def read_accepted(path: Path, known: set[str]) -> dict[str, str]:
    """Each line has a check's id, and why its failure is accepted."""
    accepted = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        check_id, *reason = line.split(maxsplit=1)
        if (check_id := check_id.rstrip(":").upper()) not in known:
            raise SetupError(f"{path}, line {number}: it does not start with the id of a check, such as TOK-01")
        accepted[check_id] = "".join(reason).lstrip("# ").strip() or "no reason given"
    return accepted
