"""MCP's messages, in the revision without a handshake and in those with one."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from a2a_gateway.config.fields import HTTP_TOKEN
from a2a_gateway.errors import Reason, Refusal

MODERN = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_WITHOUT_HEADER = "2025-03-26"
PROTOCOL = "io.modelcontextprotocol/"
VERSION_KEY, CAPABILITIES_KEY = f"{PROTOCOL}protocolVersion", f"{PROTOCOL}clientCapabilities"
VERSION_HEADER, METHOD_HEADER, NAME_HEADER = "mcp-protocol-version", "mcp-method", "mcp-name"
SESSION_HEADER = "mcp-session-id"
ASKS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
TOOL_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")
_MIRRORED = "x-mcp-header"
_FEATURES = ("sampling", "sampling.tools", "elicitation", "elicitation.form", "elicitation.url", "roots")

Json = dict[str, Any]
RequestId = Annotated[str, msgspec.Meta(max_length=512)] | int


class Message(msgspec.Struct, omit_defaults=True):
    """A request, a notification or a response."""

    jsonrpc: Literal["2.0"]
    id: RequestId | None = None
    method: str | None = None
    params: Json | None = None
    result: Json | None = None
    error: Json | None = None

    def __post_init__(self) -> None:
        if sum(member is not None for member in (self.method, self.result, self.error)) != 1:
            raise ValueError("Expected one of method, result and error")

    @property
    def meta(self) -> Json:
        meta = (self.params or {}).get("_meta")
        return meta if isinstance(meta, dict) else {}


def cancellation_of(request: Message) -> Message:
    return Message("2.0", method="notifications/cancelled", params={"requestId": request.id})


def declined(request_id: str | int | None) -> Message:
    """Return the error response to a server's request that the gateway does not forward."""
    return Message("2.0", request_id, error={"code": -32601, "message": "The gateway does not pass this on."})


class CallParams(msgspec.Struct, rename="camel"):
    name: str
    arguments: Json | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None


class _Block(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True, tag_field="type"):
    annotations: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


class Text(_Block, tag="text"):
    text: str


class Image(_Block, tag="image"):
    data: str
    mime_type: str


class Audio(Image, tag="audio"):
    pass


class ResourceLink(_Block, tag="resource_link"):
    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None


class ResourceContents(msgspec.Struct, rename="camel", omit_defaults=True):
    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


class Resource(_Block, tag="resource"):
    resource: ResourceContents


Block = Text | Image | Audio | ResourceLink | Resource


class ToolResult(msgspec.Struct, rename="camel", omit_defaults=True):
    content: list[Block] = msgspec.field(default_factory=lambda: [])  # With this factory it is always written.
    structured_content: Any | UnsetType = UNSET
    is_error: bool = False
    meta: Json | None = msgspec.field(default=None, name="_meta")


@dataclass(frozen=True)
class McpClientInfo:
    """What a caller has said of itself. It is no ground for any right."""

    version: str
    features: frozenset[str]

    @property
    def is_modern(self) -> bool:
        return self.version == MODERN


def features_of(capabilities: Any) -> frozenset[str]:
    """Those that can be passed on, each as a dotted name."""
    declared = (
        {name: each for name, each in capabilities.items() if isinstance(each, dict)}
        if isinstance(capabilities, dict)
        else {}
    )
    features = {*declared, *(f"{name}.{detail}" for name, details in declared.items() for detail in details)}
    if declared.get("elicitation") == {}:
        features.add("elicitation.form")
    return frozenset(features.intersection(_FEATURES))


def capabilities_of(features: frozenset[str]) -> Json:
    capabilities: Json = {}
    for name, _, detail in (feature.partition(".") for feature in sorted(features)):
        capabilities.setdefault(name, {}).update({detail: {}} if detail else {})
    return capabilities


def session_id(features: frozenset[str], unique: str) -> str:
    """It only repeats what the client declared, so no session is kept, and a stolen id is worth nothing."""
    return ",".join([unique, *sorted(features)])


