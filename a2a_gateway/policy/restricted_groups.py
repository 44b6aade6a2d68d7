"""This module finds the restricted groups: those whose members a rule treats worse than other callers."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.engine import PolicyEngine
from a2a_gateway.policy.name_folding import fold_name


@lru_cache(maxsize=1)
def restricted_groups(policy: PolicyEngine) -> frozenset[str]:
    """Return the folded name of each group whose membership may cost a permission.

    A refusal depends on this, so unlike `RuleOutline.names` it counts every group that is not plainly being granted
    one.
    """
    found: set[str] = set()
    for outline in policy.outlines.values():
        rule, permits = msgspec.json.decode(outline.meaning), outline.effect == "permit"
        if not permits:
            found.update(_groups_in(rule["principal"]))
        for condition in rule["conditions"]:
            found.update(_restricted_by(condition["body"], grants=permits == (condition["kind"] == "when")))
    return frozenset(map(fold_name, found))


def _restricted_by(expression: Any, *, grants: bool) -> Iterator[str]:
    """Yield an expression's restricted groups. `grants` says whether its being true helps to permit the call."""
    match expression:
        case {"!": {"arg": negated}}:
            yield from _restricted_by(negated, grants=not grants)
        case {"&&": sides} | {"||": sides}:
            for side in (sides["left"], sides["right"]):
                yield from _restricted_by(side, grants=grants)
        case {"in": {"left": member, "right": groups}} | {"is": {"left": member, "in": groups}} if grants and all(
            "Value" in each for each in groups.get("Set", [groups])
        ):
            yield from _groups_in(member)
        case _:
            yield from _groups_in(expression)


def _groups_in(part: object) -> Iterator[str]:
    return (node["id"] for node in objects_in(part) if node.get("type") == "Group" and isinstance(node.get("id"), str))
