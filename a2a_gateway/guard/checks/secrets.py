"""The `secrets` check finds secrets by their format. It cannot find a password in prose, or an encoded key."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

import re2

from a2a_gateway.guard.findings import ScanBudget, TextMatch

_ALNUM, _URL_SAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/=]"


class _TokenFormat(NamedTuple):
    """A token format is a vendor's token prefix, with the alphabet and the length of what follows it."""

    kind: str
    opener: str
    character: str
    length: str
    starts_a_word: bool = False
    """Whether the prefix counts only at the start of a word, because ordinary words end in it."""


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
_AFTER_AN_AT = r"[\w!$%*+-]"  # It has no dot, so that a host is not taken for more of the password.
_IS = r"""(?:\x00|["']? ?[=:] ?["']?)"""
_AWS_SETTING, _AZURE_SETTING = f"(?i:secret_?access_?key){_IS}", f"(?i:AccountKey){_IS}"

# The group that matches is what is replaced.
_ANY_TOKEN = re2.compile("|".join(f"({token.opener}{token.character}{{{token.length}}})" for token in _TOKENS))
# Each gets its own pass. In one pattern, a form could swallow another, or be rescanned at each of its matches.
_OTHERS = {
    "private_key": re2.compile(f"(-----BEGIN{_KEY_LABEL}{_GAP}*{_KEY_HEADERS}{_KEY_BODY})"),
    "jwt": re2.compile(rf"(eyJ{_URL_SAFE}{{8,}}\.ey{_URL_SAFE}{{4,}}\.{_URL_SAFE}{{8,}})"),
    "cloud_secret": re2.compile(f"{_AWS_SETTING}({_BASE64}{{40,}})|{_AZURE_SETTING}({_BASE64}{{86}}==)"),
    "url_password": re2.compile(rf"{_USER}({_AFTER_USER}+(?:@{_AFTER_AN_AT}+)*)@[\w\[]"),
}
PATTERNS = [each.pattern for each in (_ANY_TOKEN, *_OTHERS.values())]
"""The patterns for the prefilter. Text that matches none of them has no secret."""
_AWS_KEY_LENGTH = 20
_UNFINISHED_FORMS = (
    *("(" + r"\b" * token.starts_a_word + f"{token.opener}{token.character}*)" for token in _TOKENS),
    rf"(-----BEGIN[A-Z0-9 ]*-{{0,4}}|-----BEGIN{_KEY_LABEL}(?:-?[^\x00-]|\n)*(?:-{{1,5}}[A-Z0-9 ]*-{{0,4}})?)",
    r"(eyJ[A-Za-z0-9_.-]*)",
    f"(?:{_AWS_SETTING}|{_AZURE_SETTING})({_BASE64}*)",
    f"{_USER}({_AFTER_USER}*(?:@{_AFTER_AN_AT}*)*)",
)
UNFINISHED_PATTERN = f"(?:{'|'.join(_UNFINISHED_FORMS)})$"
_UNFINISHED = re2.compile(UNFINISHED_PATTERN)
_NO_PASSWORD = re.compile(
    r"(?i:(my|your|some|the|proxy|db)?[_-]?(pass(word|wd)?|pwd?|secret|token|key)|[*x.]+|x-oauth-basic|redacted)|.{1,3}"
    r"|([{<\[]|\$[{(]).*|\$([A-Z0-9_]+|[a-z_]+)|%(s|\(\w+\)s)"  # These are variables.
)
# These query parameters carry a link's signature, or the id of its signing key. Neither opens anything else.
_SIGNS_A_LINK = {
    kind: re.compile(rf"(?i)(?:[?&]|&amp;|\\u0026)(?:{names})=\Z")
    for kind, names in {
        "aws_key": "X-Amz-Credential|AWSAccessKeyId",
        "jwt": r"[\w-]{0,16}(?:sig|signature)|(?:(?:download|file|media|share)[_-]?)?token|jwt|t|ticket|tempauth",
    }.items()
}
_LINK_REACH = 1000
"""How far back to look for the start of a link. A stream keeps little more of the earlier text."""
_PORT_AND_MORE = re.compile(r"[0-9]{1,5}[?#,;|]")
_BLOB = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/_-]{64}")
_WORD_BEFORE = re.compile(r"(?<!\\)(?<!%\w)(?<!\\u\w{3})[A-Za-z0-9]")  # The last character of an escape does not count.


def find(text: str, fresh_starts: Container[int]) -> Iterator[TextMatch]:
    """Yield the secrets in a text. `fresh_starts` are the offsets of parts that may not continue the one before."""
    budget = ScanBudget("secrets")
    for found in budget.limit(_ANY_TOKEN.finditer(text)):
        token, (start, end) = _TOKENS[found.lastindex - 1], found.span()
        if (token.kind == "aws_key" and end - start != _AWS_KEY_LENGTH) or _signs_a_link(text, token.kind, start):
            continue
        if start and start not in fresh_starts:
            # Any long run of base64 contains each short prefix by chance.
            in_blob = _BLOB.fullmatch(text[max(0, start - 64) : start])
            if in_blob or (token.starts_a_word and _WORD_BEFORE.match(text, start - 1)):
                continue
        yield TextMatch(start, end, "secrets", token.kind, f"[redacted {token.kind}]")
    for kind, form in _OTHERS.items():
        for found in budget.limit(form.finditer(text)):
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
    """Return False for a placeholder, an image's tag before its digest, or a port before an email address."""
    is_a_port = text.endswith(("http", "https"), 0, scheme_end) and _PORT_AND_MORE.match(text, start, end)
    return not (is_a_port or _NO_PASSWORD.fullmatch(text, start, end) or text.startswith("@sha256", end))


def unfinished(text: str) -> int:
    """Return the offset of a possible secret that only later text can complete, or else the text's length."""
    return int(found.start(found.lastindex)) if (found := _UNFINISHED.search(text)) else len(text)
