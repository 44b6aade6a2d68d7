"""Decides whether two paths or globs can match the same file. In doubt, the answer is yes."""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MAX_STEPS = 300_000
_MAX_EXPANSIONS = 32
_ANY_FOLDERS = "**"
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"\*+|\?|\[[!^]?\]?[^\]]*\]|.")
_SPECIAL = re.compile(r"[*?\[{]")


class _CharacterSet(NamedTuple):
    """The characters that one position of a glob matches."""

    ranges: tuple[tuple[str, str], ...]
    negated: bool = False

    def has(self, character: str) -> bool:
        return any(first <= character <= last for first, last in self.ranges) != self.negated

    def meets(self, other: "_CharacterSet") -> bool:
        edges = (ord(edge) + step for each in (self, other) for pair in each.ranges for edge in pair for step in (0, 1))
        return any(self.has(each) and other.has(each) for each in ("\0", *(chr(min(n, 0x10FFFF)) for n in edges)))


_ANY = _CharacterSet((), negated=True)
_Segment = tuple[_CharacterSet | None, ...]
"""One segment of a path, in which None is a star."""
_Path = tuple[_Segment | None, ...]
"""A path, in which None is any number of folders."""


def normalised(pattern: str) -> str:
    """Return a pattern with forward slashes and no empty segments. Raise ValueError if it leaves the checkout."""
    pattern = pattern.replace("\\", "/")
    steps = [step for step in pattern.split("/") if step not in ("", ".")]
    if re.match(r"/|~/|[A-Za-z]:/", pattern) or ".." in steps:
        raise ValueError("Expected paths from the checkout's root, without `..`")
    return "/".join(steps) + "/" * pattern.endswith("/") if steps else _ANY_FOLDERS


class GlobOverlapMatcher:
    """Compares globs within a limit on its total steps. Past the limit, a common prefix counts as an overlap."""

    def __init__(self) -> None:
        self._steps = 0
        self._cache: dict[str, tuple[_Path, ...]] = {}

    def overlap(self, one: str, other: str) -> bool:
        head, other_head = _head(one), _head(other)
        if not (head.startswith(other_head) or other_head.startswith(head)):
            return False
        if one == other or self._steps > _MAX_STEPS:
            return True
        pairs = itertools.product(self._cached_interpretations(one), self._cached_interpretations(other))
        return any(self._paths_meet(*pair) or self._steps > _MAX_STEPS for pair in pairs)

    def _cached_interpretations(self, pattern: str) -> tuple[_Path, ...]:
        if pattern not in self._cache:
            self._cache[pattern] = _interpretations(pattern)
            self._steps += len(pattern) * len(self._cache[pattern]) * 2
        return self._cache[pattern]

    def _paths_meet(self, one: _Path, other: _Path) -> bool:
        seen, waiting = set(), [(0, 0)]
        while waiting and self._steps <= _MAX_STEPS:
            if (state := waiting.pop()) in seen:
                continue
            seen.add(state)
            self._steps += 1
            here, there = one[state[0] :], other[state[1] :]
            if not here and not there:
                return True
            if here and there and here[0] is not None and there[0] is not None:
                if self._segments_meet(here[0], there[0]):
                    # One pattern may end at a folder that the other continues into.
                    if (len(here) == 1 and _is_plain(there[0])) or (len(there) == 1 and _is_plain(here[0])):
                        return True
                    waiting.append((state[0] + 1, state[1] + 1))
            elif None in (*here[:1], *there[:1]):
                waiting += [(state[0] + 1, state[1])] * bool(here) + [(state[0], state[1] + 1)] * bool(there)
        return False

    def _segments_meet(self, one: _Segment, other: _Segment) -> bool:
        seen, waiting = set(), [(0, 0)]
        while waiting and self._steps <= _MAX_STEPS:
            if (state := waiting.pop()) in seen:
                continue
            seen.add(state)
            here, there = one[state[0] : state[0] + 1], other[state[1] : state[1] + 1]
            self._steps += 1 + sum(len(each.ranges) ** 2 for each in (*here, *there) if each)
            if not here and not there:
                return True
            if None in (*here, *there):
                waiting += [(state[0] + 1, state[1])] * bool(here) + [(state[0], state[1] + 1)] * bool(there)
            elif here and there and here[0] and there[0] and here[0].meets(there[0]):
                waiting.append((state[0] + 1, state[1] + 1))
        return False


def _is_plain(name: _Segment) -> bool:
    return all(each and not each.negated for each in name)


@lru_cache(maxsize=4096)
def _head(pattern: str) -> str:
    return _SPECIAL.split(pattern, maxsplit=1)[0].removesuffix("/")


def _interpretations(pattern: str) -> tuple[_Path, ...]:
    """Return a pattern's possible meanings.

    Brackets are read both as a character class and literally, since some frameworks put them in file names.
    """
    globs = list(itertools.islice(_without_braces(pattern), _MAX_EXPANSIONS + 1))
    if len(globs) > _MAX_EXPANSIONS:
        globs = [_SPECIAL.split(pattern, maxsplit=1)[0] + "*/"]
    ways = (True, False) if "[" in pattern else (True,)
    return tuple(_parsed(each, classes=classes) for each in globs for classes in ways)


def _without_braces(pattern: str) -> Iterator[str]:
    if found := _BRACES.search(pattern):
        for choice in found[1].split(","):
            yield from _without_braces(pattern[: found.start()] + choice + pattern[found.end() :])
    else:
        yield pattern


def _parsed(pattern: str, *, classes: bool) -> _Path:
    steps = [step for step in pattern.split("/") if step]
    if pattern.endswith("/") or not (steps and re.search(r"[.*?]", steps[-1])):  # The path may be a folder.
        steps.append(_ANY_FOLDERS)
    tokens = _TOKEN.findall if classes else list
    return tuple(None if step == _ANY_FOLDERS else tuple(map(_characters, tokens(step))) for step in steps)


@lru_cache(maxsize=512)
def _characters(token: str) -> _CharacterSet | None:
    if token[0] == "*":
        return None
    if len(token) == 1:
        return _ANY if token == "?" else _CharacterSet(((token, token),))  # noqa: S105
    negated = token[1] in "!^"
    ranges = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1])
    return _CharacterSet(tuple((first, last or first) for first, last in ranges), negated)
