"""Checks that a whole import fits the memory's limits. The gateway can check only one batch at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from a2a_gateway.config.limits import KIB, MIB
from a2a_gateway.memory_files.batches import EntryBatch
from a2a_gateway.policy_editing.toml_text import toml_value
from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.skills.memory.entries import Entry
from a2a_gateway.skills.memory.importer import EntryToImport
from a2a_gateway.skills.memory.writer import growth_of


def shortages(
    memory_id: MemoryId, stored: Mapping[str, Entry], batches: Sequence[EntryBatch], budget: int, max_gaps: int
) -> Iterator[str]:
    """Yield a message for each limit that the memory would exceed after any of the batches."""
    known: dict[str, Entry | EntryToImport] = {each.id: each for batch in batches for each in batch} | dict(stored)
    load, peak = growth_of(stored.values(), known), Counter[str]()
    for batch in batches:
        growth = growth_of((each for each in batch if each.id not in stored), known)
        load.update(growth)
        for layer, untrusted in +growth:
            peak[layer] = max(peak[layer], load[layer, untrusted])
    if peak["knowledge"] > budget:
        needed = f"long-term knowledge would take {peak['knowledge']:,} bytes, and knowledge_bytes is {budget:,}."
        yield f"{needed} {how_to_make_room(memory_id, peak['knowledge'])}"
    if peak["gap"] > max_gaps:
        yield f"there would be {peak['gap']} gaps, and the limit is {max_gaps}. Raise `gaps` in gateway.toml."


def how_to_make_room(memory_id: MemoryId, needed: int) -> str:
    if needed > MIB:
        return f"It can be {MIB:,} at most: import fewer files, and give the others to `a2a-gateway corpus add`."
    return (
        "Put this in policy/trust.toml, and run `a2a-gateway policy apply`:\n"
        f"  [memories.{toml_value(str(memory_id))}]\n"
        f"  knowledge_bytes = {min(MIB, (needed // (16 * KIB) + 2) * 16 * KIB)}"
    )
