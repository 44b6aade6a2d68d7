"""The skills that add entries: memory.log, remember, learn, supersede, confirm and declare_gap."""

from typing import Annotated

import msgspec

from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.authors import authorship_of, require_trusted
from a2a_gateway.skills.fields import Confidence, Evidence, Kind, Label, Source, Tag, Tags
from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Amendment, Entry, EntryId, Successor, id_of_ending, recast
from a2a_gateway.skills.memory.inputs import NewEntryInput, entry_for, writer_for
from a2a_gateway.skills.memory.times import When
from a2a_gateway.skills.memory.writer import MemoryWriter
from a2a_gateway.skills.skill import Prose, SkillContext, skill


class DailyLogInput(NewEntryInput, kw_only=True):
    """The input of memory.log."""

    task: Prose
    done: list[Prose] = []
    decided: list[Prose] = []
    open: list[Prose] = []
    contributors: list[Label] = []
    happened_at: When | None = None


class _ClaimInput(NewEntryInput, kw_only=True):
    evidence: Evidence = []
    confidence: Confidence | None = None
    source: Source | None = None
    happened_at: When | None = None


class RememberClaimInput(_ClaimInput, kw_only=True):
    """The input of memory.remember."""

    topic: Label
    text: Prose
    kind: Kind
    subject: Label | None = None
    tags: Tags = []


class LearnLessonInput(_ClaimInput, kw_only=True):
    """The input of memory.learn."""

    correction: Prose
    rule: Prose
    tags: Annotated[list[Tag], msgspec.Meta(min_length=1, max_length=16)]
    kind: Kind = "conclusion"


class SupersedeClaimInput(NewEntryInput, kw_only=True):
    """The input of memory.supersede."""

    id: EntryId
    date: When
    reason: Prose
    successor: Successor | EntryId


class ConfirmClaimInput(NewEntryInput, kw_only=True):
    """The input of memory.confirm."""

    id: EntryId
    text: str = ""
    source: Source | None = None


class DeclareGapInput(NewEntryInput, kw_only=True):
    """The input of memory.declare_gap."""

    since: When
    until: When
    reason: Prose


class NewEntryOutput(msgspec.Struct):
    """The output of a skill that adds an entry.

    It contains none of the text, since the result of a write is kept for retries, where no purge reaches.
    """

    id: str
    recorded_at: str
    trust: str
    confidential: bool


class SupersedeClaimOutput(NewEntryOutput):
    """The output of memory.supersede: the successor, and the id of the entry that logs the conflict."""

    conflict: str


async def saved(call: SkillContext, writer: MemoryWriter, entry: Entry) -> NewEntryOutput:
    """Add the writer's drafts to the call's transaction, and return the output for `entry`."""
    await writer.add_to(call.changes)
    return NewEntryOutput(entry.id, entry.provenance.recorded_at, entry.provenance.trust, entry.confidential)


@skill(
    CedarAction("memory.log", "write", "Memory"),
    "Add to your daily log: the task, what was done, what was decided, what is open and who else contributed.",
    {"task": "Speed up the import", "done": ["Batched the inserts"], "open": ["Retries are untested"]},
)
async def log(call: SkillContext, request: DailyLogInput) -> NewEntryOutput:
    writer, entry = await writer_for(call, request, exclusive=False), entry_for(call, request, "log", text=request.task)
    entry.happened_at = request.happened_at or entry.provenance.recorded_at
    writer.draft(entry)
    return await saved(call, writer, entry)


@skill(
    CedarAction("memory.remember", "write", "Memory"),
    "Add a claim to long-term knowledge. An observation stands alone, and may name its `source`. A conclusion needs "
    "`evidence`, and a rule needs two independent events there and a `confidence`. Two claims on one `subject` are "
    "listed as a conflict; to correct a claim, use memory.supersede.",
    {"topic": "database", "kind": "observation", "text": "Staging runs Postgres 16.", "happened_at": "2026-03-02"},
)
async def remember(call: SkillContext, request: RememberClaimInput) -> NewEntryOutput:
    writer = await writer_for(call, request)
    entry = await writer.claim(entry_for(call, request, "knowledge"))
    return await saved(call, writer, entry)


@skill(
    CedarAction("memory.learn", "write", "Memory"),
    "Record a lesson: the correction, the rule drawn from it, and `tags` by which later briefs find it.",
    {"correction": "The migration locked the table.", "rule": "Build indexes concurrently.", "tags": ["migration"]},
)
async def learn(call: SkillContext, request: LearnLessonInput) -> NewEntryOutput:
    writer = await writer_for(call, request)
    entry = await writer.claim(entry_for(call, request, "lesson", text=request.rule))
    return await saved(call, writer, entry)


@skill(
    CedarAction("memory.supersede", "write", "Memory"),
    "Replace a claim from `date` on, by a new `successor` or the id of one. The old claim stays readable.",
    {
        "id": "5f3a9c0e7b2d4816",
        "date": "2026-06-01",
        "reason": "Staging was upgraded.",
        "successor": {"kind": "observation", "text": "Staging runs Postgres 17."},
    },
)
async def supersede(call: SkillContext, request: SupersedeClaimInput) -> SupersedeClaimOutput:
    writer, by = await writer_for(call, request), authorship_of(call, untrusted=request.untrusted)
    successor = await writer.amend(recast(request, Amendment, ids=[request.id]), by)
    output = await saved(call, writer, successor or writer.drafted[-1])
    return recast(output, SupersedeClaimOutput, conflict=id_of_ending(request.id))


@skill(
    CedarAction("memory.confirm", "write", "Memory"),
    "Record that you checked a claim and found it right. That makes it no newer.",
    {"id": "5f3a9c0e7b2d4816"},
)
async def confirm(call: SkillContext, request: ConfirmClaimInput) -> NewEntryOutput:
    writer = await writer_for(call, request)
    claim = await writer.current(request.id, CLAIM_LAYERS, "claim")
    entry = entry_for(call, request, "confirmation", about=claim.id)
    entry.happened_at, entry.confidential = entry.provenance.recorded_at, request.confidential or claim.confidential
    if not claim.provenance.is_untrusted:
        require_trusted(entry.provenance, "confirm a trusted claim")
    writer.draft(entry)
    return await saved(call, writer, entry)


@skill(
    CedarAction("memory.declare_gap", "write", "Memory"),
    "Declare a period for which there is no record. Every read that covers it then lists it under `unknown`.",
    {"since": "2026-04-10", "until": "2026-04-12", "reason": "The nightly agent was down."},
)
async def declare_gap(call: SkillContext, request: DeclareGapInput) -> NewEntryOutput:
    writer = await writer_for(call, request)
    entry = writer.draft(entry_for(call, request, "gap", text=request.reason, happened_at=request.since))
    return await saved(call, writer, entry)
