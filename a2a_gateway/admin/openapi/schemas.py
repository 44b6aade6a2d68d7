"""The JSON Schemas of admin arguments and replies.

A schema of arguments refuses unknown members, as the gateway does. A reply's schema allows them, so replies can grow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import inspect

Schema = dict[str, Any]
_Object = inspect.StructType | inspect.TypedDictType | inspect.DataclassType
_REFERENCE = "#/components/schemas/{name}"


def shaped_as(cls: type) -> msgspec.Meta:
    """Return the annotation for stored JSON that is sent as it is, and is documented as having the type `cls`."""
    return msgspec.Meta(extra={"shape": cls}, extra_json_schema={"$ref": _REFERENCE.format(name=cls.__name__)})


def arguments_schema(arguments: type[msgspec.Struct]) -> Schema:
    """Return the schema with each reference inlined, since a shared component would allow unknown members."""
    _, components = _generate([arguments], _objects_in([arguments]))

    def inlined(schema: Schema) -> Schema:
        name = schema.pop("$ref", "").rpartition("/")[2]
        return _rewritten(components[name], inlined) | schema if name else _without(schema, "title")

    return _rewritten(components[arguments.__name__], inlined)


def reply_schemas(types: Sequence[object]) -> tuple[list[Schema], dict[str, Schema]]:
    """Return a schema for each type, and the components that those schemas refer to."""
    objects = _objects_in(types)
    schemas, components = _generate(types, objects)
    for name, info in objects.items():
        schema = components[name] = _without(components[name], "additionalProperties")
        for field in info.fields:
            if not field.required and _is_always_sent(info, field):
                schema["required"].append(field.encode_name)
                schema["properties"][field.encode_name].pop("default", None)
    return schemas, dict(sorted(components.items()))


def _is_always_sent(info: _Object, field: inspect.Field) -> bool:
    if isinstance(info, inspect.StructType):
        return not info.cls.__struct_config__.omit_defaults
    return isinstance(info, inspect.DataclassType)


def _generate(types: Sequence[object], objects: dict[str, _Object]) -> tuple[list[Schema], dict[str, Schema]]:
    everything = [*types, *(info.cls for info in objects.values())]
    schemas, components = msgspec.json.schema_components(everything, ref_template=_REFERENCE)
    return (
        [_rewritten(schema, _portable) for schema in schemas[: len(types)]],
        {name: _rewritten(schema, _portable) for name, schema in components.items()},
    )


def _objects_in(types: Sequence[object]) -> dict[str, _Object]:
    """Return every class that the types contain, by its name. Raise TypeError if two classes share a name."""
    found: dict[str, _Object] = {}
    waiting: list[object] = list(inspect.multi_type_info(types))
    while waiting:
        part = waiting.pop()
        if isinstance(part, _Object):
            name = part.cls.__name__
            if name not in found:
                found[name] = part
                waiting += [field.type for field in part.fields]
            elif found[name].cls is not part.cls:  # The names become those of classes in generated clients.
                raise TypeError(f"{found[name].cls} and {part.cls} need different names")
        elif isinstance(part, inspect.Metadata) and "shape" in (extra := part.extra or {}):
            waiting.append(inspect.type_info(extra["shape"]))
        elif isinstance(part, inspect.Type):
            waiting += msgspec.structs.astuple(part)
        elif isinstance(part, tuple):
            waiting += part
    return found


def _portable(schema: Schema) -> Schema:
    """Rewrite what msgspec produces into the forms that JSON Schema defines and client generators understand."""
    if "pattern" in schema:
        schema["pattern"] = schema["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema["type"] = "string"
    if "default" in schema:
        schema["default"] = msgspec.json.decode(msgspec.json.encode(schema["default"]))  # A tuple becomes a list.
    # Some generators take `"default": null` for a value to send, and a `type` beside a `$ref` for a new class.
    if schema.get("default", ...) is None:
        del schema["default"]
    return _without(schema, "type") if "$ref" in schema else schema


def _rewritten(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of the schema, with `change` applied to the copy and to each schema inside it."""
    copy = dict(schema)
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            copy[keyword] = _rewritten(schema[keyword], change)
    if "anyOf" in schema:
        copy["anyOf"] = [_rewritten(option, change) for option in schema["anyOf"]]
    if "properties" in schema:
        copy["properties"] = {name: _rewritten(member, change) for name, member in schema["properties"].items()}
    return change(copy)


def _without(schema: Schema, keyword: str) -> Schema:
    return {key: value for key, value in schema.items() if key != keyword}
