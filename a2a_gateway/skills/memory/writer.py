"""The memory writer enforces the rules for every write, whether an agent, a curation or an import makes it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.skills.authors import Authorship, require_trusted
from a2a_gateway.skills.memory.claim_evidence import require_support, unsupported
from a2a_gateway.skills.memory.config import MemoryConfig, MemoryId
from a2a_gateway.skills.memory.documents import DocumentRow, lines_cited
from a2a_gateway.skills.memory.entries import (
    CLAIM_LAYERS,
    Amendment,
    Entry,
    EntryContent,
    MemoryRow,
    Successor,
    id_of_ending,
    new_id,
    no_such_entry,
    recast,
)
from a2a_gateway.skills.memory.reader import MemoryReader, read
from a2a_gateway.skills.memory.times import between, require_past, span_of
from a2a_gateway.skills.skill import check_size
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import lookup_for, lookup_of
from a2a_gateway.store.transaction import Transaction

_AT_ONCE = 1000


def lock_of(memory_id: MemoryId) -> bytes:
    """Return a memory's lock. A write needs it to end or confirm an entry, or to add to a layer that has a limit."""
    return lookup_of(MemoryRow, *memory_id)


def growth_of(entries: Iterable[EntryContent], known: Mapping[str, EntryContent | None]) -> Counter[tuple[str, bool]]:
    """Return the bytes of knowledge and the number of gaps that entries add, by layer and by whether untrusted.

    A conflict takes away the entry that it ends, which is found in `known`.
    """
    growth: Counter[tuple[str, bool]] = Counter()
    for each in entries:
        ended = known.get(each.about or "") if each.layer == "conflict" else None
        entry = ended or each
        amount = entry.weight if entry.layer == "knowledge" else entry.layer == "gap"
        provenance = getattr(entry, "provenance", None)  # An entry that is still to be imported may have none.
        growth[entry.layer, bool(provenance and provenance.is_untrusted)] += -amount if ended else amount
    return growth


