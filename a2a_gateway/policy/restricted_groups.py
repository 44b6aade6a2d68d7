"""The groups whose members a rule treats worse than others, read from Cedar's JSON form."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.engine import PolicyEngine
from a2a_gateway.policy.name_folding import fold


@lru_cache(maxsize=1)
def restricted_groups(policy: PolicyEngine) -> frozenset[str]:
    """The folded name of each group that it may cost a right to be in.

    A refusal rests on this, so unlike `Outline.names` it counts every group that is not plainly given a right.
    """
    found: set[str] = set()
    for outline in policy.outlines.values():
        rule, permits = msgspec.json.decode(outline.meaning), outline.effect == "permit"
        if not permits:
            found.update(_groups_in(rule["principal"]))
        for condition in rule["conditions"]:
            found.update(_restricted_by(condition["body"], gives=permits == (condition["kind"] == "when")))
    return frozenset(map(fold, found))


def _restricted_by(expression: Any, *, gives: bool) -> Iterator[str]:
    """`gives` is whether the expression's being true counts toward permitting the call."""
    match expression:
        case {"!": {"arg": negated}}:
            yield from _restricted_by(negated, gives=not gives)
        case {"&&": sides} | {"||": sides}:
            for side in (sides["left"], sides["right"]):
                yield from _restricted_by(side, gives=gives)
        case {"in": {"left": member, "right": groups}} | {"is": {"left": member, "in": groups}} if gives and all(
            "Value" in each for each in groups.get("Set", [groups])
        ):
            yield from _groups_in(member)
        case _:
            yield from _groups_in(expression)


def _groups_in(part: object) -> Iterator[str]:
    return (node["id"] for node in objects_in(part) if node.get("type") == "Group" and isinstance(node.get("id"), str))
