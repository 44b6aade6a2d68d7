"""Seeing and approving tools' definitions."""

import asyncio
from typing import Literal, NotRequired, TypedDict, cast

import msgspec

from a2a_gateway.gate.admin.operation import Arguments, Errand, Freshness, Operation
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


async def list_all(errand: Errand, how: Freshness) -> ToolServerList:
    servers = errand.admin.remotes.tool_servers
    watches = list(servers.watches.values())
    if how.refresh:
        watches = await asyncio.gather(*map(servers.refreshed, list(servers.watches)))
    return {"servers": [cast(ToolServerReport, watch.report()) for watch in watches]}


async def diff(errand: Errand, which: Which) -> ToolServerReport:
    watch = await errand.admin.remotes.tool_servers.refreshed(which.server)
    return cast(ToolServerReport, watch.report(with_definitions=True))


async def approve(errand: Errand, approval: Approval) -> ApprovedTools:
    watch = errand.admin.remotes.tool_servers.named(approval.server)
    await watch.approve(approval.digests, errand.principal, errand.permit.decision_id)
    return {"server": approval.server, "approved": sorted(approval.digests)}


OPERATIONS = (
    Operation("GET", "tools", READ_TRUST, Freshness, list_all, summary="List the tool servers and their tools"),
    Operation("GET", "tools/diff", READ_TRUST, Which, diff, summary="Show a server's new and changed tools"),
    Operation("POST", "tools/approve", APPROVE_TOOL, Approval, approve, summary="Approve new or changed tools"),
)