class MemoryWriter:
    """Validates new entries for one memory and adds them to a transaction together.

    Each drafted entry sees those drafted before it.
    """

    def __init__(self, store: Store, limits: Limits, config: MemoryConfig) -> None:
        self.store, self.limits, self.config = store, limits, config
        self.drafted: list[Entry] = []
        self._known: dict[str, Entry | None] = {}

    async def look_up(self, ids: Iterable[str]) -> None:
        """Load these entries in batches, so that later calls of `find` need no query."""
        unknown = [each for each in dict.fromkeys(ids) if each not in self._known]
        for wanted in (unknown[first : first + _AT_ONCE] for first in range(0, len(unknown), _AT_ONCE)):
            rows = await self.store.latest_of_each(MemoryRow, [(*self.config.memory_id, each) for each in wanted])
            self._known |= {each: row.entry() if row else None for each, row in zip(wanted, rows, strict=True)}

    async def find(self, entry_id: str) -> Entry | None:
        await self.look_up([entry_id, id_of_ending(entry_id)])
        return self._known[entry_id]

    async def current(self, entry_id: str, layers: Sequence[str], what: str) -> Entry:
        """Return an entry of one of these layers, or refuse if it is missing or has ended."""
        entry = await self.find(entry_id)
        if entry is None or entry.layer not in layers:
            raise no_such_entry(entry_id, what)
        if ending := self._known[id_of_ending(entry_id)]:
            how = ending.verdict or (f"superseded by {ending.successor}" if ending.successor else "retracted")
            metadata = {"successor": ending.successor} if ending.successor else {}
            raise Refusal(Reason.ENTRY_ENDED, f"The {what} {entry_id} is already {how}.", metadata=metadata)
        return entry

    def draft(self, entry: Entry) -> Entry:
        """Check an entry's dates and size, and queue it for `add_to`."""
        for when in filter(None, (entry.happened_at, entry.until, entry.provenance.recorded_at)):
            require_past(when)
        between(entry.happened_at, entry.until)
        limit = "proposal_bytes" if entry.layer == "proposal" else "entry_bytes"
        check_size(f"The {entry.layer} entry", recast(entry, EntryContent), self.limits, limit)
        self.drafted.append(entry)
        self._known[entry.id] = entry
        return entry

    async def claim(self, entry: Entry) -> Entry:
        """Check a claim's evidence and draft it.

        A claim is no more trusted, and no less confidential, than its evidence.
        """
        cited = []
        await self.look_up(form for each in entry.evidence for form in (each, id_of_ending(each)))
        for citation in dict.fromkeys(entry.evidence):
            if (source := await self._cited_evidence(citation)) is None:
                message = f"The evidence {quoted(citation)} is no claim, log or passage here, or was retracted."
                raise unsupported(message, "evidence")
            entry.confidential |= source.confidential
            if source.provenance.is_untrusted:
                entry.provenance = entry.provenance.distrusted()
            cited.append(source)
        require_support(entry, cited)
        return self.draft(entry)

    async def amend(self, change: Amendment, by: Authorship, proposal: str | None = None) -> Entry | None:
        """End entries, log a conflict for each, and return their successor."""
        layers, what = (CLAIM_LAYERS, "claim") if change.successor else ((*CLAIM_LAYERS, "gap"), "claim or gap")
        olds = [await self.current(each, layers, what) for each in dict.fromkeys(change.ids)]
        if change.successor and any(old.purged for old in olds):
            raise Refusal(Reason.ENTRY_ENDED, "A purged claim has no successor. Write a new one.")
        date, successor = await self._date_of(change, olds) or by.recorded_at, None
        if isinstance(change.successor, Successor):
            entry = _succeeding(olds, change.successor, change.date, by, proposal)
            entry.confidential |= change.confidential
            successor = await self.claim(entry)
        elif change.successor:
            if change.successor in change.ids:
                raise Refusal(Reason.INVALID_PARAMS, "A claim cannot be its own successor.")
            successor = await self.current(change.successor, CLAIM_LAYERS, "claim")
        for old in olds:
            if not old.provenance.is_untrusted:
                for each in (by, *([successor.provenance] if successor else [])):
                    require_trusted(each, f"replace the trusted entry {old.id}")
            conflict = Entry(id=id_of_ending(old.id), layer="conflict", kind="observation", provenance=by)
            conflict.text, conflict.happened_at, conflict.about = change.reason, date, old.id
            conflict.successor, conflict.proposal = successor.id if successor else None, proposal
            conflict.confidential = any(each.confidential for each in (change, old, successor) if each)
            self.draft(conflict)
        return successor

    async def require_room(self) -> None:
        """Refuse drafts that exceed the limits on knowledge or gaps.

        Untrusted entries have their own allowance, so that they cannot crowd out trusted entries.
        """
        growth = growth_of(self.drafted, self._known)
        if not +growth:
            return
        load, budget = await read(self.store, self.config, MemoryReader.load), self.config.knowledge_budget(self.limits)
        for (layer, untrusted), more in (+growth).items():
            count, weight = load.get((layer, untrusted), (0, 0))
            if layer == "gap" and count + more > self.limits.gaps:
                raise over_limit("The number of gaps", "gaps", self.limits.gaps)
            if layer == "knowledge" and weight + more > budget:
                message = (
                    f"{'Untrusted' if untrusted else 'Long-term'} knowledge would take {weight + more} bytes, and "
                    f"knowledge_bytes is {budget}. Merge or retract claims with memory.propose, or ask for more."
                )
                raise Refusal(Reason.KNOWLEDGE_FULL, message, metadata={"used": str(weight), "budget": str(budget)})

    async def add_to(self, changes: Transaction) -> None:
        """Check the limits, and add all drafted entries to the transaction."""
        await self.require_room()
        rows = [MemoryRow.of(self.config.memory_id, entry) for entry in self.drafted]
        # An import can contain both an entry and the conflict that ends it.
        known = {lookup_for(row): row for row in rows}
        earlier = [row.about for row in rows if row.is_ending and row.about and row.about not in known]
        for wanted in (earlier[first : first + _AT_ONCE] for first in range(0, len(earlier), _AT_ONCE)):
            known |= {row.lookup or b"": row for row in await self.store.look_up(MemoryRow, wanted) if row}
        for row in rows:
            changes.add(row, replaces=known.get(row.about or b"") if row.is_ending else None)

    async def _date_of(self, change: Amendment, olds: Sequence[Entry]) -> str | None:
        """Return the change's date, or else the new successor's if that fits. No claim ends before it began."""
        date = change.date or (change.successor.happened_at if isinstance(change.successor, Successor) else None)
        for old in olds:
            beginning = await self.find(id_of_ending(old.replaces[0])) if old.replaces else old
            began = (beginning or old).happened_at
            if date and began and span_of(date).last < span_of(began).first:
                if change.date:
                    raise Refusal(Reason.INVALID_PARAMS, f"The date is before {old.id} began to hold, {began}.")
                return None
        return date

    async def _cited_evidence(self, citation: str) -> Entry | None:
        if lines := lines_cited(citation):
            row = await self.store.latest(DocumentRow, *self.config.memory_id, lines.path)
            if row is None or row.removed or not 1 <= lines.first <= lines.last <= row.lines:
                return None
            return _evidence_without_event(row.authorship(), confidential=row.confidential)
        if entry := await self.find(citation):
            ending = self._known[id_of_ending(citation)]
            if entry.purged or entry.layer not in (*CLAIM_LAYERS, "log") or (ending and not ending.successor):
                return None
            # A superseded claim is no event, since its successor may describe the same one.
            return _evidence_without_event(entry.provenance, confidential=entry.confidential) if ending else entry
        shared = await shared_row(self.store, self.config, citation)
        return shared.entry() if shared else None


