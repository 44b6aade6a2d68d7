"""This module defines MCP's messages and headers, both for the stateless revision and for those with a handshake."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from a2a_gateway.config.fields import HTTP_TOKEN
from a2a_gateway.errors import Reason, Refusal

MODERN = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_WITHOUT_HEADER, _WITH_EVERY_BLOCK = "2025-03-26", "2025-06-18"
PROTOCOL = "io.modelcontextprotocol/"
VERSION_KEY, CAPABILITIES_KEY = f"{PROTOCOL}protocolVersion", f"{PROTOCOL}clientCapabilities"
LOG_LEVEL_KEY = f"{PROTOCOL}logLevel"
VERSION_HEADER, METHOD_HEADER, NAME_HEADER = "mcp-protocol-version", "mcp-method", "mcp-name"
SESSION_HEADER = "mcp-session-id"
ASKS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
"""The parameter that each method repeats in its `Mcp-Name` header."""
MISSING_CAPABILITY_CODE = -32021
RESOURCE_NOT_FOUND_CODE = -32002  # The modern revision uses -32602.
REFUSED_CODE = -31000
"""The error code of the gateway's own refusals. MCP wants such a code outside JSON-RPC's reserved range."""
TOOL_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")
_MIRRORED = "x-mcp-header"
_FEATURES = frozenset({"sampling", "sampling.tools", "elicitation", "elicitation.form", "elicitation.url", "roots"})
_CAPABILITIES = frozenset(ASKS.values())
_PLAIN_VALUE = re.compile(r"(?! |=\?base64\?)[ -~]*(?<! )")
_ENCODED_VALUE = re.compile(r"=\?base64\?(.*)\?=")

Json = dict[str, Any]
RequestId = Annotated[str, msgspec.Meta(max_length=512)] | int


class Message(msgspec.Struct, omit_defaults=True):
    """A message is one MCP request, notification or response in JSON-RPC."""

    jsonrpc: Literal["2.0"]
    id: RequestId | None = None
    method: str | None = None
    params: Json | None = None
    result: Json | None = None
    error: Json | None = None

    def __post_init__(self) -> None:
        if (self.method is None) + (self.result is None) + (self.error is None) != 2:
            raise ValueError("Expected one of method, result and error")

    @property
    def meta(self) -> Json:
        meta = self.params and self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}


def cancellation_of(request: Message) -> Message:
    return Message("2.0", method="notifications/cancelled", params={"requestId": request.id})


def declined(request_id: str | int | None) -> Message:
    """Return the error response to a server's request that the gateway does not forward."""
    return Message("2.0", request_id, error={"code": -32601, "message": "The gateway does not pass this on."})


class CallParams(msgspec.Struct, rename="camel"):
    """Call params are the parameters of an MCP `tools/call` request."""

    name: str
    arguments: Json | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None


class _Block(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True, tag_field="type"):
    annotations: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


class TextContent(_Block, tag="text"):
    """An MCP content block with plain text."""

    text: str


class ImageContent(_Block, tag="image"):
    """An MCP content block with base64 image data."""

    data: str
    mime_type: str


class AudioContent(ImageContent, tag="audio"):
    """An MCP content block with base64 audio data."""


class ResourceLink(_Block, tag="resource_link"):
    """A resource link is an MCP content block that refers to a resource by its URI."""

    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None


class ResourceContents(msgspec.Struct, rename="camel", omit_defaults=True):
    """Resource contents are the text or the base64 bytes of an MCP resource."""

    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


class EmbeddedResource(_Block, tag="resource"):
    """An MCP content block that embeds a resource's contents."""

    resource: ResourceContents


Block = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource


class ToolResult(msgspec.Struct, rename="camel", omit_defaults=True):
    """A tool result is the final result of an MCP `tools/call` request."""

    content: list[Block] = msgspec.field(default_factory=lambda: [])  # With this factory, it is written even if empty.
    structured_content: Any | UnsetType = UNSET
    is_error: bool = False
    meta: Json | None = msgspec.field(default=None, name="_meta")


class McpClientFeatures(msgspec.Struct, frozen=True):
    """The MCP revision and features that a caller declares. No permission depends on them."""

    version: str
    features: frozenset[str]

    @property
    def is_modern(self) -> bool:
        return self.version == MODERN


def features_of(capabilities: Any) -> frozenset[str]:
    """Return the declared capabilities that the gateway can forward, each as a dotted name."""
    features: list[str] = []
    for name, details in capabilities.items() if isinstance(capabilities, dict) else ():
        if name in _CAPABILITIES and isinstance(details, dict):
            features += name, *[f"{name}.{each}" for each in details or ["form"]]  # An empty `elicitation` is forms.
    return _FEATURES.intersection(features)


def capabilities_of(features: frozenset[str]) -> Json:
    capabilities: Json = {}
    for feature in sorted(features):
        name, _, detail = feature.partition(".")
        capabilities.setdefault(name, {}).update({detail: {}} if detail else {})
    return capabilities


def session_id(features: frozenset[str], unique: str) -> str:
    """Return a session id that only repeats the client's features. No session is kept, so a stolen id is useless."""
    return ",".join([unique, *sorted(features)])


