"""The admin API's OpenAPI document, which is built from the operations' declarations."""

import re
from collections.abc import Iterable
from typing import Any, TypedDict

from a2a_gateway import __version__
from a2a_gateway.admin.openapi.error_reply import ErrorReply
from a2a_gateway.admin.openapi.schemas import Schema, arguments_schema, reply_schemas
from a2a_gateway.admin.operation import AdminOperation
from a2a_gateway.store.export import ExportFile

_JSON = "application/json"
_ABOUT = (
    "Each call needs a token with the scope `admin`, and a rule that permits the operation's Cedar actions. "
    "An unknown argument is refused. Replies may gain members, so ignore those that you do not know."
)
_HEADERS = {
    "Decision-Id": ("string", True, "The id of the call's audit record, or of the summary that counts it."),
    "Export-Rows": ("integer", True, "How many rows the file has."),
    "Content-Length": ("integer", True, "The file's size in bytes."),
    "WWW-Authenticate": ("string", False, "The challenge, if the token is missing, is not valid or lacks the scope."),
    "Retry-After": ("integer", False, "The seconds to wait, if a later try may succeed."),
    "Allow": ("string", False, "The method to use, with a 405."),
}


class OpenApiDocument(TypedDict):
    """An OpenAPI 3.1 document. See https://spec.openapis.org/oas/v3.1.0."""

    openapi: str
    info: dict[str, Any]
    servers: list[dict[str, Any]]
    security: list[dict[str, Any]]
    tags: list[dict[str, Any]]
    paths: dict[str, Any]
    components: dict[str, Any]


def openapi_document(operations: Iterable[AdminOperation], public_url: str) -> OpenApiDocument:
    operations = list(operations)
    types = [*dict.fromkeys(each.reply for each in operations if each.reply is not ExportFile), ErrorReply]
    references, schemas = reply_schemas(types)
    schema_of = dict(zip(types, references, strict=True))
    flow = {"tokenUrl": f"{public_url}/oauth/token", "scopes": {"admin": "Administer the gateway."}}
    refusal = _response(
        "The call was refused, or failed.", _JSON, schema_of[ErrorReply], "WWW-Authenticate", "Retry-After", "Allow"
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "a2a-gateway admin API", "version": __version__, "description": _ABOUT},
        "servers": [{"url": public_url}],
        "security": [{"oauth": ["admin"]}],
        "tags": [{"name": tag} for tag in dict.fromkeys(map(_tag, operations))],
        "paths": {f"/admin/v1/{each.path}": {each.method.lower(): _entry(each, schema_of)} for each in operations},
        "components": {
            "securitySchemes": {"oauth": {"type": "oauth2", "flows": {"clientCredentials": flow}}},
            "headers": {
                name: {"description": description, "required": required, "schema": {"type": kind}}
                for name, (kind, required, description) in _HEADERS.items()
            },
            "responses": {"Refusal": refusal},
            "schemas": schemas,
        },
    }


def _entry(operation: AdminOperation, schema_of: dict[object, Schema]) -> dict[str, Any]:
    actions = [access_request.action.name for access_request in operation.access_requests]
    if operation.reply is ExportFile:
        file = {"type": "string", "format": "binary"}
        success = _response(
            "The file, in the `format` asked for.", "application/octet-stream", file, "Export-Rows", "Content-Length"
        )
    else:
        success = _response("Done.", _JSON, schema_of[operation.reply])
    return {
        "operationId": operation.method.lower() + "".join(map(str.capitalize, re.split(r"\W", operation.path))),
        "summary": operation.summary,
        "description": f"Policy must permit {' and '.join(f'`{action}`' for action in actions)}.",
        "x-cedar-actions": actions,
        "tags": [_tag(operation)],
        **_arguments(operation),
        "responses": {"200": success, "default": {"$ref": "#/components/responses/Refusal"}},
    }


def _tag(operation: AdminOperation) -> str:
    return re.split(r"\W", operation.path)[0]


def _arguments(operation: AdminOperation) -> dict[str, Any]:
    schema = arguments_schema(operation.arguments)
    if not schema["properties"]:
        return {}
    if operation.method == "POST":
        return {"requestBody": {"required": bool(schema["required"]), "content": {_JSON: {"schema": schema}}}}
    return {
        "parameters": [
            _parameter(name, member, required=name in schema["required"])
            for name, member in schema["properties"].items()
        ]
    }


def _parameter(name: str, schema: Schema, *, required: bool) -> dict[str, Any]:
    match schema:
        case {"anyOf": [value, {"type": "null"}], **rest}:  # A query has no null: the parameter is left out.
            schema = value | rest
    described = {"description": schema.pop("description")} if "description" in schema else {}
    return {"name": name, "in": "query", "required": required, **described, "schema": schema}


def _response(description: str, media_type: str, schema: Schema, *headers: str) -> dict[str, Any]:
    return {
        "description": description,
        "headers": {name: {"$ref": f"#/components/headers/{name}"} for name in ("Decision-Id", *headers)},
        "content": {media_type: {"schema": schema}},
    }
