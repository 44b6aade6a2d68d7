"""Reads the YAML front matter at the top of a Markdown file. Whatever is not understood is kept as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from a2a_gateway.memory_files.headings import says_confidential

_FIRST_LINE = re.compile(r"\s*[A-Za-z_][\w-]*\s*:(\s|\Z)")
_TITLE = re.compile(r"^[^\S\n]*(?:name|title)[^\S\n]*:.*(?:\n[\s-].*)*", re.IGNORECASE | re.MULTILINE)
_SYNTAX = re.compile(r"""[\s:"'>|+\\-]""")
_UNDERSTOOD = ("name", "title", "description", "type", "tags", "date")
_BOOKKEEPING = ("originsessionid", "node_type", "modified")
_MAX_DEPTH = 16


@dataclass
class FrontMatter:
    """A file's front matter, which takes up its first `length` lines."""

    length: int = 0
    values: dict[str, str] = field(default_factory=dict)
    """The fields that the import understands, each on one line."""
    rest: list[str] = field(default_factory=list)
    """All other lines, as they were written."""
    bookkeeping: list[str] = field(default_factory=list)
    """The keys that were dropped, because they say nothing to a reader and change with every edit."""
    invalid_line: int = 0
    """The line at which parsing failed, if it did. The whole block is then in `rest`."""

    @property
    def is_confidential(self) -> bool:
        """Whether a name or title that was kept as text marks the file as confidential."""
        return any(map(says_confidential, _TITLE.findall("\n".join(self.rest))))


class _FlatLoader(yaml.BaseLoader):
    """Refuses aliases and deep nesting, with which a small untrusted file could cost much time or memory."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > _MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem_mark=self.get_mark())
        super().fetch_more_tokens()

    def fetch_alias(self) -> None:
        raise yaml.MarkedYAMLError(problem_mark=self.get_mark())


def front_matter_of(lines: list[str]) -> FrontMatter:
    bare = [line.rstrip() for line in lines]
    start = next((number for number, line in enumerate(bare) if line), 0)
    end = next((number for number in range(start + 1, len(bare)) if bare[number] in ("---", "...")), None)
    if bare[start] != "---" or end is None or not _FIRST_LINE.match(next(filter(None, bare[start + 1 :]))):
        return FrontMatter()
    text = "\n".join(bare[start + 1 : end]) + "\n"
    try:
        # Unlike `yaml.load`, `compose` says where each field is, so that all else can be kept as it was written.
        root = yaml.compose(text, _FlatLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        line = start + 2 + (mark.line if mark else 0)
        return FrontMatter(end + 1, rest=list(filter(None, text.split("\n"))), invalid_line=line)
    matter, kept, position = FrontMatter(end + 1), [], 0
    for key, value, first, last in _fields(root, text):
        if key.lower() in _BOOKKEEPING:
            matter.bookkeeping.append(key)
        elif key.lower() in _UNDERSTOOD and key.lower() not in matter.values:
            matter.values[key.lower()] = " ".join(filter(None, map(str.strip, value.split("\n"))))
        else:
            continue
        kept += text[position:first].split("\n")
        position = last
    matter.rest = [line for line in kept + text[position:].split("\n") if line.lower() not in ("", "metadata:")]
    return matter


def _fields(mapping: yaml.Node | None, text: str) -> Iterator[tuple[str, str, int, int]]:
    """Yield the key, the value and the span of lines of each field at the top or under `metadata`.

    A field is passed over unless its key and value account for all of its lines. YAML would otherwise drop the end of
    `description: fixes #12` as a comment.
    """
    for key, node in mapping.value if isinstance(mapping, yaml.MappingNode) and not mapping.flow_style else ():
        if not isinstance(key, yaml.ScalarNode):
            continue
        parts = node.value if isinstance(node, yaml.SequenceNode) and not node.flow_style else [node]
        if getattr(node, "flow_style", False):
            value = written = text[node.start_mark.index : node.end_mark.index]
        elif all(isinstance(part, yaml.ScalarNode) for part in parts):
            value = " ".join(part.value for part in parts)
            written = " ".join(_with_escapes(part, text) for part in parts)
        else:
            yield from _fields(node, text) if key.value.lower() == "metadata" else ()
            continue
        first, last = text.rfind("\n", 0, key.start_mark.index) + 1, text.index("\n", parts[-1].end_mark.index - 1)
        if _SYNTAX.sub("", text[first:last]) == _SYNTAX.sub("", key.value + written):
            yield key.value, value, first, last


def _with_escapes(scalar: yaml.Node, text: str) -> str:
    """Return a scalar's value, with the escapes that wrote it. An escaped control character may be a Windows path."""
    source = text[scalar.start_mark.index : scalar.end_mark.index]
    return source if source.startswith('"') and scalar.value.isprintable() else str(scalar.value)
