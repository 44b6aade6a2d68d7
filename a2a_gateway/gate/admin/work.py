"""Overseeing work items."""

from typing import Annotated

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.memory import ProjectName
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.gate.admin.purging import Purged, Target, collect_from_every_file, erase, target_of
from a2a_gateway.policy.vocabulary import APPROVE_WORK, PURGE_MEMORY, READ_WORK
from a2a_gateway.skills.retries import RetryRow
from a2a_gateway.skills.skill import Counter
from a2a_gateway.skills.work import planning, reads
from a2a_gateway.skills.work.asking import NameToken, Recorded
from a2a_gateway.skills.work.items import Event, EventRow, Item, ItemName, ItemRow, Ledger, ShortName, State
from a2a_gateway.skills.work.roll import WorkerRow
from a2a_gateway.store.salvage import RowFilter
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.text import quoted

_PAGE_EVENTS, _MOST_WAITING = 20, 100


class InProject(Arguments, kw_only=True):
    project: ProjectName = "default"

    def ledger(self, errand: Errand) -> Ledger:
        return Ledger(errand.admin.store, errand.permit.changes, self.project)


class ListArguments(InProject, kw_only=True):
    state: State | None = None
    """Default: all that have not ended."""
    page_token: NameToken = ""


class OneItem(InProject, kw_only=True):
    item: ItemName

    def ledger(self, errand: Errand) -> Ledger:
        errand.permit.details["item"] = f"{self.project}/{self.item}"
        return super().ledger(errand)


class ShowArguments(OneItem, kw_only=True):
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class OneEvent(OneItem, kw_only=True):
    event: Counter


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


async def _summary(ledger: Ledger, item: Item) -> reads.ItemSummary:
    """Agents are not shown a unit that nobody approved, since its name may be a stranger's word."""
    summary, _ = await reads.summary_of(ledger, item, untrusted=True)
    budgeted = {unit.lower() for unit in summary.budget}
    summary.spent |= {unit: amount for unit, amount in item.spent.items() if unit.lower() not in budgeted}
    return summary


async def list_items(errand: Errand, chosen: ListArguments) -> reads.Items:
    ledger = chosen.ledger(errand)
    items, token = await reads.items_after(ledger.store, chosen.project, chosen.state, chosen.page_token)
    summaries = [await _summary(ledger, item) for item in items]
    return reads.Items([each for each in summaries if chosen.state in (None, each.state)], token)


async def awaiting(errand: Errand, _: Arguments) -> AwaitingApproval:
    newest = "SELECT max(position) FROM work_items GROUP BY lookup HAVING arg_max(is_proposed, position) ORDER BY 1"
    rows = await errand.admin.store.select(
        ItemRow, f"WHERE position IN ({newest} LIMIT ?) ORDER BY position", [_MOST_WAITING]
    )
    return AwaitingApproval([Awaiting(row.project_id, row.name, row.item().proposed) for row in rows])


async def show(errand: Errand, chosen: ShowArguments) -> ItemInFull:
    ledger = chosen.ledger(errand)
    item = await ledger.item(chosen.item)
    summary = await _summary(ledger, item)
    defined = await ledger.events(item, [item.requirement, item.proposed])
    page = await reads.events_before(ledger, item, chosen.page_token, _PAGE_EVENTS)
    return ItemInFull(
        summary, defined.get(item.requirement), defined.get(item.proposed), page.events, page.next_page_token
    )


async def approve(errand: Errand, chosen: OneEvent) -> Recorded:
    return await planning.approve_as(
        errand.principal, errand.authorship, chosen.ledger(errand), chosen.item, chosen.event
    )


async def cancel(errand: Errand, chosen: CancelArguments) -> Recorded:
    reason = await errand.inspected(chosen.reason)
    return await planning.cancel_as(errand.authorship, chosen.ledger(errand), chosen.item, reason)


async def purge(errand: Errand, chosen: OneEvent) -> Purged:
    """A requirement that says nothing any more no longer waits for approval."""
    ledger = chosen.ledger(errand)
    await ledger.lock(chosen.item)
    key = chosen.project, chosen.item, str(chosen.event)
    content = await target_of(ledger.store, EventRow, key, await ledger.store.latest(EventRow, *key), "content")
    if content is None:
        await ledger.item(chosen.item)
        raise Refusal(Reason.WORK_NOT_FOUND, f"The work item {chosen.item} has no event {chosen.event}.")
    if (item := await ledger.find(chosen.item)) and item.proposed == chosen.event:
        ledger.save(msgspec.structs.replace(item, proposed=0))
    return await erase(errand, chosen.project, [content], {EventRow.TABLE: "{}/{}@{}".format(*key)})


async def purge_worker(errand: Errand, chosen: OneWorker) -> Purged:
    """The worker keeps its items. The results that are kept for retries quote its paths where they overlapped."""
    store, changes, key = errand.admin.store, errand.permit.changes, (chosen.project, chosen.worker)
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

    def lookup_if_it_quotes_a_path(retry: RetryRow) -> list[bytes]:
        return [retry.lookup or b""] if any(path in retry.result for path in paths) else []

    with_overlaps = RowFilter([RetryRow.TABLE], {"project_id": chosen.project}, {"result": '"overlaps":[{'})
    retries, last_retry = await collect_from_every_file(store, RetryRow, with_overlaps, lookup_if_it_quotes_a_path)
    targets = [Target(WorkerRow.TABLE, lookup, last_row, 'body.about="" body.paths=[]')]
    targets += (Target(RetryRow.TABLE, retry, last_retry, "result.overlaps=[]") for retry in sorted(retries))
    return await erase(errand, chosen.project, targets, {WorkerRow.TABLE: "/".join(key)})


OPERATIONS = (
    Operation("GET", "work", READ_WORK, ListArguments, list_items, summary="List a project's work items"),
    Operation(
        "GET",
        "work/awaiting",
        READ_WORK,
        Arguments,
        awaiting,
        summary="List the oldest requirements that wait for approval",
    ),
    Operation("GET", "work/show", READ_WORK, ShowArguments, show, summary="Show a work item with its events"),
    Operation("POST", "work/approve", APPROVE_WORK, OneEvent, approve, summary="Approve a proposed requirement"),
    Operation(
        "POST", "work/cancel", APPROVE_WORK, CancelArguments, cancel, summary="End a work item without completing it"
    ),
    Operation("POST", "work/purge", PURGE_MEMORY, OneEvent, purge, summary="Erase what one event of a work item says"),
    Operation(
        "POST",
        "work/purge-worker",
        PURGE_MEMORY,
        OneWorker,
        purge_worker,
        summary="Erase a worker's description and file claims",
    ),
)
