"""The skills work.attest and work.complete. An item is complete only once someone else has attested each check."""

from typing import Literal

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills import leases
from a2a_gateway.skills.authors import authorship_of, parties_of, require_someone_else, require_trusted
from a2a_gateway.skills.fields import Source
from a2a_gateway.skills.skill import Prose, SafeInteger, SkillContext, check_size, skill
from a2a_gateway.skills.work.claims import ItemHolderInput
from a2a_gateway.skills.work.inputs import ItemWriteInput, Recorded, item_store_of
from a2a_gateway.skills.work.items import CheckAttestation, ShortName, WorkItem, require_unended, wrong_state

CheckStatus = Literal["passed", "failed", "missing", "outdated", "not_independent"]


class AttestCheckInput(ItemWriteInput, kw_only=True, rename={"check_name": "check"}):
    """The input of work.attest."""

    check_name: ShortName
    revision: SafeInteger
    passed: bool
    summary: Prose
    source: Source | None = None

    def check(self, limits: Limits) -> None:
        check_size("The evidence", self.content(), limits, "entry_bytes")


class CompleteItemInput(ItemHolderInput, kw_only=True):
    """The input of work.complete."""

    summary: str = ""


def check_status(item: WorkItem, check: str) -> CheckStatus:
    """Return a check's status. Evidence stops being independent if its attester later claims the item."""
    if (latest := item.evidence.get(check)) is None:
        return "missing"
    if latest.revision != item.revision:
        return "outdated"
    if not latest.passed:
        return "failed"
    return "passed" if set(item.holders).isdisjoint(latest.parties) else "not_independent"


@skill(
    CedarAction("work.attest", "write", "WorkItem"),
    "Record how one required `check` went, for the `revision` in work.get. You must never have held the item.",
    {"item": "invoice-tax", "check": "tests", "revision": 3, "passed": True, "summary": "212 passed."},
)
async def attest(call: SkillContext, request: AttestCheckInput) -> Recorded:
    item_store, by, check = item_store_of(call), authorship_of(call), request.check_name
    item = require_unended(await item_store.locked(request.item))
    state = item_store.state_of(item, await item_store.lease(item))
    if not item.claim:
        raise wrong_state(state, "Nobody has worked on the item yet.")
    require_someone_else(call.principal, item.holders, "Evidence comes from someone who has never held the item.")
    require_trusted(by, "be evidence")
    if check not in item.checks:
        hint = did_you_mean(check, item.checks) or f" It has: {', '.join(item.checks)}."
        raise Refusal(Reason.INVALID_PARAMS, f"The item has no check {quoted(check)}.{hint}")
    if request.revision != item.revision:
        message = f"The work is at revision {item.revision}, and this evidence is for {request.revision}."
        raise wrong_state(state, message, revision=str(item.revision))
    number = item_store.record(item, "evidence", by, request.content())
    item.evidence[check] = CheckAttestation(number, item.revision, request.passed, list(parties_of(call.principal)))
    item_store.save(item)
    return Recorded(number, item.revision)


@skill(
    CedarAction("work.complete", "write", "WorkItem"),
    "Finish a work item that you hold. It is refused until others have attested each check at the current revision.",
    {"item": "invoice-tax", "token": 1},
)
async def complete(call: SkillContext, request: CompleteItemInput) -> Recorded:
    item_store = item_store_of(call)
    item = await item_store.locked(request.item)
    lease = await leases.require_held(call, leases.lease_of_item(item.name), request.token)
    item.add_holders(parties_of(call.principal))
    if missing := {check: status for check in item.checks if (status := check_status(item, check)) != "passed"}:
        listed = ", ".join(f"{check} ({status.replace('_', ' ')})" for check, status in missing.items())
        message = f"Someone else must attest these checks at revision {item.revision}: {listed}."
        metadata = {"missing": ",".join(missing), "revision": str(item.revision)}
        raise Refusal(Reason.EVIDENCE_MISSING, message, metadata=metadata)
    leases.end(call, lease)
    await item_store.end(item, "done")
    item_store.record(item, "done", authorship_of(call), request.content())
    item_store.save(item)
    return Recorded(item.events, item.revision)
