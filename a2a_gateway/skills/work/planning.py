"""work.define, work.approve and work.cancel: what is to be done, on whose authority."""

from typing import Annotated

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import Action
from a2a_gateway.skills.authors import Authorship, authorship_of, parties_of, require_someone_else, require_trusted
from a2a_gateway.skills.memory.entries import Tags
from a2a_gateway.skills.skill import Counter, Invocation, Prose, ProseSkill, check_size
from a2a_gateway.skills.work.asking import ChangeItem, Recorded, ledger_of, on_item
from a2a_gateway.skills.work.items import Amounts, Item, Ledger, ShortName, require_unended, wrong_state


class Define(ChangeItem, kw_only=True):
    title: Annotated[str, msgspec.Meta(max_length=200, pattern=r"\S")]
    requirement: Prose
    checks: Annotated[list[ShortName], msgspec.Meta(min_length=1, max_length=32)]
    tags: Tags = []
    budget: Amounts = {}
    untrusted: bool = False

    def check(self, limits: Limits) -> None:
        check_size("The requirement", self.content(), limits, "proposal_bytes")


class Approve(ChangeItem, kw_only=True):
    event: Annotated[Counter, msgspec.Meta(description="The number of the definition that you have read.")]


class Cancel(ChangeItem, kw_only=True):
    reason: Prose

    def check(self, limits: Limits) -> None:
        check_size("The reason", self.reason, limits, "entry_bytes")


async def define(call: Invocation, request: Define) -> Recorded:
    """An approved requirement stays in force until another is approved."""
    ledger, by = ledger_of(call), authorship_of(call, untrusted=request.untrusted)
    await ledger.lock(request.item)
    item = require_unended(await ledger.find(request.item) or Item(name=request.item))
    await require_as_trusted(ledger, item, by, "replace a trusted requirement")
    item.proposed = ledger.record(item, "defined", by, request.content())
    item.proposers = list(parties_of(call.principal))
    ledger.save(item)
    return Recorded(item.events, item.revision)


async def approve(call: Invocation, request: Approve) -> Recorded:
    return await approve_as(call.principal, authorship_of(call), ledger_of(call), request.item, request.event)


async def approve_as(approver: Principal, by: Authorship, ledger: Ledger, name: str, event: int) -> Recorded:
    await ledger.lock(name)
    item = require_unended(await ledger.item(name))
    definition = (await ledger.events(item, [item.proposed])).get(event)
    if definition is None or definition.purged:  # A restore repeats a purge, and not what went with it.
        waiting = f"The definition that waits for approval is event {item.proposed}; read that one."
        message = waiting if item.proposed and not definition else "No definition waits for approval."
        raise wrong_state(ledger.state_of(item, await ledger.lease(item)), message)
    require_trusted(by, "approve a requirement")
    require_someone_else(approver, item.proposers, "A requirement is approved by someone other than its author.")
    require_someone_else(approver, item.holders, "Nobody who has held an item may approve its requirement.")
    item.revision += 1
    item.requirement, item.proposed, item.checks = event, 0, list(dict.fromkeys(definition.content["checks"]))
    item.budget = definition.content.get("budget", {})
    item.evidence, item.approval = {}, ledger.record(item, "approved", by, {"event": event})
    ledger.save(item)
    return Recorded(item.events, item.revision)


async def cancel(call: Invocation, request: Cancel) -> Recorded:
    return await cancel_as(authorship_of(call), ledger_of(call), request.item, request.reason)


async def cancel_as(by: Authorship, ledger: Ledger, name: str, reason: str) -> Recorded:
    await ledger.lock(name)
    item = require_unended(await ledger.item(name))
    await require_as_trusted(ledger, item, by, "cancel trusted work")
    if lease := await ledger.lease(item):
        ledger.changes.add(msgspec.structs.replace(lease, expires_at=0.0, decision_id=by.decision_id))
    await ledger.end(item, "cancelled")
    ledger.record(item, "cancelled", by, {"reason": reason})
    ledger.save(item)
    return Recorded(item.events, item.revision)


async def require_as_trusted(ledger: Ledger, item: Item, by: Authorship, what: str) -> None:
    earlier = await ledger.events(item, [item.proposed, item.approval, item.capture])
    if not all(event.provenance.is_untrusted for event in earlier.values()):
        require_trusted(by, what)


DEFINE = ProseSkill(
    Action("work.define", "write", "WorkItem"),
    "Propose a work item, or a new requirement for one, with the `checks` that must pass and any `budget`. It counts "
    "once someone else approves it.",
    {"item": "invoice-tax", "title": "Add tax", "requirement": "Invoices show VAT per line.", "checks": ["tests"]},
    Define,
    Recorded,
    on_item,
    define,
)
APPROVE = ProseSkill(
    Action("work.approve", "write", "WorkItem"),
    "Approve the requirement that someone else proposed, by its `event` number in work.history.",
    {"item": "invoice-tax", "event": 1},
    Approve,
    Recorded,
    on_item,
    approve,
)
CANCEL = ProseSkill(
    Action("work.cancel", "write", "WorkItem"),
    "End a work item without completing it. Its holder's writes are fenced off.",
    {"item": "invoice-tax", "reason": "No longer needed."},
    Cancel,
    Recorded,
    on_item,
    cancel,
)
