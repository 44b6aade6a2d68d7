"""The `foreign_images` check finds images that a client would load by itself from a host that is not allowed.

Such an image's URL can leak whatever a model was tricked into putting in it.
"""

import html
import itertools
import re
from collections.abc import Collection, Iterator
from urllib.parse import urlsplit

import re2

from a2a_gateway.guard.findings import ScanBudget, TextMatch

# Parsers disagree on where an unusual label or tag ends, so it counts as an image if a foreign URL follows.
# No pattern here reads past the next opener, which keeps the time linear.
_PLAIN_LABEL = r"[^\x00\[\]`\\<]*"
_TAG_NAMES = "img|image|source|video|input"
_TAG = f"(?i:<(?:{_TAG_NAMES}))"
_SOURCE_NAME = "(?i:src|srcset|href|poster)"
_TARGET = r"\]\([\s>]*+(?:<(?P<bracketed>[^\x00<>\n]*+)|(?P<bare>(?>(?:[^\x00\s)\]]++|\](?!\())*)(?=(?P<cut>\]?))))"
_SPACE = r" \t\n\f\r"  # These are HTML's space characters, which are fewer than Python's.
_VALUE = rf"""(?:"([^\x00"<]*+)"|'([^\x00'<]*+)'|(?!["'])([^\x00{_SPACE}<>]*+))"""
_ATTRIBUTE = rf"[{_SPACE}/]*+([^\x00{_SPACE}/<>=]++)(?:[{_SPACE}]*+=[{_SPACE}]*+{_VALUE})?"
_NEXT_IN_A_SET = re.compile(r",\s*+([hfHF/\\&\x00-\x1f][^,]*+)")
_MARKDOWN = re.compile(rf"!\[(?:(?P<label>{_PLAIN_LABEL}+)(?:{_TARGET}|\](?:\[(?P<reference>[^\x00\[\]]*+)\])?))?")
_ANY_TARGET = re.compile(rf"{_TARGET}|\[(?P<reference>[^\x00\[\]]++)(?=\])")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*+\n|\x00|\Z")
_DEFINITION = re.compile(r"\[([^\x00\[\]]++)\]:[\s>]*+<?\s*+([^\x00\s>]++)")
_HTML = re.compile(rf"{_TAG}(?=[\s/])")
_PLAIN_TAG, _EACH_ATTRIBUTE = re.compile(rf"(?>(?:{_ATTRIBUTE})*)[\s/]*+(?:>|\Z)"), re.compile(_ATTRIBUTE)
_ANY_SOURCE = re.compile(rf"""{_SOURCE_NAME}\s*+=(?=\s*+["']?([^\x00=]*+))""")
_TEXT_END = re.compile(r"\x00|\Z")
# Python's patterns take the dotless and the dotted I for an "i" in any case, and RE2's do not.
PATTERN = r"!\[|(?i:<(?:" + _TAG_NAMES.replace("i", "[i\u0130\u0131]") + "))"
"""The pattern for the prefilter. Text that does not match it has no image."""
UNFINISHED_PATTERN = (
    rf"(?:!|!\[{_PLAIN_LABEL}(?:\](?:\([\s>]*(?:<[^>\n]*|[^\s)]*)|\[[^\]]*)?|[\[`\\<](?:[^\n]|\n[^\n])*\n?)?"
    rf"""|\]:\s*\S*|<[A-Za-z]{{0,6}}|{_TAG}(?:"[^"]*"|'[^']*'|[^>])*(?:"[^"]*|'[^']*)?)$"""
)
_UNFINISHED = re2.compile(UNFINISHED_PATTERN)


def is_allowed(url: str, hosts: Collection[str]) -> bool:
    host = web_host_of(url)
    return bool(host) and any(host.endswith(each[1:]) if each.startswith("*.") else host == each for each in hosts)


