"""The check that a tool's input schema has each argument that its entry declares to policy.

With a misspelt declaration, a caller could show policy one value and give the tool another.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.arguments import DeclaredArguments
from a2a_gateway.protocol import mcp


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


def _properties_in(nodes: Iterable[Any], root: mcp.Json) -> list[mcp.Json]:
    """Return each `properties` that describes these values, or their members if they are lists."""
    found, seen, left = [], set(), list(nodes)
    while left:
        if isinstance(node := left.pop(), list):
            left += node
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            found += [node["properties"]] if isinstance(node.get("properties"), dict) else []
            left += [node.get(key) for key in ("items", "prefixItems", "allOf", "anyOf", "oneOf", "then", "else")]
            left.append(_referenced(node.get("$ref"), root))
    return found


def _referenced(reference: object, root: mcp.Json) -> Any:
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        with suppress(LookupError, TypeError, ValueError):
            node: Any = root
            for step in unquote(reference).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
            return node
    return None
