"""Secrets that can be told by their form. A password in prose, or an encoded key, cannot."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

import re2

from a2a_gateway.guard.findings import ScanBudget, TextMatch

_ALNUM, _URL_SAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/=]"


class _TokenFormat(NamedTuple):
    kind: str
    opener: str
    character: str
    length: str
    starts_a_word: bool = False
    """For an opener that ordinary words end in."""


_TOKENS = (
    _TokenFormat("aws_key", "A[KS]IA", "[A-Z0-9]", "16,", starts_a_word=True),
    _TokenFormat("google_key", "AIza", _URL_SAFE, "35,", starts_a_word=True),
    _TokenFormat("google_key", r"(?:ya29\.|GOCSPX-)", _URL_SAFE, "28,"),
    _TokenFormat("github_token", "gh[pousr]_", _ALNUM, "36,"),
    _TokenFormat("github_token", "github_pat_", r"\w", "40,"),
    _TokenFormat("gitlab_token", "gl(?:pat|dt|rt|ptt|oas)-", _URL_SAFE, "20,"),
    _TokenFormat("package_token", "npm_", _ALNUM, "36,"),
    _TokenFormat("package_token", "pypi-AgE", _URL_SAFE, "50,"),
    _TokenFormat("slack_token", "xox[abeprs]-[0-9]", "[A-Za-z0-9-]", "20,"),
    _TokenFormat("stripe_key", "[sr]k_live_", _ALNUM, "20,"),
    _TokenFormat("model_vendor_key", "sk-(?:ant|proj|svcacct|admin|or-v1)-", _URL_SAFE, "24,", starts_a_word=True),
    _TokenFormat("model_vendor_key", "(?:sk-|hf_|gsk_|xai-|pplx-)", _ALNUM, "32,", starts_a_word=True),
    _TokenFormat("gateway_secret", "a2a[gp]_", _URL_SAFE, "43"),
    _TokenFormat("gateway_secret", "a2ar_", "[A-Za-z0-9_.-]", "76"),
)
_GAP = r"""(?:(?:\n|\\n)[-+]|[\s"',>]|\\[nr])"""  # A diff has a margin on each line.
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_HEADERS = rf"(?:(?:Proc-Type|DEK-Info|Version|Comment): (?:-{{0,4}}[^\x00\n\\-])*{_GAP}+)*"
_KEY_BODY = rf"{_BASE64}{{32,}}(?:{_GAP}+{_BASE64}{{16,}})*(?:(?:{_GAP}+{_BASE64}+){{0,2}}{_GAP}*-----END{_KEY_LABEL})?"
_USER = r"""://[^\x00\s:/@"'<>]*:"""
_AFTER_USER = r"""[^\x00\s/@"'`]"""
_AFTER_AN_AT = r"[\w!$%*+-]"  # No dot, so that a host is not taken for more of the password.
_IS = r"""(?:\x00|["']? ?[=:] ?["']?)"""
_AWS_SETTING, _AZURE_SETTING = f"(?i:secret_?access_?key){_IS}", f"(?i:AccountKey){_IS}"

# The group that matches is what is replaced.
_ANY_TOKEN = re2.compile("|".join(f"({token.opener}{token.character}{{{token.length}}})" for token in _TOKENS))
# A pass for each: in one pattern, a form could swallow another, or be read to the end at each of the other's matches.
_OTHERS = {
    "private_key": re2.compile(f"(-----BEGIN{_KEY_LABEL}{_GAP}*{_KEY_HEADERS}{_KEY_BODY})"),
    "jwt": re2.compile(rf"(eyJ{_URL_SAFE}{{8,}}\.ey{_URL_SAFE}{{4,}}\.{_URL_SAFE}{{8,}})"),
    "cloud_secret": re2.compile(f"{_AWS_SETTING}({_BASE64}{{40,}})|{_AZURE_SETTING}({_BASE64}{{86}}==)"),
    "url_password": re2.compile(rf"{_USER}({_AFTER_USER}+(?:@{_AFTER_AN_AT}+)*)@[\w\[]"),
}
PATTERNS = [each.pattern for each in (_ANY_TOKEN, *_OTHERS.values())]
"""Nothing is found where none of these matches."""
_AWS_KEY_LENGTH = 20
_UNFINISHED = re2.compile(
    "(?:"
    + "|".join(
        (
            *("(" + r"\b" * token.starts_a_word + f"{token.opener}{token.character}*)" for token in _TOKENS),
            rf"(-----BEGIN[A-Z0-9 ]*-{{0,4}}|-----BEGIN{_KEY_LABEL}(?:-?[^\x00-]|\n)*(?:-{{1,5}}[A-Z0-9 ]*-{{0,4}})?)",
            r"(eyJ[A-Za-z0-9_.-]*)",
            f"(?:{_AWS_SETTING}|{_AZURE_SETTING})({_BASE64}*)",
            f"{_USER}({_AFTER_USER}*(?:@{_AFTER_AN_AT}*)*)",
        )
    )
    + ")$"
)
_NO_PASSWORD = re.compile(
    r"(?i:(my|your|some|the|proxy|db)?[_-]?(pass(word|wd)?|pwd?|secret|token|key)|[*x.]+|x-oauth-basic|redacted)|.{1,3}"
    r"|([{<\[]|\$[{(]).*|\$([A-Z0-9_]+|[a-z_]+)|%(s|\(\w+\)s)"  # A variable.
)
# The query parameter that holds a link's signature, or the id of the key that made it. Neither opens anything else.
_SIGNS_A_LINK = {
    kind: re.compile(rf"(?i)(?:[?&]|&amp;|\\u0026)(?:{names})=\Z")
    for kind, names in {
        "aws_key": "X-Amz-Credential|AWSAccessKeyId",
        "jwt": r"[\w-]{0,16}(?:sig|signature)|(?:(?:download|file|media|share)[_-]?)?token|jwt|t|ticket|tempauth",
    }.items()
}
_LINK_REACH = 1000
"""How far back a link's start is looked for. A stream keeps little more of what came before."""
_PORT_AND_MORE = re.compile(r"[0-9]{1,5}[?#,;|]")
_BLOB = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/_-]{64}")
_WORD_BEFORE = re.compile(r"(?<!\\)(?<!%\w)(?<!\\u\w{3})[A-Za-z0-9]")  # Not the end of an escape.


def find(text: str, fresh_starts: Container[int]) -> Iterator[TextMatch]:
    """`fresh_starts` are where a part begins, which may or may not go on from the one before."""
    effort = ScanBudget("secrets")
    for found in effort.over(_ANY_TOKEN.finditer(text)):
        token, (start, end) = _TOKENS[found.lastindex - 1], found.span()
        if (token.kind == "aws_key" and end - start != _AWS_KEY_LENGTH) or _signs_a_link(text, token.kind, start):
            continue
        if start and start not in fresh_starts:
            # Enough base64 holds every short opener somewhere.
            in_blob = _BLOB.fullmatch(text[max(0, start - 64) : start])
            if in_blob or (token.starts_a_word and _WORD_BEFORE.match(text, start - 1)):
                continue
        yield TextMatch(start, end, "secrets", token.kind, f"[redacted {token.kind}]")
    for kind, form in _OTHERS.items():
        for found in effort.over(form.finditer(text)):
            start, end = found.span(found.lastindex)
            if _signs_a_link(text, kind, start):
                continue
            if kind != "url_password":
                yield TextMatch(start, end, "secrets", kind, f"[redacted {kind}]")
            elif _is_a_password(text, found.start(), start, end):
                yield TextMatch(start, end, "secrets", kind, "REDACTED")


def _signs_a_link(text: str, kind: str, start: int) -> bool:
    if kind not in _SIGNS_A_LINK or not _SIGNS_A_LINK[kind].search(text, max(0, start - 40), start):
        return False
    word = text[max(0, start - _LINK_REACH) : start].rpartition("\0")[2].rsplit(maxsplit=1)[-1]
    return len(word) == _LINK_REACH or re.search(r"(?i)https?:\\?/\\?/", word) is not None


def _is_a_password(text: str, scheme_end: int, start: int, end: int) -> bool:
    """Not a placeholder, an image's tag before its digest, or a web server's port before an email address."""
    is_a_port = text.endswith(("http", "https"), 0, scheme_end) and _PORT_AND_MORE.match(text, start, end)
    return not (is_a_port or _NO_PASSWORD.fullmatch(text, start, end) or text.startswith("@sha256", end))


def unfinished(text: str) -> int:
    return int(found.start(found.lastindex)) if (found := _UNFINISHED.search(text)) else len(text)