def web_host_of(url: str) -> str:
    """Return the host of a plain http or https URL. For any other, return "", as parsers disagree on its host."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    is_plain = parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:\[\]-]+", parts.netloc, re.ASCII)
    return (parts.hostname or "") if is_plain else ""


def find(text: str, hosts: Collection[str]) -> Iterator[TextMatch]:
    budget = ScanBudget("foreign_images")
    if "![" in text:
        yield from _in_markdown(text, hosts, budget)
    yield from _in_html(text, hosts, budget)


def unfinished(text: str) -> int:
    """Return the offset of a possible image that only later text can complete, or else the text's length."""
    return int(found.start()) if (found := _UNFINISHED.search(text)) else len(text)


def _in_markdown(text: str, hosts: Collection[str], budget: ScanBudget) -> Iterator[TextMatch]:
    definitions = {
        _folded(each[1]): each.span(2)
        for each in budget.limit(_DEFINITION.finditer(text))
        if _is_foreign(each[2], hosts)
    }

    def is_foreign(target: re.Match[str], label: str = "") -> bool:
        if (url := target["bracketed"] or target["bare"]) is None:
            return _folded(target["reference"] or label) in definitions
        return target.end() < len(text) and _is_foreign(url + (target["cut"] or ""), hosts)

    paragraph_end = last_foreign = 0
    for found in budget.limit(_MARKDOWN.finditer(text)):
        start = found.start()
        if found["label"] is None:
            if start >= paragraph_end:
                paragraph_end = _next(_PARAGRAPH_END, text, start)
                targets = budget.limit(_ANY_TARGET.finditer(text, start, paragraph_end))
                last_foreign = max((each.end() for each in targets if is_foreign(each)), default=0)
            if start < last_foreign:
                yield TextMatch(start, start + 1, "foreign_images", "markdown_image", "(image) ", last_foreign + 1)
        elif is_foreign(found, found["label"]):
            is_inline = (found["bracketed"] or found["bare"]) is not None
            yield TextMatch(start, start + 1, "foreign_images", "markdown_image", "(image) ", found.end() + is_inline)
            if not is_inline:  # In a stream, either part may have been delivered, so redact the definition too.
                where = definitions[_folded(found["reference"] or found["label"])]
                yield TextMatch(*where, "foreign_images", "markdown_image", "#redacted")


def _in_html(text: str, hosts: Collection[str], budget: ScanBudget) -> Iterator[TextMatch]:
    text_end = last_foreign = 0
    for found in budget.limit(_HTML.finditer(text)):
        start, after = found.span()
        if tag := _PLAIN_TAG.match(text, after):
            attributes = (each.groups("") for each in _EACH_ATTRIBUTE.finditer(text, after, tag.end()))
            sources = ("".join(values) for name, *values in attributes if re.fullmatch(_SOURCE_NAME, name))
            known_at = tag.end() * any(_has_foreign(each, hosts, budget) for each in sources)
        else:
            if start >= text_end:
                text_end = _next(_TEXT_END, text, start)
                later = budget.limit(_ANY_SOURCE.finditer(text, start, text_end))
                last_foreign = max((each.end(1) for each in later if _has_foreign(each[1], (), budget)), default=0)
            known_at = last_foreign
        if start < known_at:
            yield TextMatch(start, start + 1, "foreign_images", "html_image", "&lt;", known_at)


def _next(boundary: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := boundary.search(text, start)) else len(text)


def _has_foreign(sources: str, hosts: Collection[str], budget: ScanBudget) -> bool:
    others = (each[1] for each in _NEXT_IN_A_SET.finditer(sources))
    return any(_is_foreign(each, hosts) for each in budget.limit(itertools.chain([sources], others)))


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _is_foreign(written: str, hosts: Collection[str]) -> bool:
    """Return whether a URL, read as a renderer reads it, has a host that is not allowed. A relative URL has none."""
    unescaped = html.unescape(re.sub(r"\\(?=[:/])", "", written))
    url = re.sub(r"[\x00-\x1f]", "", unescaped).strip()
    if re.match(r"[/\\]{2}", url):
        return not is_allowed(f"https:{url}", hosts)
    return bool(re.match(r"(?i)(https?|ftp|file):", url)) and not is_allowed(url, hosts)
