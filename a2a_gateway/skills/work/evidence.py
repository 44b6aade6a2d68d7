"""work.attest and work.complete. A worker's own word completes nothing."""

from typing import Literal

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills import leases
from a2a_gateway.skills.authors import authorship_of, parties_of, require_someone_else, require_trusted
from a2a_gateway.skills.memory.entries import Source
from a2a_gateway.skills.skill import Prose, ProseSkill, SafeInteger, SkillContext, check_size
from a2a_gateway.skills.work.claims import ItemHolderInput
from a2a_gateway.skills.work.inputs import ItemWriteInput, Recorded, item_store_of, on_item
from a2a_gateway.skills.work.items import CheckAttestation, ShortName, WorkItem, require_unended, wrong_state

CheckStatus = Literal["passed", "failed", "missing", "outdated", "not_independent"]


class AttestCheckInput(ItemWriteInput, kw_only=True, rename={"check_name": "check"}):
    check_name: ShortName
    revision: SafeInteger
    passed: bool
    summary: Prose
    source: Source | None = None

    def check(self, limits: Limits) -> None:
        check_size("The evidence", self.content(), limits, "entry_bytes")


class CompleteItemInput(ItemHolderInput, kw_only=True):
    summary: str = ""


def check_status(item: WorkItem, check: str) -> CheckStatus:
    """Its attester may have claimed the item since."""
    if (latest := item.evidence.get(check)) is None:
        return "missing"
    if latest.revision != item.revision:
        return "outdated"
    if not latest.passed:
        return "failed"
    return "passed" if set(item.holders).isdisjoint(latest.parties) else "not_independent"


async def attest(call: SkillContext, request: AttestCheckInput) -> Recorded:
    item_store, by, check = item_store_of(call), authorship_of(call), request.check_name
    await item_store.lock(request.item)
    item = require_unended(await item_store.item(request.item))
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


async def complete(call: SkillContext, request: CompleteItemInput) -> Recorded:
    item_store = item_store_of(call)
    await item_store.lock(request.item)
    item = await item_store.item(request.item)
    lease = await leases.require_held(call, leases.lease_of_item(item.name), request.token)
    item.add_holders(parties_of(call.principal))
    if missing := {check: standing for check in item.checks if (standing := check_status(item, check)) != "passed"}:
        listed = ", ".join(f"{check} ({standing.replace('_', ' ')})" for check, standing in missing.items())
        message = f"Someone else must attest these checks at revision {item.revision}: {listed}."
        metadata = {"missing": ",".join(missing), "revision": str(item.revision)}
        raise Refusal(Reason.EVIDENCE_MISSING, message, metadata=metadata)
    leases.end(call, lease)
    await item_store.end(item, "done")
    item_store.record(item, "done", authorship_of(call), request.content())
    item_store.save(item)
    return Recorded(item.events, item.revision)


ATTEST = ProseSkill(
    CedarAction("work.attest", "write", "WorkItem"),
    "Record how one required `check` went, for the `revision` in work.get. You must never have held the item.",
    {"item": "invoice-tax", "check": "tests", "revision": 3, "passed": True, "summary": "212 passed."},
    AttestCheckInput,
    Recorded,
    on_item,
    attest,
)
COMPLETE = ProseSkill(
    CedarAction("work.complete", "write", "WorkItem"),
    "Finish a work item that you hold. It is refused until others have attested each check at the current revision.",
    {"item": "invoice-tax", "token": 1},
    CompleteItemInput,
    Recorded,
    on_item,
    complete,
)
