"""Looking after the agents' memories."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments
from a2a_gateway.admin.purge import NO_POSITION, Purged, PurgeTarget, collect_from_every_file, erase, target_of
from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import IMPORT_MEMORY, PURGE_MEMORY, READ_MEMORY, REVIEW_CURATION
from a2a_gateway.skills.memory import curation
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryConfig, MemoryId
from a2a_gateway.skills.memory.entries import (
    CLAIM_LAYERS,
    Amendment,
    Entry,
    EntryId,
    MemoryRow,
    ReviewVerdict,
    Shown,
    id_of_ending,
    no_such_entry,
)
from a2a_gateway.skills.memory.importer import EntryToImport, Imported, MemoryImporter
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.skills.memory.purge_copies import WHOLE_ENTRY, copies_of, related_entries
from a2a_gateway.skills.memory.reader import MemoryReader, read
from a2a_gateway.skills.memory.reads import with_related
from a2a_gateway.skills.memory.status import NO_ENTRIES, Curation, MemoryStatus, curations, status_of
from a2a_gateway.skills.memory.writer import MemoryWriter, lock_of
from a2a_gateway.skills.skill import ResourceName
from a2a_gateway.store.database import Database
from a2a_gateway.store.recovery.salvage import RowFilter, rows_in_database, rows_in_files
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import lookup_of

ProjectName = Annotated[str, msgspec.Meta(pattern=rf"\A{NAME_PATTERN.pattern}\Z", description="A project's name.")]
_PAGE_ENTRIES = 1000


class InMemory(Arguments, kw_only=True):
    project: ProjectName = "default"
    memory: ResourceName = DEFAULT_MEMORY

    def config(self, context: AdminContext) -> MemoryConfig:
        context.permit.details["memory"] = f"{self.project}/{self.memory}"
        return context.admin.in_force.revision.memories.config(self.project, self.memory)

    def require_exact_project(self, context: AdminContext) -> None:
        """Before a write, which would otherwise go to a new project that no caller is in."""
        projects = context.admin.in_force.revision.projects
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
    verdict: ReviewVerdict
    reason: str = ""


class EntriesArguments(InMemory, kw_only=True):
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class ImportArguments(InMemory, kw_only=True):
    entries: Annotated[list[EntryToImport], msgspec.Meta(max_length=10_000)]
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


async def list_memories(context: AdminContext, _: Arguments) -> MemoryList:
    memories = context.admin.in_force.revision.memories

    waiting = "count(*) FILTER (layer = 'proposal') - count(*) FILTER (layer = 'review')"

    def work(database: Database) -> MemoryList:
        with database.transaction() as cursor:
            counted = cursor.execute(
                f"SELECT project_id, memory, count(*), {waiting} FROM memories GROUP BY ALL"
            ).fetchall()
            others = cursor.execute("SELECT DISTINCT project_id, memory FROM documents").fetchall()
            due = curations(cursor)
        counts = {MemoryId(*each): (0, 0) for each in (*others, *memories.declared) if each[0] != "*"}
        counts |= {MemoryId(project, memory): (total, proposals) for project, memory, total, proposals in counted}
        return MemoryList(
            [
                MemorySummary(*memory_id, *counts[memory_id], due.get(memory_id, NO_ENTRIES))
                for memory_id in sorted(counts)
            ]
        )

    return await context.admin.store.scan(work)


async def status(context: AdminContext, chosen: InMemory) -> MemoryStatus:
    admin = context.admin
    return await status_of(admin.store, chosen.config(context), admin.limits, untrusted=True)


async def show(context: AdminContext, chosen: OneEntry) -> EntryInFull:
    store, config = context.admin.store, chosen.config(context)
    if (row := await store.latest(MemoryRow, *config.memory_id, chosen.id)) is None:
        raise no_such_entry(chosen.id)
    named = (
        each for change in row.entry().changes for each in (*change.ids, change.successor) if isinstance(each, str)
    )
    affected = await store.latest_of_each(MemoryRow, [(*config.memory_id, each) for each in dict.fromkeys(named)])

    def work(reader: MemoryReader) -> EntryInFull:
        got = with_related(reader, row)
        return EntryInFull(got.entry, got.related, reader.shown(list(filter(None, affected))))

    return await read(store, config, work)


async def review(context: AdminContext, chosen: ReviewArguments) -> curation.Reviewed:
    writer, principal = await _writer(context, chosen), context.principal
    reason = await context.inspected(chosen.reason)
    reviewed = await curation.decide(writer, principal, context.authorship, chosen.id, chosen.verdict, reason)
    await writer.add_to(context.permit.changes)
    context.permit.details.update(proposal=chosen.id, verdict=chosen.verdict)
    return reviewed


async def entries(context: AdminContext, chosen: EntriesArguments) -> EntryPage:
    config = chosen.config(context)

    def work(reader: MemoryReader) -> EntryPage:
        rows = reader.rows([reader.here, ("position >= ?", int(chosen.page_token or 0))], "position", _PAGE_ENTRIES)
        token = str(rows[-1].position + 1) if len(rows) == _PAGE_ENTRIES else ""
        return EntryPage(config.declared.description, config.declared.rules, [row.entry() for row in rows], token)

    return await read(context.admin.store, config, work)


async def take_in(context: AdminContext, given: ImportArguments) -> Imported:
    given.require_exact_project(context)
    writer, checks = await _writer(context, given), context.admin.in_force.revision.checks
    importer = MemoryImporter(
        writer, checks, context.authorship, is_own_project=given.from_project in (None, given.project)
    )
    await importer.take(given.entries)
    if not (given.dry_run or importer.report.problems):
        await writer.add_to(context.permit.changes)
        context.permit.details["added"] = importer.report.added
    return importer.report


async def purge(context: AdminContext, chosen: OneEntry) -> Purged:
    """A claim that says nothing any more is retracted too."""
    store, config = context.admin.store, chosen.config(context)
    key, writer = (*config.memory_id, chosen.id), MemoryWriter(store, context.admin.limits, config)
    # Held to the end, or a new successor could take over words that are about to be erased.
    with store.transaction() as hold:
        await hold.lock([lock_of(config.memory_id)])
        row = await store.latest(MemoryRow, *key)
        if (entry := await target_of(store, MemoryRow, key, row, WHOLE_ENTRY)) is None:
            raise no_such_entry(chosen.id)
        targets = [entry, *await _copies(store, config.memory_id, chosen.id)]
        if row and row.layer in (*CLAIM_LAYERS, "gap") and not await writer.find(id_of_ending(row.id)):
            await writer.amend(Amendment(ids=[row.id], reason="Purged."), context.authorship)
            await writer.add_to(context.permit.changes)
        return await erase(context, chosen.project, targets, {MemoryRow.TABLE: f"{config.memory_id}#{chosen.id}"})


async def _copies(store: Store, memory_id: MemoryId, entry_id: str) -> list[PurgeTarget]:
    """Also in what a restore has set aside, which may have successors that the store no longer has."""
    in_memory = RowFilter([MemoryRow.TABLE], {"project_id": memory_id.project, "memory": memory_id.name})
    condition, values = in_memory.sql
    without_log = f"{condition} AND (id = ? OR layer <> 'log')"

    def every_row(database: Database) -> Iterator[MemoryRow]:
        yield from rows_in_database(database, MemoryRow, without_log, [*values, entry_id])
        yield from rows_in_files(store.folder.paths_set_aside(), MemoryRow, in_memory)

    async with store.maintenance_lock:
        entries = await store.long_scan(lambda database: related_entries(entry_id, partial(every_row, database)))
    copies = [copy for entry in entries if entry.id == entry_id for copy in copies_of(entry, entries)]
    current = await store.latest_of_each(MemoryRow, [(*memory_id, holder) for holder, _ in copies])
    return [
        PurgeTarget(
            MemoryRow.TABLE, lookup_of(MemoryRow, *memory_id, holder), row.position if row else NO_POSITION, edits
        )
        for (holder, edits), row in zip(copies, current, strict=True)
    ]


async def purge_notes(context: AdminContext, chosen: OneRun) -> Purged:
    """Whoever wrote them, and also those that have expired."""
    memory_id = chosen.config(context).memory_id
    of_run = RowFilter([NoteRow.TABLE], {"project_id": memory_id.project, "memory": memory_id.name, "run": chosen.run})
    lookups, last_position = await collect_from_every_file(
        context.admin.store, NoteRow, of_run, lambda note: [note.lookup or b""]
    )
    if not lookups:
        raise Refusal(Reason.ENTRY_NOT_FOUND, f"{memory_id} has no working notes of the run {quoted(chosen.run)}.")
    targets = [PurgeTarget(NoteRow.TABLE, lookup, last_position, "body") for lookup in sorted(lookups)]
    return await erase(context, chosen.project, targets, {NoteRow.TABLE: str(memory_id)})


async def _writer(context: AdminContext, chosen: InMemory) -> MemoryWriter:
    config = chosen.config(context)
    await context.permit.changes.lock([lock_of(config.memory_id)])
    return MemoryWriter(context.admin.store, context.admin.limits, config)


OPERATIONS = (
    AdminOperation(
        "GET",
        "memories",
        READ_MEMORY,
        Arguments,
        list_memories,
        summary="List the memories, and which are due for curation",
    ),
    AdminOperation(
        "GET",
        "memory/status",
        READ_MEMORY,
        InMemory,
        status,
        summary="Show a memory's size, duplicates, conflicts and proposals",
    ),
    AdminOperation("GET", "memory/show", READ_MEMORY, OneEntry, show, summary="Show one entry of a memory"),
    AdminOperation(
        "GET",
        "memory/entries",
        READ_MEMORY,
        EntriesArguments,
        entries,
        summary="Read all of a memory's entries, a page at a time",
    ),
    AdminOperation(
        "POST",
        "memory/review",
        REVIEW_CURATION,
        ReviewArguments,
        review,
        summary="Approve or reject a proposed curation",
    ),
    AdminOperation(
        "POST",
        "memory/import",
        IMPORT_MEMORY,
        ImportArguments,
        take_in,
        takes_files=True,
        stores=True,
        summary="Add entries that were written elsewhere, all or none",
    ),
    AdminOperation("POST", "memory/purge", PURGE_MEMORY, OneEntry, purge, summary="Erase what an entry says"),
    AdminOperation(
        "POST", "memory/purge-notes", PURGE_MEMORY, OneRun, purge_notes, summary="Erase a run's working notes"
    ),
)
