"""An index of rules by principal, action and resource, so that an analysis need not read every rule for every call."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Literal

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway.analysis.request_space import matcher_for
from a2a_gateway.analysis.what_if_question import WILDCARD
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.rule_outline import RuleOutline
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, CedarAction, CedarEntity
from a2a_gateway.revision.revision import Revision

RuleSet = int
"""A set of rules as a bit mask. Rules with the same meaning share a bit, so two revisions' sets can be compared."""
_Part = Literal["principal", "resource"]
_Name = tuple[str, str]


class RuleIndex:
    """The rule index finds the rules, of one or more revisions, that can affect a principal, action or resource."""

    def __init__(self, *revisions: Revision) -> None:
        by_meaning = defaultdict[bytes, list[RuleOutline]](list)
        for outline in (each for revision in revisions for each in revision.policy.outlines.values()):
            by_meaning[outline.meaning].append(outline)
        self._by_bit = list(by_meaning.values())
        bits = {meaning: 1 << number for number, meaning in enumerate(by_meaning)}
        self._of_revision = {
            revision.id: _union(bits[each.meaning] for each in revision.policy.outlines.values())
            for revision in revisions
        }
        self.permits = self._where(lambda outline: outline.effect == "permit")
        self.reading_anything = self._where(lambda outline: bool(outline.reads))
        self.delegating = self._where(lambda outline: CedarEntity("Action", ACT_ON_BEHALF.name) in outline.entities)
        self.testing_the_action = self._where(
            lambda outline: any(each.type == "Action" for each in outline.entities_in_conditions)
        )
        self._reading_any_name = self._where(lambda outline: not outline.compares_only_to_literals("name"))
        self._reading, self._comparing = defaultdict[str, RuleSet](int), defaultdict[str, RuleSet](int)
        self._testing, self._anchored = defaultdict[_Name, RuleSet](int), defaultdict[_Name, RuleSet](int)
        self._unanchored = defaultdict[_Part, RuleSet](int)
        for outline, *_ in self._by_bit:
            self._add(outline, bits[outline.meaning])
        self._patterns = [(matcher_for(each), rules) for each, rules in self._comparing.items() if WILDCARD in each]
        self._on_type: dict[tuple[_Part, str], RuleSet] = {}
        self._on_action: dict[CedarAction, RuleSet] = {}
        self._on_name: dict[str, RuleSet] = {}

    def _add(self, outline: RuleOutline, bit: RuleSet) -> None:
        for attribute in outline.reads:
            self._reading[attribute] |= bit
        for name in outline.compares.get("name", ()):
            self._comparing[name] |= bit
            self._comparing[fold_name(name)] |= bit
        for entity in outline.entities if outline.effect == "forbid" else outline.entities_in_conditions:
            self._testing[_folded(entity)] |= bit
        for part in ("principal", "resource"):
            if anchor := outline.anchor(part):
                self._anchored[_folded(anchor)] |= bit
            else:
                self._unanchored[part] |= bit

    def of(self, revision: Revision) -> RuleSet:
        """Return all the rules of one revision."""
        return self._of_revision[revision.id]

    def outlines(self, rules: RuleSet) -> list[RuleOutline]:
        return [outline for number in _numbers_in(rules) for outline in self._by_bit[number]]

    def covering(self, part: _Part, entity: CedarEntity) -> RuleSet:
        """Return the rules whose principal scope, or resource scope, matches the entity."""

        def covers(outline: RuleOutline) -> bool:
            return outline.covers(part, entity)

        if (part, entity.type) not in self._on_type:
            self._on_type[part, entity.type] = self._where(covers, self._unanchored[part])
        anchored = _union(self._anchored.get(_folded(each), 0) for each in (entity, *entity.parents))
        return self._on_type[part, entity.type] | self._where(covers, anchored & ~self._unanchored[part])

    def covering_action(self, action: CedarAction) -> RuleSet:
        if action not in self._on_action:
            entity = CedarEntity("Action", action.name, parents=(CedarEntity("Action", action.group),))
            self._on_action[action] = self._where(lambda outline: outline.covers("action", entity))
        return self._on_action[action]

    def reading(self, attribute: str) -> RuleSet:
        """Return the rules that read an attribute."""
        return self._reading.get(attribute, 0)

    def testing_for(self, entity: CedarEntity) -> RuleSet:
        """Return the rules that depend on the entity beyond a plain match of their scope.

        These name it in a condition, or are forbids, which also match other spellings of its name.
        """
        return self._testing.get(_folded(entity), 0)

    def singling_out(self, resource: CedarEntity) -> RuleSet:
        """Return the rules that could treat this resource differently from one whose name no rule mentions."""
        name = str(resource.attributes["name"])
        if name not in self._on_name:
            raise_if_cancelled()
            self._on_name[name] = self._reading_any_name
            for spelling in {name, fold_name(name)}:
                like = _union(rules for matches, rules in self._patterns if matches(spelling))
                self._on_name[name] |= like | self._comparing.get(spelling, 0)
        return self._on_name[name] | self.testing_for(resource) | self._anchored.get(_folded(resource), 0)

    def _where(self, test: Callable[[RuleOutline], bool], among: RuleSet | None = None) -> RuleSet:
        numbers = range(len(self._by_bit)) if among is None else _numbers_in(among)
        return _union(1 << number for number in numbers if test(self._by_bit[number][0]))


def _folded(entity: CedarEntity) -> _Name:
    return entity.type, fold_name(entity.id)


def _union(sets: Iterable[RuleSet]) -> RuleSet:
    return reduce(or_, sets, 0)


def _numbers_in(rules: RuleSet) -> Iterator[int]:
    while rules:
        yield (number := rules.bit_length() - 1)
        rules ^= 1 << number