async def current_rows(store: Store, wanted: Iterable[tuple[MemoryId, str]]) -> list[MemoryRow | None]:
    """Return the row for each memory and entry id, or None where the entry is missing or has ended."""
    keys = [(*memory_id, each) for memory_id, entry_id in wanted for each in (entry_id, id_of_ending(entry_id))]
    rows = await store.latest_of_each(MemoryRow, keys)
    return [None if ending else row for row, ending in zip(rows[::2], rows[1::2], strict=True)]


async def shared_row(store: Store, config: MemoryConfig, entry_id: str) -> MemoryRow | None:
    """Return a current, shareable entry from the memories that are shared with this one."""
    rows = await current_rows(store, ((source, entry_id) for source in config.sources))
    return next((row for row in rows if row and row.entry().is_shareable), None)


def _evidence_without_event(provenance: Authorship, *, confidential: bool) -> Entry:
    """Return a stand-in for evidence that does not count as one of a rule's two events."""
    return Entry(id="", layer="knowledge", kind="conclusion", confidential=confidential, provenance=provenance)


def _succeeding(
    olds: Sequence[Entry], successor: Successor, date: str | None, by: Authorship, proposal: str | None
) -> Entry:
    """Build the claim that replaces `olds`.

    Without a date it keeps the time of what it replaces, since a rewording is not a new event.
    """
    first = olds[0]
    inherited = {name: getattr(first, name) for name in ("topic", "subject", "tags", "correction")}
    given = {name: value for name, value in msgspec.structs.asdict(successor).items() if value is not None}
    if first.provenance.is_untrusted and any(value and name not in given for name, value in inherited.items()):
        by = by.distrusted()  # Text inherited from an untrusted claim is untrusted too.
    entry = Entry(id=new_id(), layer=first.layer, provenance=by, proposal=proposal, **inherited | given)
    entry.happened_at = successor.happened_at or date or first.happened_at
    entry.replaces = [old.id for old in olds]
    entry.confidential |= any(old.confidential for old in olds)
    return entry
