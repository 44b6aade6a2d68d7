"""The skills that add to a memory for good."""

from typing import Annotated

import msgspec

from a2a_gateway.policy.vocabulary import Action
from a2a_gateway.skills.authors import authorship_of, require_trusted
from a2a_gateway.skills.memory.asking import Entering, on_memory, scribe_for
from a2a_gateway.skills.memory.entries import (
    CLAIM_LAYERS,
    Amendment,
    Confidence,
    Entry,
    EntryId,
    Evidence,
    Kind,
    Label,
    Layer,
    Source,
    Successor,
    Tag,
    Tags,
    id_of_ending,
    new_id,
    recast,
)
from a2a_gateway.skills.memory.times import When
from a2a_gateway.skills.skill import Invocation, Prose, ProseSkill


class Log(Entering, kw_only=True):
    task: Prose
    done: list[Prose] = []
    decided: list[Prose] = []
    open: list[Prose] = []
    contributors: list[Label] = []
    happened_at: When | None = None


class _Claim(Entering, kw_only=True):
    evidence: Evidence = []
    confidence: Confidence | None = None
    source: Source | None = None
    happened_at: When | None = None


class Remember(_Claim, kw_only=True):
    topic: Label
    text: Prose
    kind: Kind
    subject: Label | None = None
    tags: Tags = []


class Learn(_Claim, kw_only=True):
    correction: Prose
    rule: Prose
    tags: Annotated[list[Tag], msgspec.Meta(min_length=1, max_length=16)]
    kind: Kind = "conclusion"


class Supersede(Entering, kw_only=True):
    id: EntryId
    date: When
    reason: Prose
    successor: Successor | EntryId


class Confirm(Entering, kw_only=True):
    id: EntryId
    text: str = ""
    source: Source | None = None


class DeclareGap(Entering, kw_only=True):
    since: When
    until: When
    reason: Prose


class Entered(msgspec.Struct):
    """It holds none of the text, since the result of a write is kept for retries, where no purge reaches."""

    id: str
    recorded_at: str
    trust: str
    confidential: bool

    @classmethod
    def of(cls, entry: Entry) -> "Entered":
        return cls(entry.id, entry.provenance.recorded_at, entry.provenance.trust, entry.confidential)


class Superseded(Entered):
    """The successor, and the entry that logs the conflict."""

    conflict: str


def entry_for(call: Invocation, request: Entering, layer: Layer, **fields: object) -> Entry:
    provenance = authorship_of(call, untrusted=request.untrusted)
    own = {"id": new_id(), "layer": layer, "kind": getattr(request, "kind", "observation"), "provenance": provenance}
    return recast(request, Entry, **own | fields)


async def log(call: Invocation, request: Log) -> Entered:
    scribe, entry = await scribe_for(call, request, alone=False), entry_for(call, request, "log", text=request.task)
    entry.happened_at = request.happened_at or entry.provenance.recorded_at
    scribe.draft(entry)
    await scribe.hand_over(call.changes)
    return Entered.of(entry)


async def remember(call: Invocation, request: Remember) -> Entered:
    scribe = await scribe_for(call, request)
    entry = await scribe.claim(entry_for(call, request, "knowledge"))
    await scribe.hand_over(call.changes)
    return Entered.of(entry)


async def learn(call: Invocation, request: Learn) -> Entered:
    scribe = await scribe_for(call, request)
    entry = await scribe.claim(entry_for(call, request, "lesson", text=request.rule))
    await scribe.hand_over(call.changes)
    return Entered.of(entry)


async def supersede(call: Invocation, request: Supersede) -> Superseded:
    scribe, by = await scribe_for(call, request), authorship_of(call, untrusted=request.untrusted)
    successor = await scribe.amend(recast(request, Amendment, ids=[request.id]), by)
    await scribe.hand_over(call.changes)
    return recast(Entered.of(successor or scribe.drafted[-1]), Superseded, conflict=id_of_ending(request.id))


async def confirm(call: Invocation, request: Confirm) -> Entered:
    scribe = await scribe_for(call, request)
    claim = await scribe.current(request.id, CLAIM_LAYERS, "claim")
    entry = entry_for(call, request, "confirmation", about=claim.id)
    entry.happened_at, entry.confidential = entry.provenance.recorded_at, request.confidential or claim.confidential
    if not claim.provenance.is_untrusted:
        require_trusted(entry.provenance, "confirm a trusted claim")
    scribe.draft(entry)
    await scribe.hand_over(call.changes)
    return Entered.of(entry)


async def declare_gap(call: Invocation, request: DeclareGap) -> Entered:
    scribe = await scribe_for(call, request)
    entry = scribe.draft(entry_for(call, request, "gap", text=request.reason, happened_at=request.since))
    await scribe.hand_over(call.changes)
    return Entered.of(entry)


LOG = ProseSkill(
    Action("memory.log", "write", "Memory"),
    "Add to your daily log: the task, what was done, what was decided, what is open and who else contributed.",
    {"task": "Speed up the import", "done": ["Batched the inserts"], "open": ["Retries are untested"]},
    Log,
    Entered,
    on_memory,
    log,
)
REMEMBER = ProseSkill(
    Action("memory.remember", "write", "Memory"),
    "Add a claim to long-term knowledge. An observation stands alone, and may name its `source`. A conclusion needs "
    "`evidence`, and a rule needs two independent events there and a `confidence`. Two claims on one `subject` are "
    "listed as a conflict; to correct a claim, use memory.supersede.",
    {"topic": "database", "kind": "observation", "text": "Staging runs Postgres 16.", "happened_at": "2026-03-02"},
    Remember,
    Entered,
    on_memory,
    remember,
)
LEARN = ProseSkill(
    Action("memory.learn", "write", "Memory"),
    "Record a lesson: the correction, the rule drawn from it, and `tags` by which later briefs find it.",
    {"correction": "The migration locked the table.", "rule": "Build indexes concurrently.", "tags": ["migration"]},
    Learn,
    Entered,
    on_memory,
    learn,
)
SUPERSEDE = ProseSkill(
    Action("memory.supersede", "write", "Memory"),
    "Replace a claim from `date` on, by a new `successor` or the id of one. The old claim stays readable.",
    {
        "id": "5f3a9c0e7b2d4816",
        "date": "2026-06-01",
        "reason": "Staging was upgraded.",
        "successor": {"kind": "observation", "text": "Staging runs Postgres 17."},
    },
    Supersede,
    Superseded,
    on_memory,
    supersede,
)
CONFIRM = ProseSkill(
    Action("memory.confirm", "write", "Memory"),
    "Record that you checked a claim and found it right. That makes it no newer.",
    {"id": "5f3a9c0e7b2d4816"},
    Confirm,
    Entered,
    on_memory,
    confirm,
)
DECLARE_GAP = ProseSkill(
    Action("memory.declare_gap", "write", "Memory"),
    "Declare a period for which there is no record. Every read that covers it then lists it under `unknown`.",
    {"since": "2026-04-10", "until": "2026-04-12", "reason": "The nightly agent was down."},
    DeclareGap,
    Entered,
    on_memory,
    declare_gap,
)
