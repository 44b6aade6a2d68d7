"""Overseeing work items."""

from typing import Annotated

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.admin.memory import ProjectName
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments
from a2a_gateway.admin.purge import Purged, PurgeTarget, collect_from_every_file, erase, target_of
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import APPROVE_WORK, PURGE_MEMORY, READ_WORK
from a2a_gateway.skills.idempotency import IdempotencyRow
from a2a_gateway.skills.skill import SafeInteger
from a2a_gateway.skills.work import planning, reads
from a2a_gateway.skills.work.inputs import NameToken, Recorded
from a2a_gateway.skills.work.items import (
    Event,
    ItemName,
    ItemState,
    ShortName,
    WorkEventRow,
    WorkItem,
    WorkItemRow,
    WorkItemStore,
)
from a2a_gateway.skills.work.worker_registry import WorkerRow
from a2a_gateway.store.recovery.salvage import RowFilter
from a2a_gateway.store.tables import lookup_of

_PAGE_EVENTS, _MOST_WAITING = 20, 100


class InProject(Arguments, kw_only=True):
    project: ProjectName = "default"

    def item_store(self, context: AdminContext) -> WorkItemStore:
        return WorkItemStore(context.admin.store, context.permit.changes, self.project)


class ListArguments(InProject, kw_only=True):
    state: ItemState | None = None
    """Default: all that have not ended."""
    page_token: NameToken = ""


class OneItem(InProject, kw_only=True):
    item: ItemName

    def item_store(self, context: AdminContext) -> WorkItemStore:
        context.permit.details["item"] = f"{self.project}/{self.item}"
        return super().item_store(context)


class ShowArguments(OneItem, kw_only=True):
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class OneEvent(OneItem, kw_only=True):
    event: SafeInteger


class OneWorker(InProject, kw_only=True):
    """The arguments that name a worker, live or not."""

    worker: ShortName


class CancelArguments(OneItem, kw_only=True):
    reason: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=4000)]


class ItemInFull(msgspec.Struct):
    summary: reads.ItemSummary
    requirement: Event | None
    proposed: Event | None
    """A requirement that waits for approval."""
    events: list[Event]
    """Newest first."""
    next_page_token: str


class Awaiting(msgspec.Struct):
    project: str
    item: str
    event: int


class AwaitingApproval(msgspec.Struct):
    items: list[Awaiting]


async def _summary(item_store: WorkItemStore, item: WorkItem) -> reads.ItemSummary:
    """Agents are not shown a unit that nobody approved, since its name may be a stranger's word."""
    summary, _ = await reads.summary_of(item_store, item, untrusted=True)
    budgeted = {unit.lower() for unit in summary.budget}
    summary.spent |= {unit: amount for unit, amount in item.spent.items() if unit.lower() not in budgeted}
    return summary


async def list_items(context: AdminContext, chosen: ListArguments) -> reads.Items:
    item_store = chosen.item_store(context)
    items, token = await reads.items_after(item_store.store, chosen.project, chosen.state, chosen.page_token)
    summaries = [await _summary(item_store, item) for item in items]
    return reads.Items([each for each in summaries if chosen.state in (None, each.state)], token)


async def awaiting(context: AdminContext, _: Arguments) -> AwaitingApproval:
    newest = "SELECT max(position) FROM work_items GROUP BY lookup HAVING arg_max(is_proposed, position) ORDER BY 1"
    rows = await context.admin.store.select(
        WorkItemRow, f"WHERE position IN ({newest} LIMIT ?) ORDER BY position", [_MOST_WAITING]
    )
    return AwaitingApproval([Awaiting(row.project_id, row.name, row.item().proposed) for row in rows])


async def show(context: AdminContext, chosen: ShowArguments) -> ItemInFull:
    item_store = chosen.item_store(context)
    item = await item_store.item(chosen.item)
    summary = await _summary(item_store, item)
    defined = await item_store.events(item, [item.requirement, item.proposed])
    page = await reads.events_before(item_store, item, chosen.page_token, _PAGE_EVENTS)
    return ItemInFull(
        summary, defined.get(item.requirement), defined.get(item.proposed), page.events, page.next_page_token
    )


