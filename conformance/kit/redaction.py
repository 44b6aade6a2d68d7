"""Making text from a target fit for a report: no secrets, and nothing that a terminal or XML would act on."""

import json
import re
import unicodedata
from urllib.parse import quote_plus

_MARK = "[redacted]"
_SHORTEST_SECRET = 6  # Replacing a shorter one would garble the text, and so give it away.
_FIELDS = r"(?:\w*_token|token|client_secret|client_assertion|code_verifier|credentials|password|requestState)"
_HEADERS = r"authorization|cookie|set-cookie|dpop|x-api-key|x-a2a-notification-token"
_PATTERNS = (
    re.compile(rf"(?im)^((?:{_HEADERS}): (?:(?:bearer|dpop|basic) )?).+$"),
    re.compile(rf'("{_FIELDS}"\s*:\s*")(?:[^"\\]|\\.)+'),
    re.compile(rf"((?:^|[?&#\n])(?:{_FIELDS}|code)=)[^&\s\"]+"),
    re.compile(r'(type="hidden"[^>]{0,200} value=")[^"]+'),
    re.compile(r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]+(?:\.[\w-]*)?"),
)
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")


class Secrets:
    """Every secret that the suite has held or made up."""

    def __init__(self) -> None:
        self.known: set[str] = set()

    def keep(self, secret: str) -> str:
        if len(secret) >= _SHORTEST_SECRET:
            escaped = json.dumps(secret)[1:-1]
            self.known |= {secret, quote_plus(secret, errors="replace"), escaped, escaped.replace("/", "\\/")}
        return secret

    def redact(self, text: str, most: int) -> str:
        for secret in sorted(self.known, key=len, reverse=True):
            text = text.replace(secret, _MARK)
        # Only what is kept is searched further. A pattern also matches a secret that the cut has ended early.
        kept, left_out = text[:most], len(text) - most
        for pattern in _PATTERNS:
            kept = pattern.sub(rf"\g<1>{_MARK}", kept)
        return printable(kept) + (f"… ({left_out:,} more characters)" if left_out > 0 else "")


def printable(text: str) -> str:
    return "".join(
        ascii(each)[1:-1] if each != "\n" and unicodedata.category(each) in _UNPRINTABLE else each for each in text
    )
