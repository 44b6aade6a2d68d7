"""The copies of an entry's words that the gateway itself put in other entries, which a purge must erase too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from a2a_gateway.skills.memory.entries import Entry

WHOLE_ENTRY = "body topic tags"
"""The edits that purge an entry, as `PurgeRow.column` takes them."""
# Knowledge needs a topic, so that one is replaced and not left out.
_INHERITED = {
    "topic": 'body.topic="(purged)" topic=(purged)',
    "subject": "body.subject=null",
    "tags": "body.tags=[] tags=",
    "correction": 'body.correction=""',
}


def copies_of(entry: Entry, others: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    """The id of each entry that holds a copy, and the edits that erase it. One id may come more than once."""
    successors = defaultdict(list)
    for other in others:
        for replaced in other.replaces:
            successors[replaced].append(other)
    for field, edits in _INHERITED.items():
        if words := getattr(entry, field):
            # Past a successor that is purged too, since its own successor may have taken the words over before.
            reached, waiting = {entry.id}, [entry.id]
            while waiting:
                for successor in successors[waiting.pop()]:
                    if getattr(successor, field) == words:
                        yield successor.id, edits
                    if successor.id not in reached and (successor.purged or getattr(successor, field) == words):
                        reached.add(successor.id)
                        waiting.append(successor.id)
    if entry.proposal:  # It was approved, so each of its changes can be read in the entries that it made.
        yield entry.proposal, "body.changes=[]"
    if entry.layer == "conflict" and entry.text:  # One change gives its reason to each entry that it ends.
        for other in others:
            if (other.layer, other.text, other.provenance) == (entry.layer, entry.text, entry.provenance):
                yield other.id, WHOLE_ENTRY
