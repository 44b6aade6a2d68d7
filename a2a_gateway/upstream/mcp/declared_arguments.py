"""This module compares the arguments that an entry declares to policy with the tool's input schema.

With a misspelt declaration, a caller could show policy one value and give the tool another.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.arguments import DeclaredArguments
from a2a_gateway.protocol import mcp

_JSON_TYPES = {"integer": ("integer", "number"), "boolean": ("boolean",)}


def unlisted_argument(declared: DeclaredArguments, schema: mcp.Json) -> tuple[str, str] | None:
    """Return the first declared argument that the schema lacks, in quotes, and a suggestion.

    An object that lists no properties can have any. A required argument is accepted there, because a misspelt one
    makes every honest call fail. An optional one is not, because nobody would notice.
    """
    for argument, entry in declared.items():
        nodes: list[Any] = [schema]
        for key in argument.split("."):
            listed = [each for each in _properties_in(nodes, schema) if each]
            nodes = [each[key] for each in listed if key in each]
            if not nodes and (listed or entry.optional):
                return quoted(argument), did_you_mean(key, (name for each in listed for name in each))
    return None


def mistyped_argument(declared: DeclaredArguments, schema: mcp.Json) -> tuple[str, str] | None:
    """Return the first declared argument whose kind no value of the schema can have, and the schema's types."""
    for argument, entry in declared.items():
        nodes: list[Any] = [schema]
        for key in argument.split("."):
            nodes = [each[key] for each in _properties_in(nodes, schema) if key in each]
        given = (each.get("type") for each in _alternatives(nodes, schema))
        types = {str(name) for each in given if each for name in (each if isinstance(each, list) else [each])}
        types &= {"string", "integer", "number", "boolean", "object"}
        if types and types.isdisjoint(_JSON_TYPES.get(entry.kind, ("string",))):
            return argument, " or ".join(sorted(types))
    return None


def undeclared_arguments(declared: DeclaredArguments, schema: mcp.Json) -> list[str]:
    """Return the schema's outermost arguments of which policy sees nothing."""
    seen = {argument.partition(".")[0] for argument in declared}
    return list(dict.fromkeys(name for each in _properties_in([schema], schema) for name in each if name not in seen))


def _properties_in(nodes: Iterable[Any], root: mcp.Json) -> list[mcp.Json]:
    return [each["properties"] for each in _alternatives(nodes, root) if isinstance(each.get("properties"), dict)]


def _alternatives(nodes: Iterable[Any], root: mcp.Json) -> list[mcp.Json]:
    """Return each schema that describes these values, or their members if they are lists."""
    found: dict[int, mcp.Json] = {}
    left = list(nodes)
    while left:
        if isinstance(node := left.pop(), list):
            left += node
        elif isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            left += [node.get(key) for key in ("items", "prefixItems", "allOf", "anyOf", "oneOf", "then", "else")]
            left.append(_referenced(node.get("$ref"), root))
    return list(found.values())


def _referenced(reference: object, root: mcp.Json) -> Any:
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        with suppress(LookupError, TypeError, ValueError):
            node: Any = root
            for step in unquote(reference).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
            return node
    return None
