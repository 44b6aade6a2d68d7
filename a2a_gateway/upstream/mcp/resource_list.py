"""A resource list is what one server lists for one caller, checked by the guard."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from a2a_gateway.config.guard import Checks
from a2a_gateway.errors import Reason
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_resources import QUALIFIED, ListedResource, ListedTemplate
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.errors import ServerError
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

ListMember = Literal["resources", "resourceTemplates"]
URI_KEYS: dict[ListMember, str] = {"resources": "uri", "resourceTemplates": "uriTemplate"}
LIST_METHODS: dict[ListMember, str] = {"resources": "resources/list", "resourceTemplates": "resources/templates/list"}
_ITEM_OVERHEAD = 600


class ResourceItem(NamedTuple):
    """A resource or a template as callers are shown it, with the guard's findings."""

    shown: mcp.Json
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class ResourceList:
    """A server's resources and templates for one caller, each by its URI or its template's text."""

    items: dict[ListMember, dict[str, ResourceItem]] = field(default_factory=lambda: {each: {} for each in URI_KEYS})

    @cached_property
    def size(self) -> int:
        """An estimate of the bytes that the list takes in memory."""
        return len(msgspec.json.encode(self.items)) + _ITEM_OVERHEAD * (1 + sum(map(len, self.items.values())))

    def has(self, uri: str) -> bool:
        """Return whether the URI is listed, or begins and ends as a template does."""
        return uri in self.items["resources"] or (
            uri.startswith(self._starts) and any(uri.startswith(a) and uri.endswith(z) for a, z in self._ends)
        )

    def overlaps(self, template: str) -> bool:
        """Return whether one of this list's templates and another server's template could give the same URI."""
        start, end = fixed_ends(template)
        return any(
            (start.startswith(a) or a.startswith(start)) and (end.endswith(z) or z.endswith(end)) for a, z in self._ends
        )

    @cached_property
    def _ends(self) -> set[tuple[str, str]]:
        return {fixed_ends(each) for each in self.items["resourceTemplates"] if has_fixed_scheme(each)}

    @cached_property
    def _starts(self) -> tuple[str, ...]:
        return tuple({start for start, _ in self._ends})


def fixed_ends(template: str) -> tuple[str, str]:
    """Return a template's text before its first expression, and after its last."""
    return template.partition("{")[0], template.rpartition("}")[2]


def has_fixed_scheme(template: str) -> bool:
    """Return whether a template has its own scheme. One that has none would match the URIs of every other server."""
    return ":" in fixed_ends(template)[0]


async def fetch_resource_list(watcher: ToolListWatcher, caller: ToolCaller) -> ResourceList:
    """Ask a server for its resources and templates. Raises Refusal."""
    listed: dict[ListMember, list[Any]] = {}
    for member, method in LIST_METHODS.items():
        try:
            listed[member] = await watcher.client.list_all(caller, method, member)
        except ServerError as error:
            if error.code != Reason.METHOD_NOT_FOUND.rpc_code:  # Many servers have only one of the two lists.
                raise
            listed[member] = []
    checks, hosts = watcher.server.checks, watcher.client.hosts
    return await asyncio.to_thread(
        lambda: ResourceList({member: dict(_checked(member, listed[member], checks, hosts)) for member in listed})
    )


def _checked(
    member: ListMember, listed: Sequence[Any], checks: Checks, hosts: Sequence[str]
) -> Iterator[tuple[str, ResourceItem]]:
    """Yield the items that can be used, with their text cleaned. A URI is never changed, so a finding drops it."""
    key = URI_KEYS[member]
    for given in listed:
        with suppress(msgspec.ValidationError, Blocked):
            shape = ListedResource if member == "resources" else ListedTemplate
            item, inspection = msgspec.to_builtins(msgspec.convert(given, shape)), ContentInspection(checks, hosts)
            uri = item[key]
            if not (uri_problem(uri) or uri.startswith(QUALIFIED) or inspection.check_json(uri, f"/{key}")):
                yield uri, ResourceItem(inspection.clean_json(item), tuple(inspection.findings))