def own_headers(headers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the `Mcp-` headers among a request's, whose names are in lower case. Raises Refusal."""
    sent = {}
    for name in filter(methodcaller("startswith", "mcp-"), headers):
        sent[name], *others = headers[name]
        if others:
            raise mismatch(f"{name[:40]} is repeated")
    return sent


def read_client_info(message: Message, sent: Mapping[str, str]) -> McpClientFeatures:
    """Read a request's revision and features, and check its `own_headers`. Raises Refusal.

    In every revision, a header that is sent must agree with the body, because a proxy may have acted on it.
    """
    meta, in_header = message.meta, sent.get(VERSION_HEADER)
    in_body = meta.get(VERSION_KEY)
    if in_body is None and (in_header is None or in_header in WITH_HANDSHAKE or message.method == "initialize"):
        _check_routing(message, sent, is_required=False)
        declared = _FEATURES.intersection(sent.get(SESSION_HEADER, "").split(","))
        return McpClientFeatures(in_header or _WITHOUT_HEADER, declared)
    has_id = message.id is not None
    is_request = has_id and message.method is not None
    if is_request and in_body is not None and in_body != in_header:
        raise mismatch(f"{VERSION_HEADER} and the version in _meta must both be there, and agree")
    if in_header != MODERN:
        supported = {"supported": " ".join((MODERN, *WITH_HANDSHAKE)), "requested": str(in_header)[:40]}
        raise Refusal(Reason.MCP_VERSION_NOT_SUPPORTED, "This revision of MCP is not spoken here.", metadata=supported)
    if is_request and in_body is None:
        raise Refusal(Reason.INVALID_PARAMS, f"params._meta needs {VERSION_KEY}.")
    _check_routing(message, sent, is_required=has_id)
    capabilities = meta.get(CAPABILITIES_KEY)
    if has_id and not isinstance(capabilities, dict):
        raise Refusal(Reason.INVALID_PARAMS, f"params._meta needs {CAPABILITIES_KEY}.")
    return McpClientFeatures(MODERN, features_of(capabilities))


def _check_routing(message: Message, sent: Mapping[str, str], *, is_required: bool) -> None:
    method = message.method
    if (is_required or METHOD_HEADER in sent) and sent.get(METHOD_HEADER) != method:
        raise mismatch(f"{METHOD_HEADER} must be there, and agree with the body")
    if (is_required or NAME_HEADER in sent) and (method in NAMED_BY or method == "tools/list"):
        name = message.params.get(NAMED_BY[method]) if message.params and method in NAMED_BY else None
        if decoded(sent.get(NAME_HEADER)) != name:
            raise mismatch(f"{NAME_HEADER} must be there, and agree with the body")


def mismatch(fault: str) -> Refusal:
    return Refusal(Reason.HEADER_MISMATCH, f"Header mismatch: {fault}.", cause="a header does not fit the body")


def routing_headers(message: Message) -> dict[str, str]:
    """Return the headers in which a request of the modern revision repeats its method, and the name or URI."""
    method = message.method or ""
    headers = {METHOD_HEADER: encoded(method)}
    if method in NAMED_BY and message.params and isinstance(name := message.params.get(NAMED_BY[method]), str):
        headers[NAME_HEADER] = encoded(name)
    return headers


def encoded(value: str) -> str:
    return value if _PLAIN_VALUE.fullmatch(value) else f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def decoded(value: str | None) -> str | None:
    found = _ENCODED_VALUE.fullmatch(value or "")
    try:
        return base64.b64decode(found[1], validate=True).decode() if found else value
    except ValueError:
        return None


def mirrored(schema: Any, arguments: Any) -> Iterator[tuple[str, str | None]]:
    """Yield each header that a tool's schema copies an argument to, with the argument's value if it is given."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        value = arguments.get(name) if isinstance(arguments, dict) else None
        header = inner.get(_MIRRORED) if isinstance(inner, dict) else None
        if isinstance(header, str) and re.fullmatch(HTTP_TOKEN, header):
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            text = value if isinstance(value, str) else str(value).lower() if isinstance(value, int) else None
            yield f"mcp-param-{header.lower()}", text
        yield from mirrored(inner, value)


def without_mirroring(schema: Any) -> Any:
    """Return a schema without its `x-mcp-header` marks. The gateway writes those headers, so callers need not."""
    return without_strings(schema, (_MIRRORED,))


def without_strings(value: Any, names: tuple[str, ...]) -> Any:
    """Return JSON without the members, at any depth, that have one of these names and a string as their value."""
    if isinstance(value, list):
        return [without_strings(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    kept = ((name, member) for name, member in value.items() if not (name in names and isinstance(member, str)))
    return {name: without_strings(member, names) for name, member in kept}


def block_for_revision(block: Block, version: str) -> Block:
    """Return a block that fits an earlier revision. What that revision lacks is put into words."""
    if isinstance(block, ResourceLink) and version < _WITH_EVERY_BLOCK:
        return TextContent(block.uri)
    return TextContent("[audio]") if isinstance(block, AudioContent) and version < "2025-03-26" else block


def for_revision(result: ToolResult, version: str) -> ToolResult:
    """Return a result that fits an earlier revision. What that revision lacks is put into words, or left out."""
    is_allowed = version == MODERN or isinstance(result.structured_content, (dict, UnsetType))
    if is_allowed and version >= _WITH_EVERY_BLOCK:
        return result
    content = [block_for_revision(block, version) for block in result.content]
    structured = result.structured_content if is_allowed else UNSET
    return ToolResult(content, structured, result.is_error, result.meta)
