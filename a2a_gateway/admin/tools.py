"""Seeing and approving tools' definitions."""

import asyncio
from typing import Literal, NotRequired, TypedDict, cast

import msgspec

from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Freshness
from a2a_gateway.policy.vocabulary import APPROVE_TOOL, READ_TRUST


class Which(Arguments, kw_only=True):
    server: str
    """The tool server's name."""


class Approval(Which, kw_only=True):
    digests: dict[str, str] = {}
    """The digest of each tool to approve, by its name."""


class ToolReport(TypedDict):
    name: str
    state: Literal["approved", "new", "changed", "refused"]
    digest: str
    problem: str | None
    findings: list[str]
    approved: NotRequired[msgspec.Raw]
    """Only in a diff, for a new or changed tool: the MCP definition that was approved, or null."""
    pending: NotRequired[msgspec.Raw]
    """Likewise, the one that waits."""


class ToolServerReport(TypedDict):
    name: str
    speaks: str | None
    """The revision of MCP."""
    problem: str | None
    tools: list[ToolReport]


class ToolServerList(TypedDict):
    servers: list[ToolServerReport]


class ApprovedTools(TypedDict):
    server: str
    approved: list[str]


async def list_all(context: AdminContext, how: Freshness) -> ToolServerList:
    servers = context.admin.upstreams.tool_servers
    watchers = list(servers.watchers.values())
    if how.refresh:
        watchers = await asyncio.gather(*map(servers.refreshed, list(servers.watchers)))
    return {"servers": [cast(ToolServerReport, watcher.report()) for watcher in watchers]}


async def diff(context: AdminContext, which: Which) -> ToolServerReport:
    watcher = await context.admin.upstreams.tool_servers.refreshed(which.server)
    return cast(ToolServerReport, watcher.report(with_definitions=True))


async def approve(context: AdminContext, approval: Approval) -> ApprovedTools:
    watcher = context.admin.upstreams.tool_servers.named(approval.server)
    await watcher.approve(approval.digests, context.principal, context.permit.decision_id)
    return {"server": approval.server, "approved": sorted(approval.digests)}


OPERATIONS = (
    AdminOperation("GET", "tools", READ_TRUST, Freshness, list_all, summary="List the tool servers and their tools"),
    AdminOperation("GET", "tools/diff", READ_TRUST, Which, diff, summary="Show a server's new and changed tools"),
    AdminOperation("POST", "tools/approve", APPROVE_TOOL, Approval, approve, summary="Approve new or changed tools"),
)
