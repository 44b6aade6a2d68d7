"""The notice that a memory was never written to. Any name is a memory, so a misspelt name reads as empty."""

from a2a_gateway._lib.text import closest_match, quoted
from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction, store_entity
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryConfig, MemoryId
from a2a_gateway.skills.skill import SkillContext
from a2a_gateway.store.store import Store

_ANY_ROW = " UNION ALL ".join(
    f"(SELECT 1 FROM {table} WHERE project_id = $1 AND memory = $2 LIMIT 1)" for table in ("memories", "documents")
)
# A name that only untrusted writers have used is untrusted text, and is never suggested.
_NAMES = """SELECT memory FROM memories WHERE project_id = $1 AND NOT untrusted
            UNION SELECT memory FROM documents WHERE project_id = $1 ORDER BY 1 LIMIT 1000"""


async def is_written(store: Store, memory_id: MemoryId) -> bool:
    """Return whether a memory has any entry or document."""
    return bool(await store.scan(lambda database: database.query(_ANY_ROW, memory_id)))


async def notice_if_unwritten(call: SkillContext, config: MemoryConfig, action: CedarAction) -> str:
    """Return the notice, or "" if the memory has an entry or a document.

    The notice suggests only memories on which the caller may perform `action`.
    """
    project, name = config.memory_id
    if await is_written(call.store, config.memory_id):
        return ""
    written = await call.store.scan(lambda database: database.query(_NAMES, [project]))
    declared = (memory_id.name for memory_id in call.memories.declared if memory_id.project in (project, "*"))
    others = {DEFAULT_MEMORY, *declared, *(each for (each,) in written)} - {name}
    readable = [
        each
        for each in sorted(others)
        if (each == DEFAULT_MEMORY or closest_match(name, [each]))
        and call.permissions.permits(AccessRequest(action, store_entity("Memory", project, each)))
    ]
    notice = f"Nothing was ever written to the memory {quoted(name)}, unless as a working note."
    if match := closest_match(name, readable):
        return f"{notice} Did you mean {quoted(match)}?"
    return notice + f" The default memory is {quoted(DEFAULT_MEMORY)}." * (DEFAULT_MEMORY in readable)