async def approve(context: AdminContext, chosen: OneEvent) -> Recorded:
    return await planning.approve_as(
        context.principal, context.authorship, chosen.item_store(context), chosen.item, chosen.event
    )


async def cancel(context: AdminContext, chosen: CancelArguments) -> Recorded:
    reason = await context.inspected(chosen.reason)
    return await planning.cancel_as(context.authorship, chosen.item_store(context), chosen.item, reason)


async def purge(context: AdminContext, chosen: OneEvent) -> Purged:
    """A requirement that says nothing any more no longer waits for approval."""
    item_store = chosen.item_store(context)
    await item_store.lock(chosen.item)
    key = chosen.project, chosen.item, str(chosen.event)
    content = await target_of(
        item_store.store, WorkEventRow, key, await item_store.store.latest(WorkEventRow, *key), "content"
    )
    if content is None:
        await item_store.item(chosen.item)
        raise Refusal(Reason.WORK_NOT_FOUND, f"The work item {chosen.item} has no event {chosen.event}.")
    if (item := await item_store.find(chosen.item)) and item.proposed == chosen.event:
        item_store.save(msgspec.structs.replace(item, proposed=0))
    return await erase(context, chosen.project, [content], {WorkEventRow.TABLE: "{}/{}@{}".format(*key)})


async def purge_worker(context: AdminContext, chosen: OneWorker) -> Purged:
    """The worker keeps its items. The results that are kept for retries quote its paths where they overlapped."""
    store, changes, key = context.admin.store, context.permit.changes, (chosen.project, chosen.worker)
    lookup = lookup_of(WorkerRow, *key)
    await changes.lock([lookup])
    its_rows = RowFilter([WorkerRow.TABLE], {"project_id": chosen.project, "name": chosen.worker})
    reports, last_row = await collect_from_every_file(
        store, WorkerRow, its_rows, lambda row: [frozenset(row.worker().paths)]
    )
    if not reports:
        raise Refusal(Reason.WORKER_NOT_FOUND, f"The store has nothing of a worker {quoted(chosen.worker)}.")
    if current := await store.latest(WorkerRow, *key):
        cleared = msgspec.structs.replace(current.worker(), about="", paths=[])
        changes.add(msgspec.structs.replace(current, body=msgspec.json.encode(cleared)))
    paths = {msgspec.json.encode(path) for reported in reports for path in reported}

    def lookup_if_it_quotes_a_path(retry: IdempotencyRow) -> list[bytes]:
        return [retry.lookup or b""] if any(path in retry.result for path in paths) else []

    with_overlaps = RowFilter([IdempotencyRow.TABLE], {"project_id": chosen.project}, {"result": '"overlaps":[{'})
    retries, last_retry = await collect_from_every_file(
        store, IdempotencyRow, with_overlaps, lookup_if_it_quotes_a_path
    )
    targets = [PurgeTarget(WorkerRow.TABLE, lookup, last_row, 'body.about="" body.paths=[]')]
    targets += (PurgeTarget(IdempotencyRow.TABLE, retry, last_retry, "result.overlaps=[]") for retry in sorted(retries))
    return await erase(context, chosen.project, targets, {WorkerRow.TABLE: "/".join(key)})


OPERATIONS = (
    AdminOperation("GET", "work", READ_WORK, ListArguments, list_items, summary="List a project's work items"),
    AdminOperation(
        "GET",
        "work/awaiting",
        READ_WORK,
        Arguments,
        awaiting,
        summary="List the oldest requirements that wait for approval",
    ),
    AdminOperation("GET", "work/show", READ_WORK, ShowArguments, show, summary="Show a work item with its events"),
    AdminOperation("POST", "work/approve", APPROVE_WORK, OneEvent, approve, summary="Approve a proposed requirement"),
    AdminOperation(
        "POST", "work/cancel", APPROVE_WORK, CancelArguments, cancel, summary="End a work item without completing it"
    ),
    AdminOperation(
        "POST", "work/purge", PURGE_MEMORY, OneEvent, purge, summary="Erase what one event of a work item says"
    ),
    AdminOperation(
        "POST",
        "work/purge-worker",
        PURGE_MEMORY,
        OneWorker,
        purge_worker,
        summary="Erase a worker's description and file claims",
    ),
)