def read_client_info(message: Message, headers: Mapping[str, Sequence[str]]) -> McpClientInfo:
    """Headers that are sent must agree with the body in every revision, since a proxy may have acted on them."""
    if repeated := [name for name, values in headers.items() if len(values) > 1]:
        raise mismatch(f"{repeated[0][:40]} is repeated")
    sent = {name: values[0] for name, values in headers.items()}
    in_header, in_body = sent.get(VERSION_HEADER), message.meta.get(VERSION_KEY)
    is_modern = in_body is not None or (in_header not in (None, *WITH_HANDSHAKE) and message.method != "initialize")
    if is_modern and message.id is not None and message.method is not None and in_header != in_body:
        raise mismatch(f"{VERSION_HEADER} and the version in _meta must both be there, and agree")
    if is_modern and in_header != MODERN:
        supported = {"supported": " ".join((MODERN, *WITH_HANDSHAKE)), "requested": str(in_header)[:40]}
        raise Refusal(Reason.MCP_VERSION_NOT_SUPPORTED, "This revision of MCP is not spoken here.", metadata=supported)
    name = (message.params or {}).get("name") if message.method == "tools/call" else None
    for header, stated, expected in (
        (METHOD_HEADER, sent.get(METHOD_HEADER), message.method),
        (NAME_HEADER, decoded(sent.get(NAME_HEADER)), name),
    ):
        is_required = is_modern and message.id is not None and expected is not None
        is_checked = header == METHOD_HEADER or message.method in ("tools/call", "tools/list")
        if is_checked and (is_required or header in sent) and stated != expected:
            raise mismatch(f"{header} must be there, and agree with the body")
    if not is_modern:
        return McpClientInfo(
            in_header or _WITHOUT_HEADER, frozenset(sent.get(SESSION_HEADER, "").split(",")).intersection(_FEATURES)
        )
    if message.id is not None and not isinstance(message.meta.get(CAPABILITIES_KEY), dict):
        raise Refusal(Reason.INVALID_PARAMS, f"params._meta needs {CAPABILITIES_KEY}.")
    return McpClientInfo(MODERN, features_of(message.meta.get(CAPABILITIES_KEY)))


def mismatch(fault: str) -> Refusal:
    return Refusal(Reason.HEADER_MISMATCH, f"Header mismatch: {fault}.", cause="a header does not fit the body")


def routing_headers(message: Message) -> dict[str, str]:
    """What a request of the modern revision repeats in its headers."""
    name = (message.params or {}).get("name")
    named = {NAME_HEADER: encoded(name)} if message.method == "tools/call" and isinstance(name, str) else {}
    return {METHOD_HEADER: encoded(message.method or "")} | named


def encoded(value: str) -> str:
    is_plain = value.isascii() and value.isprintable() and value == value.strip() and not value.startswith("=?base64?")
    return value if is_plain else f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def decoded(value: str | None) -> str | None:
    found = re.fullmatch(r"=\?base64\?(.*)\?=", value or "")
    try:
        return base64.b64decode(found[1], validate=True).decode() if found else value
    except ValueError:
        return None


def mirrored(schema: Any, arguments: Any) -> Iterator[tuple[str, str | None]]:
    """Each header that a tool's schema has an argument copied to, with the argument's value if it is given."""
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
    """The gateway writes those headers itself, so callers need not."""
    if isinstance(schema, list):
        return list(map(without_mirroring, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: without_mirroring(each) for key, each in schema.items() if not (key == _MIRRORED and isinstance(each, str))
    }


def for_revision(result: ToolResult, version: str) -> ToolResult:
    """With what an earlier revision has no place for said in words, or left out."""

    def fitted(block: Block) -> Block:
        if isinstance(block, ResourceLink) and version < "2025-06-18":
            return Text(block.uri)
        return Text("[audio]") if isinstance(block, Audio) and version < "2025-03-26" else block

    structured = (
        result.structured_content if version == MODERN or isinstance(result.structured_content, dict) else UNSET
    )
    return ToolResult(list(map(fitted, result.content)), structured, result.is_error, result.meta)
