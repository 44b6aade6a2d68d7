"""Looking after the agents' memories."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import msgspec

from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.gate.admin.purging import NO_POSITION, Purged, Target, collect_from_every_file, erase, target_of
from a2a_gateway.policy.vocabulary import IMPORT_MEMORY, PURGE_MEMORY, READ_MEMORY, REVIEW_CURATION
from a2a_gateway.skills.memory import curation
from a2a_gateway.skills.memory.copies import WHOLE_ENTRY, copies_of, related_entries
from a2a_gateway.skills.memory.entries import (
    CLAIM_LAYERS,
    Amendment,
    Entry,
    EntryId,
    MemoryRow,
    Shown,
    Verdict,
    id_of_ending,
    no_such_entry,
)
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.skills.memory.reads import with_related
from a2a_gateway.skills.memory.scribe import Scribe, lock_of
from a2a_gateway.skills.memory.shelf import Shelf, read
from a2a_gateway.skills.memory.spaces import DEFAULT_MEMORY, Place, Space
from a2a_gateway.skills.memory.status import NO_ENTRIES, Curation, MemoryStatus, curations, status_of
from a2a_gateway.skills.memory.transfer import Imported, Importer, Incoming
from a2a_gateway.skills.skill import ResourceName
from a2a_gateway.store.database import Database
from a2a_gateway.store.salvage import RowFilter, rows_in_database, rows_in_files
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.text import quoted

ProjectName = Annotated[str, msgspec.Meta(pattern=rf"\A{NAME_PATTERN.pattern}\Z", description="A project's name.")]
_PAGE_ENTRIES = 1000


class InMemory(Arguments, kw_only=True):
    project: ProjectName = "default"
    memory: ResourceName = DEFAULT_MEMORY

    def space(self, errand: Errand) -> Space:
        errand.permit.details["memory"] = f"{self.project}/{self.memory}"
        return errand.admin.in_force.revision.memories.space(self.project, self.memory)

    def require_exact_project(self, errand: Errand) -> None:
        """Before a write, which would otherwise go to a new project that no caller is in."""
        projects = errand.admin.in_force.revision.projects
        for other in sorted(projects) if self.project not in projects else ():
            if other.casefold() == self.project.casefold():
                message = f"There is no project {quoted(self.project)}. Did you mean {quoted(other)}? Case counts."
                raise Refusal(Reason.INVALID_PARAMS, message)


class OneEntry(InMemory, kw_only=True):
    id: EntryId


class OneRun(InMemory, kw_only=True):
    """The arguments that name the working notes of one run."""

    run: ResourceName


class ReviewArguments(OneEntry, kw_only=True):
    verdict: Verdict
    reason: str = ""


class EntriesArguments(InMemory, kw_only=True):
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class ImportArguments(InMemory, kw_only=True):
    entries: Annotated[list[Incoming], msgspec.Meta(max_length=10_000)]
    from_project: ProjectName | None = None
    """Where they were exported. Confidential entries are taken only into that project."""
    dry_run: bool = False


class MemorySummary(msgspec.Struct):
    project: str
    memory: str
    entries: int
    proposals: int
    """Those that wait for a review."""
    curation: Curation


class MemoryList(msgspec.Struct):
    memories: list[MemorySummary]


class EntryInFull(msgspec.Struct):
    entry: Shown
    related: list[Shown]
    """The conflict or review that ended it, and its confirmations."""
    affected: list[Shown]
    """Of a proposal, the entries that it names."""


class EntryPage(msgspec.Struct):
    description: str
    rules: list[str]
    entries: list[Entry]
    """In the order in which this store took them."""
    next_page_token: str


async def list_memories(errand: Errand, _: Arguments) -> MemoryList:
    memories = errand.admin.in_force.revision.memories

    waiting = "count(*) FILTER (layer = 'proposal') - count(*) FILTER (layer = 'review')"

    def work(database: Database) -> MemoryList:
        with database.transaction() as cursor:
            counted = cursor.execute(
                f"SELECT project_id, memory, count(*), {waiting} FROM memories GROUP BY ALL"
            ).fetchall()
            others = cursor.execute("SELECT DISTINCT project_id, memory FROM documents").fetchall()
            due = curations(cursor)
        counts = {Place(*each): (0, 0) for each in (*others, *memories.declared) if each[0] != "*"}
        counts |= {Place(project, memory): (total, proposals) for project, memory, total, proposals in counted}
        return MemoryList(
            [MemorySummary(*place, *counts[place], due.get(place, NO_ENTRIES)) for place in sorted(counts)]
        )

    return await errand.admin.store.scan(work)


async def status(errand: Errand, chosen: InMemory) -> MemoryStatus:
    admin = errand.admin
    return await status_of(admin.store, chosen.space(errand), admin.limits, untrusted=True)


async def show(errand: Errand, chosen: OneEntry) -> EntryInFull:
    store, space = errand.admin.store, chosen.space(errand)
    if (row := await store.latest(MemoryRow, *space.place, chosen.id)) is None:
        raise no_such_entry(chosen.id)
    named = (
        each for change in row.entry().changes for each in (*change.ids, change.successor) if isinstance(each, str)
    )
    affected = await store.latest_of_each(MemoryRow, [(*space.place, each) for each in dict.fromkeys(named)])

    def work(shelf: Shelf) -> EntryInFull:
        got = with_related(shelf, row)
        return EntryInFull(got.entry, got.related, shelf.shown(list(filter(None, affected))))

    return await read(store, space, work)


async def review(errand: Errand, chosen: ReviewArguments) -> curation.Reviewed:
    scribe, principal = await _scribe(errand, chosen), errand.principal
    reason = await errand.inspected(chosen.reason)
    reviewed = await curation.decide(scribe, principal, errand.authorship, chosen.id, chosen.verdict, reason)
    await scribe.hand_over(errand.permit.changes)
    errand.permit.details.update(proposal=chosen.id, verdict=chosen.verdict)
    return reviewed


async def entries(errand: Errand, chosen: EntriesArguments) -> EntryPage:
    space = chosen.space(errand)

    def work(shelf: Shelf) -> EntryPage:
        rows = shelf.rows([shelf.here, ("position >= ?", int(chosen.page_token or 0))], "position", _PAGE_ENTRIES)
        token = str(rows[-1].position + 1) if len(rows) == _PAGE_ENTRIES else ""
        return EntryPage(space.declared.description, space.declared.rules, [row.entry() for row in rows], token)

    return await read(errand.admin.store, space, work)


async def take_in(errand: Errand, given: ImportArguments) -> Imported:
    given.require_exact_project(errand)
    scribe, checks = await _scribe(errand, given), errand.admin.in_force.revision.checks
    importer = Importer(scribe, checks, errand.authorship, is_own_project=given.from_project in (None, given.project))
    await importer.take(given.entries)
    if not (given.dry_run or importer.report.problems):
        await scribe.hand_over(errand.permit.changes)
        errand.permit.details["added"] = importer.report.added
    return importer.report


async def purge(errand: Errand, chosen: OneEntry) -> Purged:
    """A claim that says nothing any more is retracted too."""
    store, space = errand.admin.store, chosen.space(errand)
    key, scribe = (*space.place, chosen.id), Scribe(store, errand.admin.limits, space)
    # Held to the end, or a new successor could take over words that are about to be erased.
    with store.transaction() as hold:
        await hold.lock([lock_of(space.place)])
        row = await store.latest(MemoryRow, *key)
        if (entry := await target_of(store, MemoryRow, key, row, WHOLE_ENTRY)) is None:
            raise no_such_entry(chosen.id)
        targets = [entry, *await _copies(store, space.place, chosen.id)]
        if row and row.layer in (*CLAIM_LAYERS, "gap") and not await scribe.find(id_of_ending(row.id)):
            await scribe.amend(Amendment(ids=[row.id], reason="Purged."), errand.authorship)
            await scribe.hand_over(errand.permit.changes)
        return await erase(errand, chosen.project, targets, {MemoryRow.TABLE: f"{space.place}#{chosen.id}"})


async def _copies(store: Store, place: Place, entry_id: str) -> list[Target]:
    """Also in what a restore has set aside, which may have successors that the store no longer has."""
    in_memory = RowFilter([MemoryRow.TABLE], {"project_id": place.project, "memory": place.name})
    condition, values = in_memory.sql
    without_log = f"{condition} AND (id = ? OR layer <> 'log')"

    def every_row(database: Database) -> Iterator[MemoryRow]:
        yield from rows_in_database(database, MemoryRow, without_log, [*values, entry_id])
        yield from rows_in_files(store.folder.paths_set_aside(), MemoryRow, in_memory)

    async with store.chore:
        entries = await store.long_scan(lambda database: related_entries(entry_id, partial(every_row, database)))
    copies = [copy for entry in entries if entry.id == entry_id for copy in copies_of(entry, entries)]
    current = await store.latest_of_each(MemoryRow, [(*place, holder) for holder, _ in copies])
    return [
        Target(MemoryRow.TABLE, lookup_of(MemoryRow, *place, holder), row.position if row else NO_POSITION, edits)
        for (holder, edits), row in zip(copies, current, strict=True)
    ]


async def purge_notes(errand: Errand, chosen: OneRun) -> Purged:
    """Whoever wrote them, and also those that have expired."""
    place = chosen.space(errand).place
    of_run = RowFilter([NoteRow.TABLE], {"project_id": place.project, "memory": place.name, "run": chosen.run})
    lookups, last_position = await collect_from_every_file(
        errand.admin.store, NoteRow, of_run, lambda note: [note.lookup or b""]
    )
    if not lookups:
        raise Refusal(Reason.ENTRY_NOT_FOUND, f"{place} has no working notes of the run {quoted(chosen.run)}.")
    targets = [Target(NoteRow.TABLE, lookup, last_position, "body") for lookup in sorted(lookups)]
    return await erase(errand, chosen.project, targets, {NoteRow.TABLE: str(place)})


async def _scribe(errand: Errand, chosen: InMemory) -> Scribe:
    space = chosen.space(errand)
    await errand.permit.changes.lock([lock_of(space.place)])
    return Scribe(errand.admin.store, errand.admin.limits, space)


OPERATIONS = (
    Operation(
        "GET",
        "memories",
        READ_MEMORY,
        Arguments,
        list_memories,
        summary="List the memories, and which are due for curation",
    ),
    Operation(
        "GET",
        "memory/status",
        READ_MEMORY,
        InMemory,
        status,
        summary="Show a memory's size, duplicates, conflicts and proposals",
    ),
    Operation("GET", "memory/show", READ_MEMORY, OneEntry, show, summary="Show one entry of a memory"),
    Operation(
        "GET",
        "memory/entries",
        READ_MEMORY,
        EntriesArguments,
        entries,
        summary="Read all of a memory's entries, a page at a time",
    ),
    Operation(
        "POST",
        "memory/review",
        REVIEW_CURATION,
        ReviewArguments,
        review,
        summary="Approve or reject a proposed curation",
    ),
    Operation(
        "POST",
        "memory/import",
        IMPORT_MEMORY,
        ImportArguments,
        take_in,
        takes_files=True,
        stores=True,
        summary="Add entries that were written elsewhere, all or none",
    ),
    Operation("POST", "memory/purge", PURGE_MEMORY, OneEntry, purge, summary="Erase what an entry says"),
    Operation("POST", "memory/purge-notes", PURGE_MEMORY, OneRun, purge_notes, summary="Erase a run's working notes"),
)
