"""JSON Schema validation, with bounded effort, for the collections in trust.toml and for MCP tools."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway._lib.text import printable
from a2a_gateway.errors import Reason, Refusal

EVERY_PROJECT = "*"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NAMES = ("$id", "$anchor", "$dynamicAnchor")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_MAX_FAULTS = 5000
_MAX_SUBSCHEMAS = 10_000


class SchemaTooComplex(ValueError):
    """This error means that a schema may be valid, and would take too long to apply."""


@dataclass(frozen=True)
class CompiledJsonSchema:
    """A JSON Schema that is ready to validate values."""

    validator: jsonschema_rs.Validator
    width: int
    """How many subschemas can apply at each level of a value. It is 1 where faults cannot multiply."""

    def require(self, value: Any, what: str) -> None:
        """Refuse a value that does not fit, and say why if that is cheap.

        Under a recursive union, finding the reason takes time exponential in the value's depth, although validation
        does not.
        """
        if self.validator.is_valid(value):
            return
        path, fault = "", "it is too deep or too large to say where"
        if self.width == 1 or self.width ** (_depth(value) + 1) * _kilobytes(value) <= _MAX_FAULTS:
            try:
                self.validator.validate(value)
            except jsonschema_rs.ValidationError as error:
                steps = (str(step).replace("~", "~0").replace("/", "~1") for step in error.instance_path)
                path, fault = "".join(f"/{step}" for step in steps)[:1000], error.message[:300]
        raise Refusal(Reason.SCHEMA_VIOLATION, printable(f'{what} at "{path}": {fault}.'), metadata={"path": path})


@dataclass(frozen=True)
class CollectionSchemas:
    """The schemas that trust.toml gives to collections of records."""

    validators: Mapping[str, CompiledJsonSchema]
    """The key is PROJECT/NAME."""

    def check(self, project: str, collection: str, value: Any) -> None:
        for scope in (EVERY_PROJECT, project):
            if schema := self.validators.get(f"{scope}/{collection}"):
                schema.require(value, "The value does not fit its collection's schema")


def compile_schema(schema: str | dict[str, Any]) -> CompiledJsonSchema:
    """Compile a collection's schema, or raise ValueError. No `$ref` is fetched, and patterns run in linear time."""
    document = strict_json.loads(schema) if isinstance(schema, str) else schema
    if not isinstance(document, dict | bool):
        raise ValueError("a schema is a JSON object")
    return _compiled(document, validate_formats=True, pattern_options=jsonschema_rs.RegexOptions())


def compile_tool_schema(schema: dict[str, Any]) -> CompiledJsonSchema:
    """Compile a tool's schema as MCP servers mean it.

    A `format` is only an annotation, and a pattern may use lookaround, with bounded backtracking.
    """
    if _count_subschemas(schema) > _MAX_SUBSCHEMAS:
        raise SchemaTooComplex("its references multiply, or go too deep")
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
    return _compiled(schema, validate_formats=False, pattern_options=options)


def _compiled(document: Any, **options: Any) -> CompiledJsonSchema:
    try:
        validator = jsonschema_rs.validator_for(document, retriever=_refuse_to_fetch, mask="the value", **options)
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(error.message) from None
    keywords = {name for node in objects_in(document) for name in node}
    multiplies = keywords.intersection(_REFERENCES) and keywords.intersection(("anyOf", "oneOf"))
    return CompiledJsonSchema(validator, _count_subschemas(document) if multiplies else 1)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a reference is never fetched")


def _count_subschemas(schema: dict[str, Any]) -> int:
    """Return how many subschemas can apply to one value, with references expanded."""
    nodes, counts = list(objects_in(schema)), dict[int, int]()
    named = {str(node[name]).lstrip("#"): node for node in nodes for name in _NAMES if name in node}

    def count(node: Any) -> int:
        if not isinstance(node, dict):
            return sum(map(count, _children(node)))
        if id(node) not in counts:
            counts[id(node)] = 1  # A recursive reference to this node counts once.
            targets = [_target(schema, named, str(node[name])) for name in _REFERENCES if name in node]
            counts[id(node)] += count([*targets, *map(node.get, _IN_PLACE), *_children(node.get("dependentSchemas"))])
        return counts[id(node)]

    try:
        return max(map(count, nodes))
    except RecursionError:
        return _MAX_SUBSCHEMAS + 1


def _target(schema: dict[str, Any], named: Mapping[str, Any], reference: str) -> Any:
    base, _, fragment = unquote(reference).partition("#")
    if not fragment.startswith("/"):
        return named.get(fragment or base, schema)
    node = named.get(base, schema)
    for step in fragment.split("/")[1:]:
        members = node if isinstance(node, dict) else {str(n): each for n, each in enumerate(_children(node))}
        node = members.get(step.replace("~1", "/").replace("~0", "~"))
    return node


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, _children(value)), default=-1)


def _kilobytes(value: Any) -> int:
    """Return the value's size, which counts because each fault contains a copy of the value."""
    return 1 + len(msgspec.json.encode(value)) // 1024


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
