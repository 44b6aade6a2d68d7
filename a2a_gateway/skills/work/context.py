"""context.compile. It reads no clock and no search index, so the same stored state gives the same packet."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec

from a2a_gateway.policy.vocabulary import STORE, Action, Demand, store_entity
from a2a_gateway.skills.leases import LeaseRow
from a2a_gateway.skills.memory.asking import WithUntrusted, on_memory, space_of
from a2a_gateway.skills.memory.brief import BRIEF, MOST_RIGHTS
from a2a_gateway.skills.memory.spaces import DEFAULT_MEMORY
from a2a_gateway.skills.memory.unwritten import notice_if_unwritten
from a2a_gateway.skills.skill import Invocation, ProseSkill, ResourceName
from a2a_gateway.skills.work import roll
from a2a_gateway.skills.work.asking import AboutItem, ledger_of, on_item
from a2a_gateway.skills.work.evidence import standing_of
from a2a_gateway.skills.work.facts import Facts, facts_for
from a2a_gateway.skills.work.items import Event, Item, Spending, wrong_state
from a2a_gateway.skills.work.packet import Authority, Omitted, Packet, Piece, PieceType, filled
from a2a_gateway.text import timestamp

_GIT_STATE = ("head", "branch", "commits", "changed", "not_captured")
_MOST_DIFFS, _MOST_WORKERS = 200, 50


class Compile(AboutItem, kw_only=True):
    token_budget: Annotated[int, msgspec.Meta(ge=1, le=2_000_000)] = 8000
    memory: ResourceName = DEFAULT_MEMORY
    with_untrusted: WithUntrusted = False


class _Dossier:
    """An item with the events that count, as pieces."""

    def __init__(self, item: Item, events: dict[int, Event], lease: LeaseRow | None, spending: Spending) -> None:
        self.item, self.events, self.lease, self.spending = item, events, lease, spending
        self.required = events[item.requirement].content

    def piece(
        self, kind: PieceType, authority: Authority, number: int, content: dict[str, Any], part: str = ""
    ) -> Piece:
        event, source = self.events[number], f"work:{self.item.name}@{number}{part}"
        content = {"purged": True} if event.purged else content
        return Piece(
            type=kind, source=source, authority=authority, provenance=event.provenance.in_short(), content=content
        )

    def requirement(self) -> Piece:
        content = {name: each for name, each in self.required.items() if name != "budget"}
        content["approved_by"] = self.events[self.item.approval].provenance.author
        return self.piece("requirement", "approved", self.item.requirement, content)

    def ownership(self) -> Piece:
        """Whether a lease has run out is for the reader's clock to say."""
        item = self.item
        content: dict[str, Any] = {"checks": {each: standing_of(item, each) for each in item.checks}}
        if item.claim:
            by = self.events[item.claim].provenance
            content |= {"worker": None if by.is_untrusted else item.worker, "principal": by.author}
            content["held_until"] = timestamp(self.lease.expires_at) if self.lease and self.lease.expires_at else None
        if exhausted := self.spending.exhausted:
            content["budget_exhausted"] = exhausted
        if item.ended:
            content["ended"] = item.ended
        return Piece(type="ownership", source=f"work:{item.name}", authority="gateway", content=content)

    def progress(self) -> Iterator[Piece]:
        item, budget, spent = self.item, self.spending.budget, self.spending.spent
        if item.checkpoint:
            yield self.piece("checkpoint", "reported", item.checkpoint, self.events[item.checkpoint].content)
        for check, latest in sorted(item.evidence.items()):
            standing = standing_of(item, check)
            authority: Authority = "reported" if standing == "not_independent" else "independent"
            yield self.piece(
                "evidence", authority, latest.event, self.events[latest.event].content | {"standing": standing}
            )
        if budget:
            left = {unit: round(budget[unit] - spent[unit], 9) for unit in budget}
            content = {"budget": budget, "reported_as_spent": spent, "left": left}
            yield self.piece("budget", "approved", item.requirement, content)

    def checkout(self) -> tuple[list[Piece], list[Piece]]:
        """The git state with the ranges of code, and the diff by file."""
        if not (number := self.item.capture):
            return [], []
        captured = self.events[number].content
        state = [
            self.piece("git", "reported", number, {name: captured[name] for name in _GIT_STATE if name in captured})
        ]
        for each in captured.get("ranges", ()):
            part = f" {each['path']}#L{each['first_line']}-L{each['last_line']}"
            state.append(self.piece("code", "reported", number, each, part))
        files = filter(None, re.split(r"(?m)^(?=diff --git )", captured.get("diff", ""), maxsplit=_MOST_DIFFS))
        return state, [self.piece("diff", "reported", number, {"diff": each}, f" {_file_of(each)}") for each in files]


def _file_of(diff: str) -> str:
    """Git quotes a name that has odd characters."""
    return re.split(r' "?b/', diff.partition("\n")[0])[-1].removesuffix('"')[:200]


