"""Divides an import into requests that fit the gateway's limits."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.skills.memory.importer import EntryToImport
from a2a_gateway.skills.memory.times import span_of

EntryBatch = list[EntryToImport]

_MAX_ENTRIES = 10_000  # The gateway's limit.
_PREFERRED_ENTRIES = 2000  # A request holds the memory's lock, and progress shows only between requests.
_MAX_FILL = 0.9  # The fraction of a request's limits that entries may take, since it has other members too.


def in_batches(entries: Sequence[EntryToImport], limits: Limits) -> list[EntryBatch]:
    """Batch entries in recorded order, so that the memory passes only through states that it once had.

    New entries come last.
    """
    own = {each.id: span_of(each.provenance.recorded_at).first for each in entries if each.provenance}

    def recorded(entry: EntryToImport) -> int:  # An entry never precedes its target, whatever the clocks said.
        return max(own[each] for each in (entry.id, entry.about, entry.successor) if each in own)

    kept = sorted((each for each in entries if each.provenance), key=lambda each: (recorded(each), bool(each.about)))
    commits = [list(group) for _, group in itertools.groupby(kept, recorded)]
    # A commit is divided only if no request could hold it.
    groups = [
        part for each in commits for part in ([each] if _share(each, limits) <= _MAX_FILL else ([e] for e in each))
    ]
    return _packed([*groups, *([each] for each in entries if not each.provenance)], limits)


def dry_run_batches(entries: Sequence[EntryToImport], limits: Limits) -> list[EntryBatch]:
    """Batch each entry with the entries that it names, since a dry run stores nothing for the next batch to find."""
    by_id = {each.id: each for each in entries}
    return _packed(([*_named(each, by_id, each.evidence), each] for each in entries), limits)


def _named(
    entry: EntryToImport, by_id: Mapping[str, EntryToImport], evidence: Sequence[str] = ()
) -> Iterator[EntryToImport]:
    for cited in (by_id[name] for name in evidence if name in by_id):
        yield from (*_named(cited, by_id), cited)
    yield from (by_id[name] for name in (entry.about, entry.successor) if name and name in by_id)


def _packed(groups: Iterable[EntryBatch], limits: Limits) -> list[EntryBatch]:
    batches: list[dict[str, EntryToImport]] = []
    filled = 0.0
    for group in groups:
        share = _share(group, limits)
        if not batches or filled + share > _MAX_FILL or len(batches[-1]) + len(group) > _PREFERRED_ENTRIES:
            batches.append({})
            filled = 0
        batches[-1] |= {each.id: each for each in group}
        filled += share
    return [list(each.values()) for each in batches]


def _share(group: EntryBatch, limits: Limits) -> float:
    """Return the fraction of a request's tightest limit that these entries take."""
    body = msgspec.json.encode(group)
    values = sum(map(body.count, (b",", b"[", b"{")))
    return max(len(body) / limits.message_bytes, values / limits.json_values, len(group) / _MAX_ENTRIES)
