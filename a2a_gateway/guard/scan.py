"""One text that comes in pieces: finding what is in it, and editing the pieces that it touches."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard import hidden, links, phrases, secrets
from a2a_gateway.guard.findings import MOST_HITS, Blocked, Finding, Hit
from a2a_gateway.guard.plain import is_plain

MOST_HELD = 16 * 1024  # More than a private key or a JWT takes.
_LOOK_BACK = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_CHANGES = ("redact", "block")

Located = list[tuple[int, Hit]]
"""Each hit, with the number of the piece in which it starts."""


class _Stage:
    """It keeps what it has let through, to see what began there, and holds back what may be the start of a hit."""

    def __init__(
        self, find: Callable[[str, Container[int]], Iterator[Hit]], unfinished: Callable[[str], int], behind: str
    ) -> None:
        self._find, self._unfinished = find, unfinished
        self._behind, self.held = behind, ""

    def take(
        self, pieces: Sequence[str], checks: Checks, between: str, *, holds: bool, goes_on: bool
    ) -> tuple[list[str], Located]:
        pieces, behind = [self.held + pieces[0], *pieces[1:]], self._behind
        text = behind + between.join(pieces)
        # re2 takes only what can be UTF-8. The stand-in has the same length.
        seen = text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        end = len(text)
        if holds:
            window = max(0, end - 2 * MOST_HELD)
            end = max(window + self._unfinished(seen[window:]), end - len(pieces[-1]))
            end = end if len(text) - end < MOST_HELD else len(text)
        pieces[-1] = pieces[-1][: len(pieces[-1]) - (len(text) - end)]
        self._behind = hidden.cut_off(text[end - _LOOK_BACK : end]) if end > _LOOK_BACK else text[:end]
        self.held = text[end:]
        starts = list(itertools.accumulate((len(piece) + len(between) for piece in pieces[:-1]), initial=len(behind)))
        hits = list(itertools.islice(self._find(seen[:end], frozenset(starts[goes_on:])), MOST_HITS + 1))
        if len(hits) > MOST_HITS:
            raise Blocked(Finding(hits[-1].check, "too_many_findings", "", "blocked"))
        located = [
            (max(0, bisect.bisect(starts, hit.start) - 1), hit)
            for hit in sorted(hits)
            if max(hit.end, hit.known_at) > len(behind)
        ]
        return _edited(pieces, starts, [each for each in located if checks.mode(each[1].check) == "redact"]), located


def _edited(pieces: list[str], starts: list[int], edits: Located) -> list[str]:
    kept: dict[int, list[str]] = defaultdict(list)
    done: dict[int, int] = defaultdict(int)
    for first, hit in edits:
        for number in range(first, max(first + 1, bisect.bisect_left(starts, hit.end))):
            if hit.end - starts[number] > done[number]:
                kept[number] += (
                    pieces[number][done[number] : max(0, hit.start - starts[number])],
                    hit.replacement * (number == first),
                )
                done[number] = hit.end - starts[number]
    for number, parts in kept.items():
        pieces[number] = "".join(parts) + pieces[number][done[number] :]
    return pieces


class Scanner:
    """Hidden text goes first, since it can be put between the letters of anything else."""

    def __init__(self, checks: Checks, hosts: Collection[str]) -> None:
        self._checks, self._hosts = checks, hosts
        self._stages: list[_Stage] = []
        """None are made while the text is plain."""
        self._plain_ending = ""

    @property
    def is_holding(self) -> bool:
        return bool(self._stages) and any(stage.held for stage in self._stages)

    def take(
        self, pieces: Sequence[str], between: str = "", *, holds: bool = False, goes_on: bool = False
    ) -> tuple[list[str], Located]:
        """With `holds`, more is to come. With `goes_on`, the first piece is known to continue the last one taken."""
        cleaned, found = list(pieces), list[tuple[int, Hit]]()
        if not self._stages:
            if not holds and is_plain(text := self._plain_ending + between.join(pieces)):
                self._plain_ending = text[-_LOOK_BACK:]
                return cleaned, found
            self._make_stages(self._plain_ending)
        for stage in self._stages:
            cleaned, located = stage.take(cleaned, self._checks, between, holds=holds, goes_on=goes_on)
            if located and stage is self._second_look:
                raise Blocked(Finding("hidden_text", "nested", "", "blocked"))
            found += located
        return cleaned, found

    def _make_stages(self, behind: str) -> None:
        first, self._second_look = (_Stage(self._hidden, self._hidden_unfinished, behind) for _ in range(2))
        self._stages = [first, _Stage(self._visible, self._visible_unfinished, behind)]
        if self._checks.hidden_text == "redact":  # Taking one escape out must not put another together.
            self._stages.insert(1, self._second_look)

    def _hidden(self, text: str, _: Container[int]) -> Iterator[Hit]:
        return hidden.find(text) if self._checks.hidden_text != "off" else iter(())

    def _hidden_unfinished(self, text: str) -> int:
        return hidden.unfinished(text) if self._checks.hidden_text != "off" else len(text)

    def _visible(self, text: str, fresh_starts: Container[int]) -> Iterator[Hit]:
        if self._checks.secrets != "off":
            yield from secrets.find(text, fresh_starts)
        if self._checks.foreign_images != "off":
            yield from links.find(text, self._hosts)
        if self._checks.phrases != "off":
            yield from phrases.find(text)

    def _visible_unfinished(self, text: str) -> int:
        """What is only flagged is not held back."""
        return min(
            secrets.unfinished(text) if self._checks.secrets in _CHANGES else len(text),
            links.unfinished(text) if self._checks.foreign_images in _CHANGES else len(text),
        )
