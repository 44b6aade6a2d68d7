"""The text scanner runs the guard's checks on a text that arrives in pieces, and edits the affected pieces."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets
from a2a_gateway.guard.findings import MAX_MATCHES, Blocked, Finding, TextMatch
from a2a_gateway.guard.prefilter import is_plain

MAX_HELD = 16 * 1024  # This is longer than a private key or a JWT.
_LOOK_BACK = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_CHANGING_MODES = ("redact", "block")

Located = list[tuple[int, TextMatch]]
"""Matches, each with the index of the piece in which it starts. A match's `start` is relative to that piece."""
Replacement = Callable[[TextMatch], str | None]
"""A function that returns the text to write in place of a match, or None to leave it unchanged."""


class _VisibleText:
    """Visible text is a text without its hidden characters, which could be used to break up any other match."""

    def __init__(self, whole: str, invisible: Sequence[TextMatch]) -> None:
        self._starts, self._places, kept, start = [0], [0], [], 0
        for match in invisible:
            kept.append(whole[start : match.start])
            self._starts.append(start := max(start, match.end))
            self._places.append(self._places[-1] + len(kept[-1]))
        self.text = "".join(kept) + whole[start:]

    def in_whole(self, place: int) -> int:
        stretch = bisect.bisect(self._places, place) - 1
        return self._starts[stretch] + place - self._places[stretch]

    def place_of(self, in_whole: int) -> int:
        stretch = bisect.bisect(self._starts, in_whole) - 1
        place = self._places[stretch] + in_whole - self._starts[stretch]
        return min([place, *self._places[stretch + 1 : stretch + 2]])

    def located(self, match: TextMatch) -> TextMatch:
        end, known_at = (place and self.in_whole(place - 1) + 1 for place in (match.end, match.known_at))
        return match._replace(start=self.in_whole(match.start), end=end, known_at=known_at)


class TextScanner:
    """A text scanner runs the checks on one text, which may arrive in several calls.

    It remembers the end of what it has released, to find matches that began there, and can hold back what may be the
    start of a match.
    """

    def __init__(self, checks: Checks, hosts: Collection[str], replacement: Replacement, behind: str = "") -> None:
        self._checks, self._hosts, self._replacement = checks, hosts, replacement
        self.behind, self.held = behind, ""

    def feed(
        self, pieces: Sequence[str], between: str = "", *, hold_back: bool = False, continues: bool = False
    ) -> tuple[list[str], Located]:
        """Scan the next pieces, joined by `between`. Return the redacted pieces and the matches.

        `hold_back` says that more will come. `continues` says that the first piece is known to continue the last one
        fed.
        """
        taken, behind = [self.held + pieces[0], *pieces[1:]], self.behind
        text = behind + between.join(taken)
        if is_plain(text, hold_back):
            self.behind, self.held = tail_of(text), ""
            return taken, []
        starts = list(itertools.accumulate((len(piece) + len(between) for piece in taken[:-1]), initial=len(behind)))
        # re2 accepts only valid UTF-8, so each surrogate is replaced by one character.
        seen = text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        end, matches = self._matches(seen, starts, hold_back=hold_back, continues=continues)
        taken[-1] = taken[-1][: end - starts[-1]]
        self.behind = tail_of(text[:end])
        self.held = text[end:]
        located = [(max(0, bisect.bisect(starts, match.start) - 1), match) for match in matches]
        found = [(number, match._replace(start=max(0, match.start - starts[number]))) for number, match in located]
        return _edited(taken, starts, self._edits(text, located)), found

    def _matches(
        self, text: str, starts: list[int], *, hold_back: bool, continues: bool
    ) -> tuple[int, list[TextMatch]]:
        """Return how much of the text may be released, and the new matches up to there."""

        def held_from(start: int, end: int) -> int:
            start = max(start, starts[-1])
            return start if hold_back and len(text) - start < MAX_HELD else end

        end, mode = len(text), self._checks.hidden_text
        if hold_back and mode != "off":
            end = held_from(_near_the_end(hidden_text.unfinished, text), end)
        invisible = _bounded(hidden_text.find(text[:end])) if mode != "off" else []
        visible = _VisibleText(text[:end], invisible if mode in _CHANGING_MODES else ())
        if hold_back:
            end = held_from(visible.in_whole(_near_the_end(self._unfinished, visible.text)), end)
        shown = visible.text[: visible.place_of(end)]
        matches = _bounded(self._visible(shown, frozenset(map(visible.place_of, starts[continues:]))))
        if invisible and mode == "redact":  # Removing one escape must not join the pieces of another.
            nested = (visible.located(match) for match in hidden_text.find(shown))
            if any(match.end > starts[0] and match.kind not in hidden_text.HARMLESS for match in nested):
                raise Blocked(Finding("hidden_text", "nested", "", "blocked"))
        matches = sorted([*invisible, *map(visible.located, matches)])
        return end, [match for match in matches if match.start < end and max(match.end, match.known_at) > starts[0]]

    def _edits(self, text: str, located: Located) -> Located:
        edits = []
        for number, match in located:
            if (written := self._replacement(match)) is not None:
                # Otherwise a marker in brackets could itself become the label of an image.
                gap = " " * (written.startswith("[") and text.endswith("!", 0, match.start))
                edits.append((number, match._replace(replacement=gap + written)))
        return edits

    def _visible(self, text: str, fresh_starts: Container[int]) -> Iterator[TextMatch]:
        if self._checks.secrets != "off":
            yield from secrets.find(text, fresh_starts)
        if self._checks.foreign_images != "off":
            yield from foreign_images.find(text, self._hosts)
        if self._checks.phrases != "off":
            yield from phrases.find(text)

    def _unfinished(self, text: str) -> int:
        """Return the offset from which to hold text back. A check that only flags holds nothing back."""
        return min(
            secrets.unfinished(text) if self._checks.secrets in _CHANGING_MODES else len(text),
            foreign_images.unfinished(text) if self._checks.foreign_images in _CHANGING_MODES else len(text),
        )


def tail_of(text: str) -> str:
    """Return the end of a released text, in which a match may begin that later text completes."""
    return hidden_text.cut_off(text[-_LOOK_BACK:]) if len(text) > _LOOK_BACK else text


def _near_the_end(unfinished: Callable[[str], int], text: str) -> int:
    window = max(0, len(text) - 2 * MAX_HELD)
    return window + unfinished(text[window:])


def _bounded(found: Iterable[TextMatch]) -> list[TextMatch]:
    matches = list(itertools.islice(found, MAX_MATCHES + 1))
    if len(matches) > MAX_MATCHES:
        raise Blocked(Finding(matches[-1].check, "too_many_findings", "", "blocked"))
    return sorted(matches)


def _edited(pieces: list[str], starts: list[int], edits: Located) -> list[str]:
    kept: dict[int, list[str]] = defaultdict(list)
    done: dict[int, int] = defaultdict(int)
    for first, match in edits:
        for number in range(first, max(first + 1, bisect.bisect_left(starts, match.end))):
            if match.end - starts[number] > done[number]:
                before = pieces[number][done[number] : max(0, match.start - starts[number])]
                kept[number] += before, match.replacement if number == first else ""
                done[number] = match.end - starts[number]
    for number, parts in kept.items():
        pieces[number] = "".join(parts) + pieces[number][done[number] :]
    return pieces
