"""Claims that repeat or may contradict each other. It goes by their words, and leaves judging to a curator."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import msgspec

from a2a_gateway.skills.memory.entries import Shown

_WORD = re.compile(r"(?:(?<!\w)-(?=[0-9]))?\w+(?:[.,:][0-9]+)*[+#]*|[<>=]+")
_CONTRACTIONS = (
    (r"\b(can)(?:not|['\u2019]t)", r"\1 not"),
    (r"\bwon['\u2019]t", "will not"),
    (r"n['\u2019]t\b", " not"),
)
_POLARITY = frozenset({"not", "no", "never", "always", "longer", "do", "does", "did"})


class Suspects(msgspec.Struct):
    why: str
    claims: list[Shown]


def words_of(text: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, spelt_out in _CONTRACTIONS:
        text = re.sub(pattern, spelt_out, text)
    return tuple(_WORD.findall(text)) or (text.strip(),)


def duplicates_among(claims: Sequence[Shown]) -> list[Suspects]:
    groups = _groups(claims, lambda claim: ((claim.subject or "").casefold(), words_of(claim.text)))
    return [Suspects("the same words", group) for group in groups]


def conflicts_among(claims: Sequence[Shown]) -> list[Suspects]:
    found: dict[frozenset[str], Suspects] = {}
    for why, key in (("the same subject", _subject), ("differ only in a number, a negation or order", _skeleton)):
        for group in _groups(claims, key):
            if len({words_of(claim.text) for claim in group}) > 1:
                found.setdefault(frozenset(claim.id for claim in group), Suspects(why, group))
    return list(found.values())


def _subject(claim: Shown) -> Hashable:
    return claim.subject and ((claim.topic or "").casefold(), claim.subject.casefold())


def _skeleton(claim: Shown) -> Hashable:
    words = (word for word in words_of(claim.text) if word not in _POLARITY)
    return (claim.subject or "").casefold(), *sorted(
        re.sub(r"-?[0-9][0-9.,:]*", "0", w).removesuffix("s") for w in words
    )


def _groups(claims: Sequence[Shown], key: Callable[[Shown], Hashable]) -> Iterator[list[Shown]]:
    by_key = defaultdict(list)
    for claim in claims:
        by_key[key(claim)].append(claim)
    return (group for name, group in by_key.items() if name and len(group) > 1)
