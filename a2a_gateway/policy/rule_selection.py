"""The rules that can bear on a call. Cedar evaluates every rule that it is given, so it is given only these.

A rule whose scope names another principal, action or resource can neither apply nor fail.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import cedarpy

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.vocabulary import AccessRequest, CedarEntity

_Uid = tuple[str, str]
_CONTEXT = {"Var": "context"}
# A slice is parsed anew and kept. Together these bound that work and that memory.
_MOST_RULES, _MOST_SLICES = 32, 512


@dataclass(frozen=True)
class RuleSubset:
    policies: cedarpy.PolicySet
    numbers: Sequence[int]
    """Each rule's place among them all."""


class RuleSelector:
    def __init__(self, texts: Sequence[str], parsed: Sequence[Mapping[str, Any]], whole: cedarpy.PolicySet) -> None:
        """`parsed` has each rule in Cedar's JSON form."""
        self._texts, self._whole = texts, RuleSubset(whole, range(len(texts)))
        self._actions = [actions_in(rule["action"]) for rule in parsed]
        self._reading_time = {number for number, rule in enumerate(parsed) if _may_read_time(rule["conditions"])}
        self._by_scope: dict[tuple[_Uid | None, _Uid | None], list[int]] = defaultdict(list)
        for number, rule in enumerate(parsed):
            self._by_scope[_anchor(rule["principal"]), _anchor(rule["resource"])].append(number)
        self._parsed = functools.lru_cache(_MOST_SLICES)(functools.partial(_parse, texts))

    def for_call(self, principal: CedarEntity, access_request: AccessRequest) -> tuple[RuleSubset, bool]:
        """And whether the verdict can change with time alone."""
        action = (access_request.action.name, access_request.action.group)
        numbers = sorted(
            number
            for scope in product({None, *_lineage(principal)}, {None, *_lineage(access_request.resource)})
            for number in self._by_scope.get(scope, ())
            if not (named := self._actions[number]) or not named.isdisjoint(action)
        )
        is_worthwhile = len(numbers) <= _MOST_RULES < len(self._texts)
        rules = self._parsed(tuple(numbers)) if is_worthwhile else self._whole
        return rules, not self._reading_time.isdisjoint(numbers)


def actions_in(scope: Mapping[str, Any]) -> set[str]:
    """The actions and groups of actions that a scope names."""
    return {entity["id"] for entity in scope.get("entities") or filter(None, [scope.get("entity")])}


def _parse(texts: Sequence[str], numbers: tuple[int, ...]) -> RuleSubset:
    return RuleSubset(cedarpy.PolicySet.from_str("\n".join(texts[number] for number in numbers)), numbers)


def _anchor(scope: Mapping[str, Any]) -> _Uid | None:
    """The entity that a principal or a resource must be, or be in."""
    entity = scope.get("in", scope).get("entity")
    return (entity["type"], entity["id"]) if entity else None


def _lineage(entity: CedarEntity) -> Iterator[_Uid]:
    yield entity.type, entity.id
    for parent in entity.parents:
        yield from _lineage(parent)


def _may_read_time(conditions: object) -> bool:
    """Unless each use of the context picks another member of it."""
    nodes = list(objects_in(conditions))
    picks = [node[operator] for node in nodes for operator in (".", "has") if operator in node]
    return sum(pick.get("left") == _CONTEXT and pick["attr"] != "time" for pick in picks) < nodes.count(_CONTEXT)
