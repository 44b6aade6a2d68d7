"""Redaction makes a target's text safe for a report: it removes secrets and escapes control characters."""

import json
import re
import unicodedata
from urllib.parse import quote_plus

_MARK = "[redacted]"
SHORTEST_SECRET = 6  # Replacing a shorter secret would garble ordinary words, and so reveal the secret.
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


class KnownSecrets:
    """The known secrets are all those that the suite has read, received or generated."""

    def __init__(self) -> None:
        self.known: set[str] = set()

    def keep(self, secret: str) -> str:
        """Remember a secret, also in its URL and JSON encodings, and return it."""
        if len(secret) >= SHORTEST_SECRET:
            escaped = json.dumps(secret)[1:-1]
            self.known |= {secret, quote_plus(secret, errors="replace"), escaped, escaped.replace("/", "\\/")}
        return secret

    def redact(self, text: str, most: int) -> str:
        """Return the text cut to `most` characters, without known secrets or the values of credential fields."""
        for secret in sorted(self.known, key=len, reverse=True):
            text = text.replace(secret, _MARK)
        # The patterns search only the text that is kept. They also match a secret that the cut has shortened.
        kept, left_out = text[:most], len(text) - most
        for pattern in _PATTERNS:
            kept = pattern.sub(rf"\g<1>{_MARK}", kept)
        return printable(kept) + (f"… ({left_out:,} more characters)" if left_out > 0 else "")


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on or that XML forbids."""
    return "".join(
        ascii(each)[1:-1] if each != "\n" and unicodedata.category(each) in _UNPRINTABLE else each for each in text
    )
