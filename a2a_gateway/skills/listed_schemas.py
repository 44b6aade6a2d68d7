"""The short forms of a skill's JSON Schemas, which MCP's tool list carries. `tools.describe` has the full ones.

A model pays for every word of a list, and one keyword that its API does not know can fail the whole request. No
validation uses these forms: an input is checked against its type, and the refusal names the rule that it broke.
"""

from typing import Any

from a2a_gateway.skills.fields import NOT_BLANK, ON_ONE_LINE

_Schema = dict[str, Any]

# Gemini's function declarations know only such a subset of OpenAPI 3.0, and several editors cannot follow a `$ref`.
_INPUT_KEYWORDS = ("type", "description", "enum", "format", "default", "required", "minimum", "maximum", "minItems")
_OUTPUT_KEYWORDS = ("type", "enum", "required", "$ref")
_OBVIOUS: tuple[object, ...] = ("", None, [], {}, NOT_BLANK, ON_ONE_LINE)
_NULL = {"type": "null"}
_LARGEST_STATED_BOUND = 2**31


def listed_input(schema: _Schema) -> _Schema:
    """Return an input's schema with every field, and with no reference, null, pattern or limit on length."""
    definitions = schema.get("$defs", {})

    def shortened(node: _Schema) -> _Schema:
        if choices := [each for each in node.get("anyOf", ()) if each != _NULL]:
            if len(choices) > 1:  # Gemini takes no other keyword beside an `anyOf`.
                return {"anyOf": list(map(shortened, choices))}
            node = choices[0] | node
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]] | node
        if "enum" in node:
            node = {"type": "string"} | node
        short = {name: node[name] for name in _INPUT_KEYWORDS if name in node and _is_worth_stating(name, node[name])}
        if "items" in node:
            short["items"] = shortened(node["items"])
        if "properties" in node:
            short["properties"] = {name: shortened(each) for name, each in node["properties"].items()}
        if isinstance(values := node.get("additionalProperties"), dict):
            short["additionalProperties"] = shortened(values)
        return short or {"description": "Any JSON value."}

    return shortened(schema)


def _is_worth_stating(keyword: str, value: Any) -> bool:
    if keyword == "minimum":
        return bool(value)
    if keyword == "maximum":
        return bool(value < _LARGEST_STATED_BOUND)
    return value is not False and value not in _OBVIOUS


def listed_output(schema: _Schema) -> _Schema:
    """Return an output's schema with every field and its type. Clients validate by it, so it is only ever looser."""
    short = {name: schema[name] for name in _OUTPUT_KEYWORDS if schema.get(name)}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            short[keyword] = listed_output(schema[keyword])
    for keyword in ("properties", "$defs"):
        if keyword in schema:
            short[keyword] = {name: listed_output(each) for name, each in schema[keyword].items()}
    return short | ({"anyOf": list(map(listed_output, schema["anyOf"]))} if "anyOf" in schema else {})
