"""The JSON Schemas that trust.toml gives collections."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from a2a_gateway import strict_json
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.text import printable

EVERY_PROJECT = "*"


def compile_schema(schema: str | dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises ValueError. Nothing is fetched for a `$ref`, and patterns run in linear time."""
    document = strict_json.loads(schema) if isinstance(schema, str) else schema
    if not isinstance(document, dict | bool):
        raise ValueError("a schema is a JSON object")
    options = jsonschema_rs.RegexOptions()
    try:
        return jsonschema_rs.validator_for(
            document, offline=True, validate_formats=True, mask="the value", pattern_options=options
        )
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(error.message) from None


def compile_tool_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """As servers mean it: a `format` is only a remark, and a pattern may look around, within a bounded effort."""
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, mask="the value", pattern_options=options
        )
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(error.message) from None


@dataclass(frozen=True)
class Schemas:
    validators: Mapping[str, jsonschema_rs.Validator]
    """By PROJECT/NAME."""

    def check(self, project: str, collection: str, value: Any) -> None:
        for scope in (EVERY_PROJECT, project):
            if validator := self.validators.get(f"{scope}/{collection}"):
                try:
                    validator.validate(value)
                except jsonschema_rs.ValidationError as error:
                    raise violation(error, "The value does not fit its collection's schema") from None


def violation(error: jsonschema_rs.ValidationError, what: str) -> Refusal:
    path = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in error.instance_path)[:1000]
    message = printable(f'{what} at "{path}": {error.message[:300]}.')
    return Refusal(Reason.SCHEMA_VIOLATION, message, metadata={"path": path})
