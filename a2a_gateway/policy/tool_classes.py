"""Tool classes group the tools that no rule tells apart, so that a listing takes one decision for each class."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.vocabulary import SERVED_TYPES, CedarEntity


class ToolEquivalence:
    """Tool equivalence gives the same key to tools that the policy's rules cannot tell apart."""

    def __init__(self, rules: Iterable[Mapping[str, Any]], with_arguments: Iterable[str] = ()) -> None:
        """Each rule is in Cedar's JSON form. `with_arguments` are the tools that have declared arguments."""
        nodes = [node for rule in rules if _may_be_a_tool(rule["resource"]) for node in objects_in(rule)]
        self._named = {
            fold_name(node["id"])
            for node in nodes
            if node.get("type") in SERVED_TYPES and isinstance(node.get("id"), str)
        }
        self._named.update(map(fold_name, with_arguments))
        self._reads_names = any(node.get("attr") == "name" for node in nodes)

    def of(self, tool: CedarEntity) -> Hashable:
        """Return a key that is equal for two tools only if every decision on them is equal."""
        if self._reads_names or fold_name(tool.id) in self._named:
            return tool.id
        return tool.type, tool.parents, *(value for name, value in tool.attributes.items() if name != "name")


def _may_be_a_tool(scope: Mapping[str, Any]) -> bool:
    return (scope.get("entity_type") or scope.get("entity", {}).get("type", "Tool")) in (*SERVED_TYPES, "ToolServer")
