"""These functions read the text files that users give the suite."""

import codecs
import re
from pathlib import Path

from conformance.errors import SetupError

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)


def read_text(path: Path, form: str = "UTF-8") -> str:
    """Read a file as UTF-8, or as UTF-16 if it has that byte-order mark. An error says to save it as `form`."""
    try:
        content = path.read_bytes()
        text = content.decode("utf-16" if content.startswith(_UTF16_MARKS) else "utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text; save it as {form}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_pem(path: Path, kind: str) -> str:
    """Return the PEM blocks whose label ends in `kind`, without stray text, `#` comments or blank lines."""
    text = read_text(path, "PEM in UTF-8")
    if not text.strip():
        raise SetupError(f"{path} is empty")
    text = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    blocks = ((label, "\n".join(body.split())) for label, body in _PEM_BLOCK.findall(text) if label.endswith(kind))
    return "".join(f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n" for label, body in blocks)


def read_accepted(path: Path, known: set[str]) -> dict[str, str]:
    """Return the accepted failures by check id. Each line of the file has an id and a reason."""
    accepted = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        check_id, *reason = line.split(maxsplit=1)
        if (check_id := check_id.rstrip(":").upper()) not in known:
            raise SetupError(f"{path}, line {number}: it does not start with the id of a check, such as TOK-01")
        accepted[check_id] = "".join(reason).lstrip("# ").strip() or "no reason given"
    return accepted
