"""This module reads the schemas that real servers give their tools, many of which are not valid JSON Schema."""

import copy
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard

from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway._lib.text import quoted
from a2a_gateway.config.fields import HTTP_TOKEN
from a2a_gateway.protocol import mcp
from a2a_gateway.skills.json_schemas import CompiledJsonSchema, SchemaTooComplex, compile_tool_schema

_MIRRORED = "x-mcp-header"
_DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
_MAX_SEPARATE_ARGUMENTS = 64  # Each is compiled with all the definitions.
_MAX_NAMED_ARGUMENTS = 5


@dataclass(frozen=True)
class ToolSchemas:
    """Tool schemas are a tool's `inputSchema` and `outputSchema`, as they are checked and as callers are shown them."""

    validators: dict[str, CompiledJsonSchema]
    shown: dict[str, mcp.Json]
    unchecked: tuple[str, ...]
    """What the gateway cannot check, in words for an admin."""
    are_valid: bool
    """Whether both were used exactly as they are declared."""


def read_schemas(definition: mcp.Json) -> ToolSchemas:
    """Compile as much of a tool's schemas as can be understood. Raises ValueError if no client could use them."""
    declared, unchecked = definition["inputSchema"], list[str]()
    if declared.get("type", "object") != "object":
        raise ValueError('its inputSchema has not the type "object"')
    validator = _compiled(declared)
    are_valid, shown = validator is not None and "type" in declared, declared | {"type": "object"}
    if validator is None:
        shown = _readable(shown)
        current = _in_current_draft(declared)
        validator = _compiled(current) or _compiled(current | _DRAFT_7) or _by_argument(current, unchecked)
    validators, schemas = {"inputSchema": validator}, {"inputSchema": mcp.without_mirroring(shown)}
    if "outputSchema" in definition:
        # The official clients compile an outputSchema. One that fails makes them refuse the result or the whole list.
        if output := _compiled(definition["outputSchema"]):
            validators["outputSchema"], schemas["outputSchema"] = output, definition["outputSchema"]
        else:
            unchecked.append("its results, since its outputSchema is not valid")
    return ToolSchemas(validators, schemas, tuple(unchecked), are_valid and not unchecked)


def header_problem(schema: mcp.Json) -> str | None:
    """Return why a schema's `x-mcp-header` marks oblige a client to refuse the tool, if they do."""
    marked, waiting = list[mcp.Json](), [schema]
    while waiting:
        properties = waiting.pop().get("properties")
        found = [each for each in properties.values() if isinstance(each, dict)] if isinstance(properties, dict) else []
        marked += (each for each in found if _MIRRORED in each)
        waiting += found
    names = [each[_MIRRORED] for each in marked]
    if not all(isinstance(name, str) and re.fullmatch(HTTP_TOKEN, name) for name in names):
        return "an x-mcp-header is not a header's name"
    if len({name.lower() for name in names}) < len(names):
        return "two of its arguments have the same x-mcp-header"
    if any(each.get("type") not in ("string", "integer", "boolean") for each in marked):
        return "an x-mcp-header is on an argument that is no string, integer or boolean"
    if sum(isinstance(node.get(_MIRRORED), str) for node in objects_in(schema)) > len(names):
        return "an x-mcp-header is not on an argument that `properties` alone leads to"
    return None


def _compiled(schema: mcp.Json) -> CompiledJsonSchema | None:
    try:
        return compile_tool_schema(schema)
    except SchemaTooComplex:  # It would stall callers too.
        raise
    except ValueError:
        references = (node.get(name) for node in objects_in(schema) for name in ("$ref", "$dynamicRef"))
        # MCP asks for this refusal. A caller might fetch the schema, which no approval covers.
        if any(isinstance(each, str) and not each.startswith("#") for each in references):
            raise ValueError("it refers to a schema outside itself, which is never fetched") from None
        return None


def _in_current_draft(schema: mcp.Json) -> mcp.Json:
    """Return a copy with the forms of drafts 3 and 4 and of OpenAPI 3.0 rewritten, and with no dialect named."""
    schema = copy.deepcopy(schema)
    schema.pop("$schema", None)
    for node in list(objects_in(schema)):
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
                node[exclusive] = node.pop(bound)
        if isinstance(node.get("required"), bool):
            del node["required"]
        for name in ("properties", "required"):
            if node.get(name, True) is None:
                del node[name]
        if node.get("nullable") is True and isinstance(node.get("type"), str):
            node["type"] = list({node["type"], "null"})
    return schema


def _by_argument(schema: mcp.Json, unchecked: list[str]) -> CompiledJsonSchema:
    """Compile the arguments whose own schemas are valid. Whatever is left out only lets more values pass."""
    given, required = schema.get("properties"), schema.get("required")
    properties = given if isinstance(given, dict) else {}
    shared: mcp.Json = {name: schema[name] for name in ("$defs", "definitions") if name in schema}
    shared = shared if _compiled(shared) else {}
    kept = {
        name: inner
        for name, inner in list(properties.items())[:_MAX_SEPARATE_ARGUMENTS]
        if _compiled(shared | {"properties": {name: inner}})
    }
    names = {"required": sorted(set(required))} if _is_list_of_names(required) else {}
    with suppress(ValueError):
        validator = compile_tool_schema(shared | names | {"properties": kept})
        skipped = [quoted(name, 40) for name in properties if name not in kept]
        more = ["others"] if skipped[_MAX_NAMED_ARGUMENTS:] else []
        unchecked += [f"the arguments {', '.join(skipped[:_MAX_NAMED_ARGUMENTS] + more)}"] if skipped else []
        unchecked.append("which arguments may go together, since its inputSchema is not valid")
        return validator
    unchecked.append("its arguments, since its inputSchema is not valid")
    return compile_tool_schema({})


def _readable(schema: mcp.Json) -> mcp.Json:
    """Return an invalid schema without the members for which clients refuse a whole list of tools."""
    schema = dict(schema)
    if not isinstance(schema.get("properties", {}), dict):
        del schema["properties"]
    if not _is_list_of_names(schema.get("required", [])):
        del schema["required"]
    return schema


def _is_list_of_names(value: Any) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)
