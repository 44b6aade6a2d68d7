"""Secrets that can be told by their form. A password in prose, or an encoded key, cannot."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

import re2

from a2a_gateway.guard.findings import Hit

_ALNUM, _URL_SAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/=]"


class _Token(NamedTuple):
    kind: str
    opener: str
    character: str
    length: str
    starts_a_word: bool = False
    """For an opener that ordinary words end in."""


_TOKENS = (
    _Token("aws_key", "AKIA", "[A-Z0-9]", "16"),
    _Token("aws_key", "ASIA", "[A-Z0-9]", "16", starts_a_word=True),
    _Token("google_key", "AIza", _URL_SAFE, "35,", starts_a_word=True),
    _Token("google_key", r"(?:ya29\.|GOCSPX-)", _URL_SAFE, "28,"),
    _Token("github_token", "gh[pousr]_", _ALNUM, "36,"),
    _Token("github_token", "github_pat_", r"\w", "40,"),
    _Token("gitlab_token", "gl(?:pat|dt|rt|ptt|oas)-", _URL_SAFE, "20,"),
    _Token("package_token", "npm_", _ALNUM, "36,"),
    _Token("package_token", "pypi-AgE", _URL_SAFE, "50,"),
    _Token("slack_token", "xox[abeprs]-[0-9]", "[A-Za-z0-9-]", "20,"),
    _Token("stripe_key", "[sr]k_live_", _ALNUM, "20,"),
    _Token("model_vendor_key", "sk-(?:ant|proj|svcacct|admin|or-v1)-", _URL_SAFE, "24,", starts_a_word=True),
    _Token("model_vendor_key", "(?:sk-|hf_|gsk_|xai-|pplx-)", _ALNUM, "32,", starts_a_word=True),
    _Token("gateway_secret", "a2a[gp]_", _URL_SAFE, "43"),
    _Token("gateway_secret", "a2ar_", "[A-Za-z0-9_.-]", "76"),
)
_GAP = r"""(?:[\s"',>]|\\[nr])"""
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_HEADERS = rf"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\x00\n\\]*{_GAP}+)*"
_KEY_BODY = rf"{_BASE64}{{32,}}(?:{_GAP}+{_BASE64}{{16,}})*(?:(?:{_GAP}+{_BASE64}+){{0,2}}{_GAP}*-----END{_KEY_LABEL})?"
_USER = r"""://[^\x00\s:/@"'<>]*:"""
_AFTER_USER = r"""[^\x00\s/@"'`]"""
_SETTING = r"""(?i:aws_?secret_?access_?key|SecretAccessKey|AccountKey)["']? ?[=:] ?["']?"""

# Each has one group, which is what is replaced.
_FORMS = (
    *((token.kind, f"({token.opener}{token.character}{{{token.length}}})") for token in _TOKENS),
    ("private_key", f"(-----BEGIN{_KEY_LABEL}{_GAP}*{_KEY_HEADERS}{_KEY_BODY})"),
    ("jwt", rf"(eyJ{_URL_SAFE}{{8,}}\.ey{_URL_SAFE}{{4,}}\.{_URL_SAFE}{{8,}})"),
    ("cloud_secret", f"{_SETTING}({_BASE64}{{40,}})"),
    ("url_password", rf"{_USER}({_AFTER_USER}+)@[\w\[]"),
)
_SECRET = re2.compile("|".join(pattern for _, pattern in _FORMS))
_UNFINISHED = re2.compile(
    "(?:"
    + "|".join(
        (
            *("(" + r"\b" * token.starts_a_word + f"{token.opener}{token.character}*)" for token in _TOKENS),
            rf"(-----BEGIN[A-Z0-9 ]*-{{0,4}}|-----BEGIN{_KEY_LABEL}(?:-?[^\x00-]|\n)*(?:-{{1,5}}[A-Z0-9 ]*-{{0,4}})?)",
            r"(eyJ[A-Za-z0-9_.-]*)",
            f"{_SETTING}({_BASE64}*)",
            f"{_USER}({_AFTER_USER}*@?)",
        )
    )
    + ")$"
)
_PLACEHOLDER = re.compile(
    r"(?i)(my|your|some|the|proxy|db)?[_-]?(pass(word|wd)?|pwd?|secret|token|key)|[*x.]+|[{<$\[].*|%(s|\(\w+\)s)|.{1,3}"
)
_BLOB = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/_-]{64}")
_WORD_BEFORE = re.compile(r"(?<!\\)[A-Za-z0-9]")


def find(text: str, fresh_starts: Container[int]) -> Iterator[Hit]:
    """`fresh_starts` are where a part begins, which may or may not go on from the one before."""
    for found in _SECRET.finditer(text):
        number = found.lastindex - 1
        (start, end), kind = found.span(number + 1), _FORMS[number][0]
        if kind == "url_password" and _PLACEHOLDER.fullmatch(text, start, end):
            continue
        if number < len(_TOKENS) and start and start not in fresh_starts:
            # Enough base64 holds every short opener somewhere.
            in_blob = _BLOB.fullmatch(text[max(0, start - 64) : start])
            if in_blob or (_TOKENS[number].starts_a_word and _WORD_BEFORE.match(text, start - 1)):
                continue
        yield Hit(start, end, "secrets", kind, "REDACTED" if kind == "url_password" else f"[redacted {kind}]")


def unfinished(text: str) -> int:
    return int(found.start(found.lastindex)) if (found := _UNFINISHED.search(text)) else len(text)
