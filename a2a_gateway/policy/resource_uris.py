"""How policy compares the URIs of MCP resources. A server gets a URI as it was sent, and may read it in its own way."""

import re
from urllib.parse import unquote

from a2a_gateway.policy.name_folding import fold_name

MAX_URI_LENGTH = 4096
_DECODINGS = 3
_DOT_SEGMENT = re.compile(r"(?:^|[/:=])\.\.(?:$|[/?#;&])|/\.(?:$|[/?#;])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]|%(?:25)*00")


def fold_uri(text: str) -> str:
    """Return a URI, or a piece of one, folded as a name is, with its escapes decoded and its slashes single."""
    for _ in range(_DECODINGS):
        text = unquote(fold_name(text))
    return re.sub(r"(?<=file:/)localhost/", "", re.sub(r"[/\\]+", "/", fold_name(text)))


def uri_problem(uri: str) -> str | None:
    """Return why no rule could say which resource the URI names, or None."""
    if not 0 < len(uri) <= MAX_URI_LENGTH:
        return f"it is empty, or longer than {MAX_URI_LENGTH} characters"
    if _CONTROL.search(uri):
        return "it has a control character"
    if unquote(folded := fold_uri(uri)) != folded:
        return f"it is percent-encoded more than {_DECODINGS} times"
    return 'it has "." or ".." as a segment' if _DOT_SEGMENT.search(folded) else None


def without_query(uri: str) -> str:
    """Return what a server that ignores a query and a fragment would read. A template's expressions stay whole."""
    return re.split(r"\{?[?#]", uri, maxsplit=1)[0]


def without_last_slash(uri: str) -> str:
    """Return the URI without the slashes that end its path, in any spelling. A root keeps its own."""
    bare = re.sub(r"(?i)^(?:[/\\]|f2%|c5%)+", "", uri[::-1])[::-1]  # Matching from the start takes linear time.
    return uri if bare.endswith(":") else bare
