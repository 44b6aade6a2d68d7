"""The skills memory.note and memory.notes.

Working notes are private to one run and expire. Nothing can cite, search or export them.
"""

from typing import Annotated

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import over_limit
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.authors import Authorship, authorship_of
from a2a_gateway.skills.fields import NumberToken
from a2a_gateway.skills.leases import Seconds
from a2a_gateway.skills.memory.inputs import MemoryReadInput, MemoryWriteInput, writer_for
from a2a_gateway.skills.skill import Prose, ResourceName, SkillContext, check_size, skill
from a2a_gateway.store.database import Database
from a2a_gateway.store.large_values import position_filter
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.usage import MeteredRow

_DEFAULT_SECONDS = 86_400


class NoteRow(MeteredRow, kw_only=True):
    """One working note of a run."""

    TABLE = "notes"
    KEY = ("project_id", "memory", "owner_uid", "run")
    LARGE = "body"
    OWNER = "owner_uid"
    LIVE = "expires_at > {now}"
    EXPIRED = "expires_at < {now}"

    project_id: str
    memory: str
    owner_uid: str
    run: str
    expires_at: float
    body: bytes | None
    """A `WorkingNote` as JSON, or None once it is purged."""

    def metered_to(self) -> str:
        return self.owner_uid


class WorkingNote(msgspec.Struct):
    """A note that an agent keeps for itself during one run."""

    text: str
    expires_at: str
    provenance: Authorship


class WriteNoteInput(MemoryWriteInput, kw_only=True):
    """The input of memory.note."""

    run: ResourceName
    text: Prose
    ttl_seconds: Seconds | None = None

    def check(self, limits: Limits) -> None:
        check_size("The note", self.text, limits, "entry_bytes")
        if (self.ttl_seconds or 0) > limits.note_seconds:
            raise over_limit("`ttl_seconds`", "note_seconds", limits.note_seconds)


class WriteNoteOutput(msgspec.Struct):
    """The output of memory.note."""

    expires_at: str


class ReadNotesInput(MemoryReadInput, kw_only=True):
    """The input of memory.notes."""

    run: ResourceName
    page_size: Annotated[int, msgspec.Meta(ge=1, le=100)] = 100
    page_token: NumberToken = ""


class ReadNotesOutput(msgspec.Struct):
    """The output of memory.notes."""

    notes: list[WorkingNote]
    next_page_token: str


@skill(
    CedarAction("memory.note", "write", "Memory"),
    "Keep a working note for one `run`, a name that you choose. Only you can read it, and it expires, in a day "
    "unless you say otherwise.",
    {"run": "run-42", "text": "The flaky test is test_retry."},
)
async def take_note(call: SkillContext, request: WriteNoteInput) -> WriteNoteOutput:
    await writer_for(call, request, exclusive=False)
    expires_at = clock.now() + (request.ttl_seconds or min(_DEFAULT_SECONDS, call.limits.note_seconds))
    note = WorkingNote(request.text, timestamp(expires_at), authorship_of(call, untrusted=request.untrusted))
    call.changes.add(
        NoteRow(
            project_id=call.principal.project,
            memory=request.memory,
            owner_uid=call.principal.uid,
            run=request.run,
            expires_at=expires_at,
            body=msgspec.json.encode(note),
        )
    )
    return WriteNoteOutput(note.expires_at)


@skill(
    CedarAction("memory.notes", "read", "Memory"),
    "Read your working notes of one `run`, oldest first.",
    {"run": "run-42"},
)
async def read_notes(call: SkillContext, request: ReadNotesInput) -> ReadNotesOutput:
    lookup = lookup_of(NoteRow, call.principal.project, request.memory, call.principal.uid, request.run)
    query = """SELECT position FROM notes WHERE lookup = ? AND expires_at > ? AND position >= ? AND body IS NOT NULL
               ORDER BY 1 LIMIT ?"""

    def read(database: Database) -> list[NoteRow]:
        found = database.query(query, [lookup, clock.now(), int(request.page_token or 0), request.page_size + 1])
        positions = [position for (position,) in found]
        return database.rows(NoteRow, f"WHERE {position_filter(positions)} ORDER BY position") if found else []

    rows = await call.store.scan(read)
    notes = [msgspec.json.decode(row.body, type=WorkingNote) for row in rows[: request.page_size] if row.body]
    call.output_origins.extend(note.provenance.origin() for note in notes)
    return ReadNotesOutput(notes, str(rows[-1].position) if len(rows) > request.page_size else "")
