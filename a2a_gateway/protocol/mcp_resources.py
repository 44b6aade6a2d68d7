"""This module defines MCP's resources, and the form of a URI that says which server it is from."""

import msgspec

from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.protocol import mcp

QUALIFIED = "a2a-gateway:"


class _Listed(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True):
    """Icons and `_meta` are left out, as for a tool: they would make a client load or do something unreviewed."""

    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    annotations: mcp.Json | None = None


class ListedResource(_Listed):
    """A listed resource is an item of `resources/list`."""

    uri: str
    size: int | None = None


class ListedTemplate(_Listed):
    """A listed template is an item of `resources/templates/list`."""

    uri_template: str


class ResourceParams(msgspec.Struct, rename="camel"):
    """Resource params are the parameters of a request to read, subscribe to or unsubscribe from a resource."""

    uri: str
    input_responses: dict[str, mcp.Json] | None = None
    request_state: str | None = None


class ReadResult(msgspec.Struct):
    """A read result is the result of `resources/read`."""

    contents: list[mcp.ResourceContents]
    meta: mcp.Json | None = msgspec.field(default=None, name="_meta")


class NotificationFilter(msgspec.Struct, rename="camel", omit_defaults=True):
    """A notification filter is what a `subscriptions/listen` request asks for, or is granted."""

    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: list[str] = []

    @property
    def lists(self) -> set[str]:
        return {kind for kind in LIST_KINDS if getattr(self, f"{kind}_list_changed")}


LIST_KINDS = ("tools", "prompts", "resources")


def is_part_of(uri: str, whole: str) -> bool:
    """Return whether the URI is `whole` or lies within it. `notes/10` is no part of `notes/1`."""
    return uri.startswith(whole) and (whole.endswith(("/", ":")) or uri[len(whole) :][:1] in ("", "/", "?", "#"))


def qualified(server: str, uri: str) -> str:
    return f"{QUALIFIED}{server}/{uri}"


def split_qualified(uri: str) -> tuple[str, str] | None:
    """Return the server and its own URI, if the URI is in the qualified form."""
    server, _, own = uri.removeprefix(QUALIFIED).partition("/")
    return (server, own) if uri.startswith(QUALIFIED) and NAME_PATTERN.fullmatch(server) else None
