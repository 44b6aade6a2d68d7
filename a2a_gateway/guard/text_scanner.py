"""One text that comes in pieces: finding what is in it, and editing the pieces that it touches."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets
from a2a_gateway.guard.findings import MOST_HITS, Blocked, Finding, TextMatch
from a2a_gateway.guard.prefilter import is_plain

MOST_HELD = 16 * 1024  # More than a private key or a JWT takes.
_LOOK_BACK = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_CHANGES = ("redact", "block")

Located = list[tuple[int, TextMatch]]
"""Each hit, with the number of the piece in which it starts. Its `start` is counted from that piece's."""
Replacement = Callable[[TextMatch], str | None]
"""What is written in a hit's place, or None if it stays."""


class _VisibleText:
    """A text without its hidden characters, which can be put between the letters of anything else."""

    def __init__(self, whole: str, invisible: Sequence[TextMatch]) -> None:
        self._starts, self._places, kept, start = [0], [0], [], 0
        for hit in invisible:
            kept.append(whole[start : hit.start])
            self._starts.append(start := max(start, hit.end))
            self._places.append(self._places[-1] + len(kept[-1]))
        self.text = "".join(kept) + whole[start:]

    def in_whole(self, place: int) -> int:
        stretch = bisect.bisect(self._places, place) - 1
        return self._starts[stretch] + place - self._places[stretch]

    def place_of(self, in_whole: int) -> int:
        stretch = bisect.bisect(self._starts, in_whole) - 1
        place = self._places[stretch] + in_whole - self._starts[stretch]
        return min([place, *self._places[stretch + 1 : stretch + 2]])

    def located(self, hit: TextMatch) -> TextMatch:
        end, known_at = (place and self.in_whole(place - 1) + 1 for place in (hit.end, hit.known_at))
        return hit._replace(start=self.in_whole(hit.start), end=end, known_at=known_at)


class TextScanner:
    """The checks on text, run over one text.

    It keeps the end of what it has let through, to see what began there, and holds back what may start a hit.
    """

    def __init__(self, checks: Checks, hosts: Collection[str], replacement: Replacement) -> None:
        self._checks, self._hosts, self._replacement = checks, hosts, replacement
        self._behind = self.held = ""

    def take(
        self, pieces: Sequence[str], between: str = "", *, holds: bool = False, goes_on: bool = False
    ) -> tuple[list[str], Located]:
        """With `holds`, more is to come. With `goes_on`, the first piece is known to continue the last one taken."""
        taken, behind = [self.held + pieces[0], *pieces[1:]], self._behind
        text = behind + between.join(taken)
        if not holds and is_plain(text):
            self._behind, self.held = text[-_LOOK_BACK:], ""
            return taken, []
        starts = list(itertools.accumulate((len(piece) + len(between) for piece in taken[:-1]), initial=len(behind)))
        # re2 takes only what can be UTF-8. The stand-in has the same length.
        seen = text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        end, hits = self._hits(seen, starts, holds=holds, goes_on=goes_on)
        taken[-1] = taken[-1][: end - starts[-1]]
        self._behind = hidden_text.cut_off(text[end - _LOOK_BACK : end]) if end > _LOOK_BACK else text[:end]
        self.held = text[end:]
        located = [(max(0, bisect.bisect(starts, hit.start) - 1), hit) for hit in hits]
        found = [(number, hit._replace(start=max(0, hit.start - starts[number]))) for number, hit in located]
        return _edited(taken, starts, self._edits(text, located)), found

    def _hits(self, text: str, starts: list[int], *, holds: bool, goes_on: bool) -> tuple[int, list[TextMatch]]:
        """How far the text may be let through, and what is new in it up to there."""

        def held_from(start: int, end: int) -> int:
            start = max(start, starts[-1])
            return start if holds and len(text) - start < MOST_HELD else end

        end, mode = len(text), self._checks.hidden_text
        if holds and mode != "off":
            end = held_from(_near_the_end(hidden_text.unfinished, text), end)
        invisible = _bounded(hidden_text.find(text[:end])) if mode != "off" else []
        visible = _VisibleText(text[:end], invisible if mode in _CHANGES else ())
        if holds:
            end = held_from(visible.in_whole(_near_the_end(self._unfinished, visible.text)), end)
        shown = visible.text[: visible.place_of(end)]
        hits = _bounded(self._visible(shown, frozenset(map(visible.place_of, starts[goes_on:]))))
        if invisible and mode == "redact":  # Hidden text must not be got past the check by escapes between its letters.
            nested = (visible.located(hit) for hit in hidden_text.find(shown))
            if any(hit.end > starts[0] and hit.kind not in hidden_text.HARMLESS for hit in nested):
                raise Blocked(Finding("hidden_text", "nested", "", "blocked"))
        hits = sorted([*invisible, *map(visible.located, hits)])
        return end, [hit for hit in hits if hit.start < end and max(hit.end, hit.known_at) > starts[0]]

    def _edits(self, text: str, located: Located) -> Located:
        edits = []
        for number, hit in located:
            if (written := self._replacement(hit)) is not None:
                # Otherwise a marker in brackets could itself become the label of an image.
                gap = " " * (written.startswith("[") and text.endswith("!", 0, hit.start))
                edits.append((number, hit._replace(replacement=gap + written)))
        return edits

    def _visible(self, text: str, fresh_starts: Container[int]) -> Iterator[TextMatch]:
        if self._checks.secrets != "off":
            yield from secrets.find(text, fresh_starts)
        if self._checks.foreign_images != "off":
            yield from foreign_images.find(text, self._hosts)
        if self._checks.phrases != "off":
            yield from phrases.find(text)

    def _unfinished(self, text: str) -> int:
        """What is only flagged is not held back."""
        return min(
            secrets.unfinished(text) if self._checks.secrets in _CHANGES else len(text),
            foreign_images.unfinished(text) if self._checks.foreign_images in _CHANGES else len(text),
        )


def _near_the_end(unfinished: Callable[[str], int], text: str) -> int:
    window = max(0, len(text) - 2 * MOST_HELD)
    return window + unfinished(text[window:])


def _bounded(found: Iterable[TextMatch]) -> list[TextMatch]:
    hits = list(itertools.islice(found, MOST_HITS + 1))
    if len(hits) > MOST_HITS:
        raise Blocked(Finding(hits[-1].check, "too_many_findings", "", "blocked"))
    return sorted(hits)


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
