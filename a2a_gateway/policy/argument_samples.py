"""Sample arguments stand for all values, where a call's own are not known: one for each range that rules tell apart.

Listings, reports and replays ask Cedar about the samples. A real call is never decided by them.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.arguments import ArgumentEntry, ArgumentKind
from a2a_gateway.policy.argument_comparisons import ArgumentComparison
from a2a_gateway.policy.argument_forms import INTEGERS, TYPES
from a2a_gateway.policy.rule_outline import RuleOutline
from a2a_gateway.policy.vocabulary import ArgumentValue, ArgumentValues

_MAX_PATTERNS = 256
_Pattern = tuple[str, ...]
"""A pattern's texts between its wildcards."""
_Choices = dict[ArgumentValue | None, str]
"""One name's sample values, with the words for what each stands for. None is an argument that is left out."""


class ArgumentSample(NamedTuple):
    """One value for each argument, and the words for the calls that it stands for."""

    words: str
    values: ArgumentValues


class ArgumentSamples(NamedTuple):
    """The samples for one tool under some rules."""

    samples: list[ArgumentSample]
    varied: list[str]
    """The names that the rules read."""
    is_whole: bool
    """Whether every call is decided like one of the samples. A rule that computes with an argument prevents that."""


def sample_arguments(
    entries: Iterable[ArgumentEntry], rules: Sequence[RuleOutline], facts: Mapping[str, object], most: int
) -> ArgumentSamples:
    """Return at most `most` samples. `facts` are the caller's attributes, with which a rule may compare a string."""
    kinds: dict[str, ArgumentKind] = {}
    required = set[str]()
    texts = [str(value) for name, value in facts.items() if any(name in rule.reads for rule in rules)]
    for entry in entries:
        kinds.setdefault(entry.name, entry.kind)
        required |= set() if entry.optional else {entry.name}
    read, is_whole, all_choices = {name for rule in rules for name in rule.arguments}, True, []
    for name, kind in kinds.items():
        comparisons = [each for rule in rules for each in rule.argument_comparisons if each.name == name]
        choices: _Choices = {False: "is false", True: "is true"}
        if TYPES[kind] is int:
            choices = _integers(comparisons)
        elif TYPES[kind] is str:
            patterns = _overlaps(("/", "") if kind == "path" else ("", ""), comparisons)
            choices = _strings(patterns, comparisons, texts)
            is_whole &= len(patterns) <= _MAX_PATTERNS
        choices |= {} if name in required else {None: "is left out"}
        is_whole &= all(each.is_plain for each in comparisons)
        named = [(name, value, f"{name} {words}") for value, words in choices.items()]
        all_choices.append(named if name in read else [(name, named[0][1], "")])
    samples = [
        ArgumentSample(
            " and ".join(words for _, _, words in picked if words),
            tuple((name, value) for name, value, _ in picked if value is not None),
        )
        for picked in itertools.islice(itertools.product(*all_choices), most)
    ]
    return ArgumentSamples(samples, sorted(read & kinds.keys()), is_whole and math.prod(map(len, all_choices)) <= most)


def _integers(comparisons: Sequence[ArgumentComparison]) -> _Choices:
    """Return an integer from each range between the bounds that the rules test."""
    starts = set[int]()
    for each in comparisons:
        steps = {"<": [0], ">=": [0], "<=": [1], ">": [1]}.get(each.operator, [0, 1]) if each.is_plain else [0, 1]
        starts.update(value + step for value in each.values if type(value) is int for step in steps)
    bounds = sorted(each for each in starts if each in INTEGERS and each > INTEGERS.start)
    if not bounds:
        return {0: "is any integer"}
    choices: _Choices = {bounds[0] - 1: f"is {bounds[0] - 1} or less"}
    for first, after in itertools.pairwise(bounds):
        choices[first] = f"is {first}" if after == first + 1 else f"is {first} to {after - 1}"
    return choices | {bounds[-1]: f"is {bounds[-1]} or more"}


def _strings(patterns: Iterable[_Pattern], comparisons: Sequence[ArgumentComparison], facts: list[str]) -> _Choices:
    """Return each pattern's own text, which matches it and no narrower pattern, and each literal."""
    literals = [value for each in comparisons for value in each.values if isinstance(value, str)]
    literals += facts if any(not each.literals for each in comparisons) else []
    texts = [*map("*".join, patterns), *literals]
    return {text: f"is {quoted(text, 200)}" for text in texts}


def _overlaps(widest: _Pattern, comparisons: Sequence[ArgumentComparison]) -> Mapping[_Pattern, None]:
    """Return the rules' patterns, and a pattern for each set of them that one string can match."""
    found = {widest: None}
    for pattern in dict.fromkeys(pattern for each in comparisons for pattern in each.patterns):
        if len(pattern) > 1 and len(found) <= _MAX_PATTERNS:
            found |= dict.fromkeys(filter(None, [_overlap(each, pattern) for each in found]))
        else:
            found[pattern] = None
    return found


def _overlap(one: _Pattern, other: _Pattern) -> _Pattern | None:
    start, end = max(one[0], other[0], key=len), max(one[-1], other[-1], key=len)
    fits = len(one) > 1 and all(start.startswith(each[0]) and end.endswith(each[-1]) for each in (one, other))
    return (start, *one[1:-1], *other[1:-1], end) if fits else None
