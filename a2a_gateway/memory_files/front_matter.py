"""The YAML at the top of a file. Only plain `key: value` lines are understood, and all others are kept as text."""

import re
from dataclasses import dataclass, field

_PAIR = re.compile(r"\s*([A-Za-z_][\w-]*)\s*:(?:\s+(.*))?")
_UNDERSTOOD = ("name", "title", "description", "type", "tags", "date")
_BOOKKEEPING = ("originsessionid", "node_type", "modified")


@dataclass
class FrontMatter:
    length: int = 0
    """In lines."""
    values: dict[str, str] = field(default_factory=dict)
    rest: list[str] = field(default_factory=list)
    bookkeeping: list[str] = field(default_factory=list)
    """Keys that say nothing to a reader, and change with every edit."""


def front_matter_of(lines: list[str]) -> FrontMatter:
    bare = [line.rstrip() for line in lines]
    start = next((number for number, line in enumerate(bare) if line), 0)
    end = next((number for number in range(start + 1, len(bare)) if bare[number] in ("---", "...")), None)
    if bare[start] != "---" or end is None or not _PAIR.fullmatch(next(filter(None, bare[start + 1 :]))):
        return FrontMatter()
    matter, key, depth = FrontMatter(end + 1), "", 0
    pieces: dict[str, list[str]] = {}
    for line in filter(None, bare[start + 1 : end]):
        indent, pair = len(line) - len(line.lstrip()), _PAIR.fullmatch(line)
        if key and (indent > depth or line.lstrip().startswith("- ")):
            pieces[key].append(line.strip().removeprefix("- "))
            continue
        name, value = (pair[1].lower(), pair[2] or "") if pair else ("", "")
        key, depth = name if name in _UNDERSTOOD and name not in pieces else "", indent
        if key:
            pieces[key] = ["" if re.fullmatch(r"[>|][-+]?", value) else value]
        elif name in _BOOKKEEPING:
            matter.bookkeeping.append(line.partition(":")[0].strip())
        elif name != "metadata" or value:
            matter.rest.append(line)
    for name, texts in pieces.items():
        matter.values[name] = re.sub(r"""\A(["'])(.*)\1\Z""", r"\2", " ".join(texts).strip())
    return matter
