"""A rule outline says what one rule refers to. Only Cedar decides; outlines tell analysis what is worth asking it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import permutations
from typing import Any, Literal, Self, TypeGuard

import cedarpy
import msgspec

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.argument_comparisons import ARGUMENTS, ArgumentComparison, comparisons_in, names_read
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.rules import CedarRule, syntax_problem
from a2a_gateway.policy.vocabulary import CedarEntity


class RuleOutline:
    """A rule outline lists the entities, attributes and values that one Cedar rule refers to."""

    def __init__(self, name: str, rule: CedarRule, body: Mapping[str, Any]) -> None:
        self.name, self.rule, self._body = name, rule, body
        self.effect: Literal["permit", "forbid"] = body["effect"]
        self.has_conditions = bool(body["conditions"])
        self.meaning = msgspec.json.encode({key: part for key, part in body.items() if key != "annotations"})
        """The rule as JSON, which is equal for rules that differ only in name, position, comments or layout."""
        self.entities = _entities_in(body)
        self.entities_in_conditions = _entities_in(body["conditions"])
        self.reads = frozenset(
            node["attr"]
            for node in objects_in(body["conditions"])
            if isinstance(node.get("attr"), str) and node["left"] != ARGUMENTS
        )
        self.arguments = frozenset(names_read(body["conditions"]) if "arguments" in self.reads else ())
        """The names that the rule reads in `context.arguments`. They are in neither `reads` nor `compares`."""
        self.compares: dict[str, set[str]] = defaultdict(set)
        """For each attribute, the strings and patterns that the rule compares it with."""
        for node in objects_in(body["conditions"]):
            for side in (node.get("left"), node.get("right")):
                if _is_attribute(side):
                    self.compares[side["."]["attr"]].update(_strings_in(node))

    @classmethod
    def of(cls, rule: CedarRule) -> Self | None:
        """Outline one rule apart from the rest of its file. Return None if it does not parse."""
        if syntax_problem(rule):
            return None
        [body] = msgspec.json.decode(cedarpy.policies_to_json_str(rule.text))["staticPolicies"].values()
        return cls(body.get("annotations", {}).get("id") or rule.place, rule, body)

    @cached_property
    def argument_comparisons(self) -> list[ArgumentComparison]:
        return list(comparisons_in(self._body["conditions"]))

    @property
    def equalities(self) -> set[tuple[str, str]]:
        """The pairs of an attribute and a whole string that the rule tests it for."""
        return {pair for node in objects_in(self._body["conditions"]) for pair in _equalities_at(node)}

    @property
    def anchors(self) -> frozenset[CedarEntity]:
        """The principal and resource that the rule's scope names. The rule applies to nothing outside them."""
        return _entities_in([self._body["principal"], self._body["resource"]])

    def anchor(self, part: Literal["principal", "resource"]) -> CedarEntity | None:
        return next(iter(_entities_in(self._body[part])), None)

    def compares_only_to_literals(self, attribute: str) -> bool:
        """Return whether `compares` has every value that the rule compares the attribute with."""

        def is_use(node: object) -> bool:
            return _is_attribute(node) and node["."]["attr"] == attribute

        nodes = list(objects_in(self._body["conditions"])) if attribute in self.reads else []
        sides = (pair for node in nodes for pair in permutations((node.get("left"), node.get("right"))))
        others = (other for side, other in sides if is_use(side))
        return sum(map(is_use, nodes)) == sum(not any("Var" in each for each in objects_in(other)) for other in others)

    def names(self, *, giving: bool) -> set[CedarEntity]:
        """Return the entities that gain a permission by matching the rule or, unless `giving`, those that lose one.

        A string that an attribute is tested for is returned as an entity whose type is the attribute.
        """
        wanted = giving == (self.effect == "permit")
        found = set(self.anchors) if wanted else set()
        left = [(each["body"], each["kind"] == "when") for each in self._body["conditions"]]
        while left:
            node, is_positive = left.pop()
            if isinstance(node, list):
                left += [(each, is_positive) for each in node]
            elif isinstance(node, dict):
                if is_positive == wanted:
                    found.update(CedarEntity(*pair) for pair in _equalities_at(node))
                    found.update(_entities_in(node.get("__entity")))
                left += [(each, is_positive != (key in ("!", "!="))) for key, each in node.items()]
                left += [(node["if"], not is_positive)] if "if" in node else []
        return found

    def covers(self, part: Literal["principal", "action", "resource"], entity: CedarEntity) -> bool:
        """Return whether that part of the rule's scope matches the entity. The rule's conditions may still be false."""
        scope = self._body[part]
        if scope["op"] == "is":
            if scope["entity_type"] != entity.type:
                return False
            scope = {"op": "in", **scope["in"]} if "in" in scope else {"op": "All"}
        if scope["op"] == "All":
            return True
        within = (entity, *entity.parents) if scope["op"] == "in" else (entity,)
        named = scope["entities"] if "entities" in scope else [scope["entity"]]
        spelling = fold_name if self.effect == "forbid" else str
        return any(
            each.type == one["type"] and spelling(each.id) == spelling(one["id"]) for each in within for one in named
        )


def _is_attribute(node: object) -> TypeGuard[dict[str, Any]]:
    """Return whether a node picks an attribute. A tool's argument is none, even if it is called `name` or `project`."""
    return isinstance(node, dict) and isinstance(pick := node.get("."), dict) and pick.get("left") != ARGUMENTS


def _entities_in(part: object) -> frozenset[CedarEntity]:
    return frozenset(
        CedarEntity(node["type"], node["id"])
        for node in objects_in(part)
        if isinstance(node.get("type"), str) and isinstance(node.get("id"), str)
    )


def _equalities_at(node: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for side, other in ((node.get("left"), node.get("right")), (node.get("right"), node.get("left"))):
        if _is_attribute(side) and isinstance(other, dict):
            values = (each.get("Value") for each in other.get("Set", [other]))
            yield from ((side["."]["attr"], value) for value in values if isinstance(value, str))


def _strings_in(part: object) -> Iterator[str]:
    """Yield the strings and patterns in an expression. A pattern such as "public-*" matches its own text."""
    for node in objects_in(part):
        if isinstance(node.get("Value"), str):
            yield node["Value"]
        elif isinstance(node.get("pattern"), list):
            yield "".join("*" if piece == "Wildcard" else piece["Literal"] for piece in node["pattern"])
