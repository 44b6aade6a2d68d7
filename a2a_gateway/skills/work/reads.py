"""work.get, work.list and work.history."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

import msgspec

from a2a_gateway.policy.vocabulary import Action
from a2a_gateway.skills.memory.asking import WithUntrusted
from a2a_gateway.skills.skill import Input, Invocation, ProseSkill, on_the_store
from a2a_gateway.skills.work.asking import GET_ACTION, AboutItem, demand_on, ledger_of, on_item
from a2a_gateway.skills.work.evidence import Standing, standing_of
from a2a_gateway.skills.work.items import Event, Item, ItemRow, Ledger, State
from a2a_gateway.store.store import Store
from a2a_gateway.text import timestamp

_ITEMS_AT_ONCE = 100


class Holder(msgspec.Struct):
    worker: str
    principal: str
    expires_at: str


class ItemSummary(msgspec.Struct, kw_only=True):
    item: str
    title: str | None
    """Left out if it is untrusted, unless that was asked for."""
    untrusted: bool
    """Whether its requirement is."""
    state: State
    revision: int
    requirement: int | None
    """The event that defined the approved one."""
    proposed: int | None
    """The event of one that waits for approval."""
    holder: Holder | None
    checks: dict[str, Standing]
    has_checkpoint: bool


class GetItem(AboutItem, kw_only=True):
    with_untrusted: WithUntrusted = False


class ListItems(Input, kw_only=True):
    state: State | None = None
    with_untrusted: WithUntrusted = False
    page_token: Annotated[str, msgspec.Meta(max_length=128)] = ""


class Items(msgspec.Struct):
    items: list[ItemSummary]
    next_page_token: str
    """A page can be short, or empty, and still not be the last."""


class History(AboutItem, kw_only=True):
    page_size: Annotated[int, msgspec.Meta(ge=1, le=20)] = 10
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class Events(msgspec.Struct):
    events: list[Event]
    next_page_token: str


async def summary_of(ledger: Ledger, item: Item, *, untrusted: bool) -> tuple[ItemSummary, Event | None]:
    """With the event that its title is from."""
    lease, events = await asyncio.gather(
        ledger.lease(item), ledger.events(item, [item.requirement or item.proposed or 1, item.claim])
    )
    definition, state, holder = events.get(item.requirement or item.proposed or 1), ledger.state_of(item, lease), None
    is_untrusted = bool(definition and definition.provenance.is_untrusted)
    if is_untrusted and not untrusted:
        definition = None
    if lease and state == "claimed" and item.claim in events:
        holder = Holder(item.worker, events[item.claim].provenance.author, timestamp(lease.expires_at))
    summary = ItemSummary(
        item=item.name,
        title=definition.content.get("title") if definition else None,
        untrusted=is_untrusted,
        state=state,
        revision=item.revision,
        requirement=item.requirement or None,
        proposed=item.proposed or None,
        holder=holder,
        checks={check: standing_of(item, check) for check in item.checks},
        has_checkpoint=bool(item.checkpoint),
    )
    return summary, definition


async def items_after(store: Store, project: str, state: State | None, name: str) -> tuple[Sequence[Item], str]:
    """Those that can be in this state, or with none those that have not ended; and the next page's token."""
    newest = """SELECT max(position) FROM work_items WHERE project_id = ? AND name > ?
                GROUP BY name HAVING arg_max(ended, position) = ? ORDER BY name LIMIT ?"""
    values = [project, name, state if state in ("done", "cancelled") else "", _ITEMS_AT_ONCE + 1]
    rows = await store.select(ItemRow, f"WHERE position IN ({newest}) ORDER BY name", values)
    page = rows[:_ITEMS_AT_ONCE]
    return [row.item() for row in page], page[-1].name if len(rows) > len(page) else ""


async def events_before(ledger: Ledger, item: Item, page_token: str, most: int) -> Events:
    first = min(int(page_token or item.events), item.events)
    numbers = range(first, max(first - most, 0), -1)
    events = await ledger.events(item, numbers)
    return Events([events[each] for each in numbers if each in events], str(first - most) if first > most else "")


async def get(call: Invocation, request: GetItem) -> ItemSummary:
    ledger = ledger_of(call)
    summary, definition = await summary_of(ledger, await ledger.item(request.item), untrusted=request.with_untrusted)
    call.handed.extend([definition.provenance.origin()] if definition else [])
    return summary


async def list_items(call: Invocation, request: ListItems) -> Items:
    ledger, listed = ledger_of(call), []
    items, token = await items_after(call.store, ledger.project, request.state, request.page_token)
    for item in items:
        await asyncio.sleep(0)
        if call.rights.permits(demand_on(GET_ACTION, ledger.project, item.name)):
            summary, definition = await summary_of(ledger, item, untrusted=request.with_untrusted)
            if request.state in (None, summary.state):
                listed.append(summary)
                call.handed.extend([definition.provenance.origin()] if definition else [])
    return Items(listed, token)


async def history(call: Invocation, request: History) -> Events:
    ledger = ledger_of(call)
    page = await events_before(ledger, await ledger.item(request.item), request.page_token, request.page_size)
    call.handed.extend(event.provenance.origin() for event in page.events)
    return page


GET = ProseSkill(
    GET_ACTION,
    "See a work item's state, revision and holder, and how each required check stands.",
    {"item": "invoice-tax"},
    GetItem,
    ItemSummary,
    on_item,
    get,
)
LIST = ProseSkill(
    Action("work.list", "read", "Agent"),
    'List the work items that you may see: those that have not ended, or those in one `state`, such as "open".',
    {"state": "open"},
    ListItems,
    Items,
    on_the_store,
    list_items,
)
HISTORY = ProseSkill(
    Action("work.history", "read", "WorkItem"),
    "Read all that has happened to a work item, newest first: definitions, claims, checkpoints, captures, evidence.",
    {"item": "invoice-tax"},
    History,
    Events,
    on_item,
    history,
)
