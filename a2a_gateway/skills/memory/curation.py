"""The skills memory.propose and memory.review.

A curation is a set of changes that one caller proposes and another approves. The changes are then made together or not
at all.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.authors import Authorship, authorship_of, parties_of, require_someone_else, require_trusted
from a2a_gateway.skills.memory.entries import Amendment, Entry, EntryId, ReviewVerdict, id_of_ending
from a2a_gateway.skills.memory.inputs import MemoryWriteInput, NewEntryInput, entry_for, writer_for
from a2a_gateway.skills.memory.write_skills import NewEntryOutput, saved
from a2a_gateway.skills.memory.writer import MemoryWriter
from a2a_gateway.skills.skill import Prose, SkillContext, skill


class ProposeCurationInput(NewEntryInput, kw_only=True):
    """The input of memory.propose."""

    summary: Prose
    changes: Annotated[list[Amendment], Meta(max_length=200)]


class ReviewCurationInput(MemoryWriteInput, kw_only=True):
    """The input of memory.review."""

    id: EntryId
    verdict: ReviewVerdict
    reason: str = ""


class Reviewed(msgspec.Struct):
    """The result of approving or rejecting a proposed curation."""

    verdict: ReviewVerdict
    ended: int
    successors: Annotated[list[str], Meta(description="The ids of the new claims.")]


@skill(
    CedarAction("memory.propose", "write", "Memory"),
    "Propose a curation. Each change ends the entries in `ids`: for a new `successor`, for the id of one, or for "
    "none. An empty list says that all is well. Someone else must approve it.",
    {
        "summary": "Merge two claims about staging.",
        "changes": [{"ids": ["5f3a9c0e7b2d4816"], "reason": "A duplicate.", "successor": "c41d7e92a0b6f358"}],
    },
)
async def propose(call: SkillContext, request: ProposeCurationInput) -> NewEntryOutput:
    """Store a proposal. Its changes are tried first, so that no reviewer spends time on changes that cannot be made."""
    writer = await writer_for(call, request)
    proposal = entry_for(call, request, "proposal", text=request.summary, parties=list(parties_of(call.principal)))
    if request.confidential:
        proposal.changes = [msgspec.structs.replace(each, confidential=True) for each in request.changes]
    trial = MemoryWriter(call.store, call.limits, writer.config)
    writer.draft(proposal)
    await _apply_changes(trial, proposal, proposal.provenance)
    await trial.require_room()
    proposal.confidential |= any(each.confidential for each in trial.drafted)
    return await saved(call, writer, proposal)


@skill(
    CedarAction("memory.review", "write", "Memory"),
    "Approve someone else's proposed curation, which makes all its changes at once, or reject one.",
    {"id": "9b7e1f04d2c8a365", "verdict": "approved"},
)
async def review(call: SkillContext, request: ReviewCurationInput) -> Reviewed:
    writer, by = await writer_for(call, request), authorship_of(call, untrusted=request.untrusted)
    reviewed = await decide(writer, call.principal, by, request.id, request.verdict, request.reason)
    await writer.add_to(call.changes)
    return reviewed


async def decide(
    writer: MemoryWriter, reviewer: Principal, by: Authorship, proposal_id: str, verdict: ReviewVerdict, reason: str
) -> Reviewed:
    """Approve or reject a proposal. A proposer may reject its own proposal, which withdraws it."""
    proposal = await writer.current(proposal_id, ("proposal",), "proposal")
    if verdict == "approved" or not proposal.provenance.is_untrusted:
        require_trusted(by, "decide on a curation")
    if verdict == "approved":
        if proposal.purged:
            raise Refusal(Reason.ENTRY_ENDED, "The proposal was purged, so it can only be rejected.")
        require_someone_else(reviewer, proposal.parties, "A curation is approved by someone other than its proposer.")
        now = msgspec.structs.replace(proposal.provenance, recorded_at=by.recorded_at, decision_id=by.decision_id)
        await _apply_changes(writer, proposal, now)
    made = list(writer.drafted)
    decision = Entry(id=id_of_ending(proposal.id), layer="review", kind="observation", provenance=by, text=reason)
    decision.about, decision.verdict, decision.confidential = proposal.id, verdict, proposal.confidential
    writer.draft(decision)
    successors = [each.id for each in made if each.layer != "conflict"]
    return Reviewed(verdict, len(made) - len(successors), successors)


async def _apply_changes(writer: MemoryWriter, proposal: Entry, by: Authorship) -> None:
    for number, change in enumerate(proposal.changes):
        try:
            await writer.amend(change, by, proposal=proposal.id)
        except Refusal as refusal:
            refusal.message = f"Nothing was changed, because of changes[{number}]. {refusal.message}"
            refusal.metadata["change"] = str(number)
            raise
