"""What one rule speaks of, read from Cedar's JSON form. Only Cedar decides; this says what is worth asking it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from a2a_gateway.policy.rules import Rule
from a2a_gateway.policy.vocabulary import Action, Entity
from a2a_gateway.strict_json import objects_in


class Outline:
    def __init__(self, name: str, rule: Rule, body: Mapping[str, Any]) -> None:
        self.name, self.rule, self._body = name, rule, body
        self.effect: Literal["permit", "forbid"] = body["effect"]
        self.meaning = msgspec.json.encode({key: part for key, part in body.items() if key != "annotations"})
        """The same for two rules that differ only in name, place, comments or layout."""
        self.entities = _entities_in(body)
        self.entities_in_conditions = _entities_in(body["conditions"])
        self.reads = frozenset(
            node["attr"] for node in objects_in(body["conditions"]) if isinstance(node.get("attr"), str)
        )
        self.compares: dict[str, set[str]] = defaultdict(set)
        """For each attribute, the strings and patterns that it is held against."""
        for node in objects_in(body["conditions"]):
            for side in (node.get("left"), node.get("right")):
                if isinstance(side, dict) and "." in side:
                    self.compares[side["."]["attr"]].update(_strings_in(node))

    def covers(self, part: Literal["principal", "action", "resource"], entity: Entity) -> bool:
        """Whether that part of its scope matches. Its conditions may still not hold."""
        scope = self._body[part]
        if scope["op"] == "is":
            if scope["entity_type"] != entity.type:
                return False
            scope = {"op": "in", **scope["in"]} if "in" in scope else {"op": "All"}
        if scope["op"] == "All":
            return True
        within = (entity, *entity.parents) if scope["op"] == "in" else (entity,)
        named = scope["entities"] if "entities" in scope else [scope["entity"]]
        return any(each.id == one["id"] and each.type == one["type"] for each in within for one in named)

    def covers_action(self, action: Action) -> bool:
        return self.covers("action", Entity("Action", action.name, parents=(Entity("Action", action.group),)))


def _entities_in(part: object) -> frozenset[Entity]:
    return frozenset(
        Entity(node["type"], node["id"])
        for node in objects_in(part)
        if isinstance(node.get("type"), str) and isinstance(node.get("id"), str)
    )


def _strings_in(part: object) -> Iterator[str]:
    """A pattern stands for itself: "public-*" is like "public-*"."""
    for node in objects_in(part):
        if isinstance(node.get("Value"), str):
            yield node["Value"]
        elif isinstance(node.get("pattern"), list):
            yield "".join("*" if piece == "Wildcard" else piece["Literal"] for piece in node["pattern"])
