"""Telling a reader that its memory was never written to. Any name is a memory, so a misspelt one reads as empty."""

from a2a_gateway.policy.vocabulary import Action, Demand, store_entity
from a2a_gateway.skills.memory.spaces import DEFAULT_MEMORY, Space
from a2a_gateway.skills.skill import Invocation
from a2a_gateway.text import nearest, quoted

_ANY_ROW = " UNION ALL ".join(
    f"(SELECT 1 FROM {table} WHERE project_id = $1 AND memory = $2 LIMIT 1)" for table in ("memories", "documents")
)
# A name that only untrusted writers have used is a stranger's words.
_NAMES = """SELECT memory FROM memories WHERE project_id = $1 AND NOT untrusted
            UNION SELECT memory FROM documents WHERE project_id = $1 ORDER BY 1 LIMIT 1000"""


async def notice_if_unwritten(call: Invocation, space: Space, action: Action) -> str:
    """Empty if the memory has an entry or a document. It names only a memory on which the caller has `action`."""
    project, name = space.place
    if await call.store.scan(lambda database: database.query(_ANY_ROW, space.place)):
        return ""
    written = await call.store.scan(lambda database: database.query(_NAMES, [project]))
    declared = (place.name for place in call.memories.declared if place.project in (project, "*"))
    others = {DEFAULT_MEMORY, *declared, *(each for (each,) in written)} - {name}
    readable = [
        each
        for each in sorted(others)
        if (each == DEFAULT_MEMORY or nearest(name, [each]))
        and call.rights.permits(Demand(action, store_entity("Memory", project, each)))
    ]
    notice = f"Nothing was ever written to the memory {quoted(name)}, unless as a working note."
    if match := nearest(name, readable):
        return f"{notice} Did you mean {quoted(match)}?"
    return notice + f" The default memory is {quoted(DEFAULT_MEMORY)}." * (DEFAULT_MEMORY in readable)
