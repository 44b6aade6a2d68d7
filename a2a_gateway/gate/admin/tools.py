"""Seeing and approving tools' definitions."""

import asyncio

from a2a_gateway.gate.admin.operation import Arguments, Errand, Freshness, Operation
from a2a_gateway.policy.vocabulary import APPROVE_TOOL, READ_TRUST


class Which(Arguments, kw_only=True):
    server: str


class Approval(Which, kw_only=True):
    digests: dict[str, str] = {}


async def list_all(errand: Errand, how: Freshness) -> object:
    servers = errand.admin.remotes.tool_servers
    watches = list(servers.watches.values())
    if how.refresh:
        watches = await asyncio.gather(*map(servers.refreshed, list(servers.watches)))
    return {"servers": [watch.report() for watch in watches]}


async def diff(errand: Errand, which: Which) -> object:
    return (await errand.admin.remotes.tool_servers.refreshed(which.server)).report(with_definitions=True)


async def approve(errand: Errand, approval: Approval) -> object:
    watch = errand.admin.remotes.tool_servers.named(approval.server)
    await watch.approve(approval.digests, errand.principal, errand.permit.decision_id)
    return {"server": approval.server, "approved": sorted(approval.digests)}


OPERATIONS = (
    Operation("GET", "tools", READ_TRUST, Freshness, list_all),
    Operation("GET", "tools/diff", READ_TRUST, Which, diff),
    Operation("POST", "tools/approve", APPROVE_TOOL, Approval, approve),
)
