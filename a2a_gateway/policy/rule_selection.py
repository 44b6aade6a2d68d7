"""Rule selection finds the rules that can match a query, because Cedar evaluates every rule that it is given.

A rule whose scope names another principal, action or resource can neither apply nor fail, so it is safe to leave out.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import cedarpy

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction, CedarEntity, PolicyQuery

_Uid = tuple[str, str]
_CONTEXT = {"Var": "context"}
# Each subset is parsed again and cached. These limits bound that work and that memory.
_MAX_SUBSET_RULES, _MAX_SUBSETS = 32, 512


@dataclass(frozen=True)
class RuleSubset:
    """A rule subset is some of a policy's rules, parsed for Cedar."""

    policies: cedarpy.PolicySet
    numbers: Sequence[int]
    """The position of each of these rules in the whole policy."""


class RuleSelector:
    """The rule selector indexes rules by their scope, and picks those that can match a query."""

    def __init__(self, texts: Mapping[int, str], parsed: Iterable[Mapping[str, Any]]) -> None:
        """`texts` maps each rule's number to its text. `parsed` has the same rules in Cedar's JSON form."""
        rules = dict(zip(texts, parsed, strict=True))
        self._all_rules = _parse(texts, tuple(texts))
        self._actions = {number: actions_in(rule["action"]) for number, rule in rules.items()}
        self._reading_time = {
            number: _scope_entity(rule["resource"])
            for number, rule in rules.items()
            if may_read(rule["conditions"], "time")
        }
        self._by_scope: dict[tuple[_Uid | None, _Uid | None], list[int]] = defaultdict(list)
        for number, rule in rules.items():
            self._by_scope[_scope_entity(rule["principal"]), _scope_entity(rule["resource"])].append(number)
        self._subset = functools.lru_cache(_MAX_SUBSETS)(functools.partial(_parse, texts))

    def select(self, query: PolicyQuery) -> tuple[RuleSubset, bool]:
        """Return the rules to evaluate for a query, and whether any rule that can match it may read the time."""
        action, resource = query.access_request.action, query.access_request.resource
        numbers = sorted(
            number
            for scope in product({None, *_lineage(query.principal)}, {None, *_lineage(resource)})
            for number in self._by_scope.get(scope, ())
            if self._covers(number, action)
        )
        is_worthwhile = len(numbers) <= _MAX_SUBSET_RULES < len(self._actions)
        rules = self._subset(tuple(numbers)) if is_worthwhile else self._all_rules
        return rules, not self._reading_time.keys().isdisjoint(numbers)

    def may_read_time(self, request: AccessRequest) -> bool:
        """Return whether a rule that reads the time may apply, whoever asks and however the resource is spelt."""
        types = {entity_type for entity_type, _ in _lineage(request.resource)}
        return any(
            self._covers(number, request.action) and (resource is None or resource[0] in types)
            for number, resource in self._reading_time.items()
        )

    def _covers(self, number: int, action: CedarAction) -> bool:
        return not (named := self._actions[number]) or action.name in named or action.group in named


def actions_in(scope: Mapping[str, Any]) -> set[str]:
    """Return the actions and action groups that a rule's action scope names."""
    return {entity["id"] for entity in scope.get("entities") or filter(None, [scope.get("entity")])}


def _parse(texts: Mapping[int, str], numbers: tuple[int, ...]) -> RuleSubset:
    return RuleSubset(cedarpy.PolicySet.from_str("\n".join(texts[number] for number in numbers)), numbers)


def _scope_entity(scope: Mapping[str, Any]) -> _Uid | None:
    """Return the entity that a scope requires the principal or resource to be, or to be in."""
    entity = scope.get("in", scope).get("entity")
    return (entity["type"], entity["id"]) if entity else None


def _lineage(entity: CedarEntity) -> Iterator[_Uid]:
    yield entity.type, entity.id
    for parent in entity.parents:
        yield from _lineage(parent)


def may_read(conditions: object, field: str) -> bool:
    """Return False only if each use of `context` in the conditions picks another field, however it is spelt."""
    nodes = list(objects_in(conditions))
    picks = [node[operator] for node in nodes for operator in (".", "has") if operator in node]
    others = sum(pick.get("left") == _CONTEXT and fold_name(str(pick["attr"])) != field for pick in picks)
    return others < nodes.count(_CONTEXT)
