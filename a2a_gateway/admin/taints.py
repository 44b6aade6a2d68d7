"""The admin operations that list and clear callers' taints."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

from msgspec import Meta

from a2a_gateway._lib.text import did_you_mean, quoted, timestamp
from a2a_gateway.admin.operation import AdminArguments, Timestamp, event_record, operation, require_other_admin
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.policy.vocabulary import CLEAR_TAINT, READ_TRUST
from a2a_gateway.state.taints import TaintRow, TaintTracker


class ClearTaintArguments(AdminArguments, kw_only=True):
    """The caller whose taint is cleared."""

    principal: Annotated[str, Meta(description="The principal as rules write it, or its bare name.")]


class Taint(TypedDict):
    """A mark on a caller that has received content from an untrusted source."""

    principal: str
    source: str
    decision_id: Annotated[str, Meta(description="The id of the call that tainted the caller.")]
    until: Timestamp


class TaintList(TypedDict):
    """All current taints."""

    taints: list[Taint]


class ClearedTaint(TypedDict):
    """The caller that is no longer tainted, and the sources that had tainted it."""

    principal: str
    sources: list[str]


@dataclass(frozen=True)
class TaintOperations:
    """The admin operations on taints."""

    taints: TaintTracker

    @operation("GET", "taints", READ_TRUST)
    async def list_taints(self, context: CallContext, _: AdminArguments) -> TaintList:
        """List the tainted callers."""
        return {"taints": list(map(_report, self.taints.rows))}

    @operation("POST", "taints/clear", CLEAR_TAINT)
    async def clear(self, context: CallContext, args: ClearTaintArguments) -> ClearedTaint:
        """Clear a caller's taint."""
        tainted = self.taints.rows
        rows = [row for row in tainted if args.principal in (row.principal, _bare_name(row.principal))]
        if not rows:
            hint = did_you_mean(args.principal, (_bare_name(row.principal) for row in tainted))
            raise Refusal(Reason.NOT_FOUND, f"{quoted(args.principal)} is not tainted.{hint}")
        uids = {row.uid for row in rows}
        require_other_admin(context.principal, uids, "A taint is cleared by someone other than its bearer.")
        await self.taints.clear(rows, event_record(context, "ClearTaint", rows[0].principal))
        return {"principal": rows[0].principal, "sources": [row.source for row in rows]}


def _report(row: TaintRow) -> Taint:
    return Taint(principal=row.principal, source=row.source, decision_id=row.decision_id, until=timestamp(row.until))


def _bare_name(principal: str) -> str:
    return principal.partition('::"')[2][:-1]