async def compile_packet(call: Invocation, request: Compile) -> Packet:
    ledger, space = ledger_of(call), space_of(call, request)
    item = await ledger.item(request.item)
    if not item.requirement:
        raise wrong_state(item.ended or "proposed", "The item has no approved requirement.")
    numbers = [item.requirement, item.approval, item.claim, item.checkpoint, item.capture]
    events = await ledger.events(item, [*numbers, *(each.event for each in item.evidence.values())])
    lease = await ledger.lease(item)
    is_void = lease and lease.token <= call.store.epoch.fence_floor  # It is from before a restore.
    dossier = _Dossier(item, events, None if is_void else lease, await ledger.spending(item))
    facts = Facts(omitted=[Omitted("fact", "not_permitted", 0, sources=[f"memory:{space.place}"])])
    if _may_read_memory(call):
        facts = await facts_for(call.store, space, dossier.required, untrusted=request.with_untrusted)
    is_named = _may_read_memory(call) and request.memory != DEFAULT_MEMORY
    notice = await notice_if_unwritten(call, space, BRIEF.action) if is_named else ""
    policy = await _policy(call, request, facts.omitted)
    claims = await _file_claims(call, facts.omitted, untrusted=request.with_untrusted)
    code, diffs = dossier.checkout()
    essentials = [dossier.requirement(), dossier.ownership()]
    packet = filled(
        Packet(
            item=item.name,
            revision=item.revision,
            pieces=essentials,
            omitted=facts.omitted,
            unknown=facts.unknown,
            token_budget=request.token_budget,
            notice=notice or msgspec.UNSET,
        ),
        [
            *dossier.progress(),
            *code[:1],
            *policy,
            *facts.lessons,
            *code[1:],
            *facts.close,
            *claims,
            *diffs,
            *facts.other,
        ],
    )
    # The name of a file or worker that was left out is its author's word too.
    listed = [*packet.pieces, *code, *diffs, *claims]
    call.handed.extend(piece.provenance.origin() for piece in listed if piece.provenance)
    return packet


async def _policy(call: Invocation, request: Compile, omitted: list[Omitted]) -> Sequence[Piece]:
    project, declared = call.principal.project, space_of(call, request).declared
    source = f"policy:{call.rights.revision}"
    rights = await call.rights.around(
        store_entity("WorkItem", project, request.item), store_entity("Memory", project, request.memory)
    )
    if more := len(rights[MOST_RIGHTS:]):
        omitted.append(Omitted("rights", "not_considered", more))
    contents: list[tuple[PieceType, dict[str, Any]]] = [
        ("rights", {"rights": msgspec.to_builtins(rights[:MOST_RIGHTS])})
    ]
    if _may_read_memory(call) and (declared.description or declared.rules):
        contents.insert(0, ("rules", {"description": declared.description, "working_rules": declared.rules}))
    return [Piece(type=kind, source=source, authority="policy", content=content) for kind, content in contents]


async def _file_claims(call: Invocation, omitted: list[Omitted], *, untrusted: bool) -> list[Piece]:
    """Of the workers that were alive when the last of them was heard from."""
    if Demand(roll.LIST_ACTION, STORE) not in call.granted:
        omitted.append(Omitted("file_claims", "not_permitted", 0))
        return []
    rows = await roll.alive_at(call.store, call.principal.project, None)
    workers = [worker for row in rows if (worker := row.worker()).paths]
    shown = [worker for worker in workers if untrusted or not worker.provenance.is_untrusted]
    if len(shown) < len(workers):
        omitted.append(Omitted("file_claims", "untrusted", len(workers) - len(shown)))
    if more := len(shown[_MOST_WORKERS:]):
        omitted.append(Omitted("file_claims", "not_considered", more))
    return [
        Piece(
            type="file_claims",
            source=f"worker:{each.name}",
            authority="reported",
            provenance=each.provenance.in_short(),
            content={"paths": each.paths},
        )
        for each in shown[:_MOST_WORKERS]
    ]


def _may_read_memory(call: Invocation) -> bool:
    return any(demand.action is BRIEF.action for demand in call.granted)


def _wishes(project: str, request: Compile) -> list[Demand]:
    """A packet is no way around the rules on its parts."""
    return [*on_memory(BRIEF.action, project, request), Demand(roll.LIST_ACTION, STORE)]


COMPILE = ProseSkill(
    Action("context.compile", "read", "WorkItem"),
    "Get all that you need to carry on with a work item, within a `token_budget`: requirement, ownership, last "
    "checkpoint, evidence, policy, git state, code and facts. Each piece has its `source` and `authority`; only "
    '"approved" and "policy" say what to do. What did not fit is listed.',
    {"item": "invoice-tax", "token_budget": 8000},
    Compile,
    Packet,
    on_item,
    compile_packet,
    _wishes,
)
