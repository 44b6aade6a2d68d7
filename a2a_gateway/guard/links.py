"""Images that a client would load by itself, carrying in their URLs whatever a model was talked into putting there."""

import html
import re
from collections.abc import Collection, Iterator
from urllib.parse import urlsplit

import re2

from a2a_gateway.guard.findings import Hit

_LABEL = r"(?:[^\x00\[\]\\]|\\[^\x00]|\[[^\x00\[\]]*\])*"
_TAG = "(?i:<(?:img|image|source|video|input))"
_ATTRIBUTES = r"""(?:"[^\x00"]*"|'[^\x00']*'|[^\x00>"'])*"""
_IMAGE = re2.compile(rf"!\[({_LABEL})\](?:\(\s*<?([^\x00\s)>]*)|\[([^\x00\[\]]*)\])?|{_TAG}([\s/]{_ATTRIBUTES})")
_DEFINITION = re2.compile(r"\[([^\x00\[\]]+)\]:\s*<?([^\x00\s>]+)")
_SOURCE = re2.compile(r"""(?i)(?:src|srcset|href|poster)\s*=\s*(?:"([^"]*)|'([^']*)|([^\s>]*))""")
_UNFINISHED = re2.compile(
    rf"""(?:!|!\[{_LABEL}(?:\\|\[[^\]]*|\](?:\(\s*[^\s)]*|\[[^\]]*)?)?|\]:\s*\S*|<[A-Za-z]{{0,6}}"""
    rf"""|{_TAG}{_ATTRIBUTES}(?:"[^"]*|'[^']*)?)$"""
)


def is_allowed(url: str, hosts: Collection[str]) -> bool:
    """Only a plain web URL can be: parsers disagree about the host of any other."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:\[\]-]+", parts.netloc, re.ASCII):
        return False
    host = parts.hostname or ""
    return any(host.endswith(each[1:]) if each.startswith("*.") else host == each for each in hosts)


def find(text: str, hosts: Collection[str]) -> Iterator[Hit]:
    definitions: dict[str, tuple[int, int]] | None = None
    for found in _IMAGE.finditer(text):
        label, url, reference, attributes = found.groups()
        start = found.start()
        if attributes is not None:
            values = ("".join(filter(None, each.groups())) for each in _SOURCE.finditer(attributes))
            if any(_is_foreign(each, hosts) for value in values for each in (value, *re.split(r",\s*", value)[1:])):
                yield Hit(start, start + 1, "foreign_images", "html_image", "&lt;", found.end())
        elif url is not None:
            if found.end() < len(text) and _is_foreign(url, hosts):
                yield Hit(start, start + 1, "foreign_images", "markdown_image", "(image) ", found.end() + 1)
        else:
            definitions = _foreign_definitions(text, hosts) if definitions is None else definitions
            if (at := definitions.get(_folded(reference or label))) is not None:
                # Both, since in a stream either may have gone already.
                yield Hit(start, start + 1, "foreign_images", "markdown_image", "(image) ", found.end())
                yield Hit(*at, "foreign_images", "markdown_image", "#redacted")


def unfinished(text: str) -> int:
    return int(found.start()) if (found := _UNFINISHED.search(text)) else len(text)


def _foreign_definitions(text: str, hosts: Collection[str]) -> dict[str, tuple[int, int]]:
    return {_folded(each[1]): each.span(2) for each in _DEFINITION.finditer(text) if _is_foreign(each[2], hosts)}


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _is_foreign(written: str, hosts: Collection[str]) -> bool:
    """As a renderer would read it. One without a host loads from where the page is."""
    unescaped = html.unescape(re.sub(r"\\(?=[:/])", "", written))
    url = re.sub(r"[\x00-\x1f]", "", unescaped).strip()
    if re.match(r"[/\\]{2}", url):
        return not is_allowed(f"https:{url}", hosts)
    return bool(re.match(r"(?i)(https?|ftp|file):", url)) and not is_allowed(url, hosts)
