"""Finds claims that repeat or may contradict each other. It compares their words, and a curator judges them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import msgspec

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway.skills.memory.entries import Shown

_WORD = re.compile(r"(?:(?<!\w)-(?=[0-9]))?\w+(?:[.,:][0-9]+)*[+#]*|[<>=]+")
_CONTRACTIONS = (
    (r"\b(can)(?:not|['\u2019]t)", r"\1 not"),
    (r"\bwon['\u2019]t", "will not"),
    (r"n['\u2019]t\b", " not"),
)
_NUMBER = re.compile(r"-?[0-9][0-9.,:]*")
_POLARITY = frozenset({"not", "no", "never", "always", "longer", "do", "does", "did"})


class Suspects(msgspec.Struct):
    """A group of claims that may be duplicates or may conflict, and the reason."""

    why: str
    claims: list[Shown]


def words_of(text: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", text).casefold()
    for pattern, spelt_out in _CONTRACTIONS:
        text = re.sub(pattern, spelt_out, text)
    return tuple(_WORD.findall(text)) or (text.strip(),)


def suspects_among(claims: Sequence[Shown]) -> tuple[list[Suspects], list[Suspects]]:
    """Return the groups of duplicates and the groups of conflicts."""
    words = {claim.id: words_of(claim.text) for claim in claims}
    duplicates = [Suspects("the same words", each) for each in _groups(claims, lambda c: (_subject(c), words[c.id]))]
    keys: dict[str, Callable[[Shown], Hashable]] = {
        "the same subject": lambda claim: claim.subject and ((claim.topic or "").casefold(), _subject(claim)),
        "differ only in a number, a negation or order": lambda claim: (_subject(claim), *_skeleton(words[claim.id])),
    }
    conflicts: dict[frozenset[str], Suspects] = {}
    for why, key in keys.items():
        for group in _groups(claims, key):
            if len({words[claim.id] for claim in group}) > 1:
                conflicts.setdefault(frozenset(claim.id for claim in group), Suspects(why, group))
    return duplicates, list(conflicts.values())


def _subject(claim: Shown) -> str:
    return (claim.subject or "").casefold()


def _skeleton(words: Sequence[str]) -> list[str]:
    """Return the words without numbers, negations, plurals or order."""
    plain = _NUMBER.sub("0", " ".join(word for word in words if word not in _POLARITY))
    return sorted(word.removesuffix("s") for word in plain.split())


def _groups(claims: Sequence[Shown], key: Callable[[Shown], Hashable]) -> Iterator[list[Shown]]:
    by_key = defaultdict(list)
    for claim in claims:
        raise_if_cancelled()
        by_key[key(claim)].append(claim)
    return (group for name, group in by_key.items() if name and len(group) > 1)
