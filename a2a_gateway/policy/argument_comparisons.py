"""This module finds where a rule, in Cedar's JSON form, reads `context.arguments`, and what it compares them with."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from a2a_gateway._lib.strict_json import objects_in

ARGUMENTS = {".": {"left": {"Var": "context"}, "attr": "arguments"}}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_COMPARISONS = (*_MIRRORED, "like", "contains", "containsAll", "containsAny")


class ArgumentComparison(NamedTuple):
    """One comparison that has a tool's argument among its operands."""

    name: str
    operator: str
    """The operator, as if the argument stood on its left."""
    literals: list[dict[str, Any]]
    """The nodes of the rule that hold the comparison's literal values, or its pattern."""
    is_plain: bool
    """Whether the argument is compared as it is, and with no other argument."""

    @property
    def values(self) -> list[Any]:
        return [each["Value"] for each in self.literals if "Value" in each]

    @property
    def patterns(self) -> list[tuple[str, ...]]:
        """Each pattern, as its texts between wildcards."""
        found = []
        for node in (each for each in self.literals if "pattern" in each):
            parts = [""]
            for piece in node["pattern"]:
                parts[-1:] = [parts[-1], ""] if piece == "Wildcard" else [parts[-1] + piece["Literal"]]
            found.append(tuple(parts))
        return found


def names_read(conditions: object) -> list[str]:
    """Return the argument's name for each `context.arguments.NAME` and `context.arguments has NAME`."""
    return [node["attr"] for node in objects_in(conditions) if node.get("left") == ARGUMENTS and "attr" in node]


def comparisons_in(conditions: object) -> Iterator[ArgumentComparison]:
    for node in objects_in(conditions):
        for operator in (each for each in _COMPARISONS if each in node):
            sides = node[operator]
            operands = list(_operands(sides))
            names = [name for each in operands if (name := _name_of(each))]
            literals = [each for each in operands if "Value" in each or "pattern" in each]
            direct = [_name_of(sides.get(side)) for side in ("left", "right")]
            computes = any(not {"+", "-", "*", "neg", "Record"}.isdisjoint(each) for each in operands)
            for name in names:
                as_if_left = _MIRRORED.get(operator, operator) if name == direct[1] else operator
                is_plain = len(names) == 1 and name in direct and not computes
                yield ArgumentComparison(name, as_if_left, literals, is_plain)


def _name_of(node: Any) -> str | None:
    pick = node.get(".") if isinstance(node, dict) else None
    return pick["attr"] if isinstance(pick, dict) and pick.get("left") == ARGUMENTS else None


def _operands(node: Any) -> Iterator[dict[str, Any]]:
    """Yield the nodes from which a comparison's sides get their values, which excludes any test inside them."""
    if isinstance(node, list):
        yield from (operand for each in node for operand in _operands(each))
    elif isinstance(node, dict):
        yield node
        for key, child in node.items():
            if key not in (*_COMPARISONS, "if", "Value", "pattern"):
                yield from _operands(child)
