"""What the inputs of the memory skills have in common."""

from typing import Annotated, Protocol

import msgspec

from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction, store_entity
from a2a_gateway.skills.leases import LeaseRow, WriteFence, require_held
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryConfig
from a2a_gateway.skills.memory.writer import MemoryWriter, lock_of
from a2a_gateway.skills.skill import ResourceName, SkillContext, SkillInput, WriteSkillInput
from a2a_gateway.store.tables import lookup_of

WithUntrusted = Annotated[bool, msgspec.Meta(description="Also hand over untrusted content, which taints the caller.")]


class MemoryReadInput(SkillInput, kw_only=True):
    memory: ResourceName = DEFAULT_MEMORY


class MemoryWriteInput(WriteSkillInput, kw_only=True):
    memory: ResourceName = DEFAULT_MEMORY
    fence: WriteFence | None = None
    untrusted: Annotated[bool, msgspec.Meta(description="It comes from a web page, a mail or the like.")] = False


class NewEntryInput(MemoryWriteInput, kw_only=True):
    confidential: Annotated[bool, msgspec.Meta(description="It is never shared with another memory.")] = False


class HasMemory(Protocol):
    @property
    def memory(self) -> str: ...


def on_memory(action: CedarAction, project: str, request: HasMemory) -> list[AccessRequest]:
    return [AccessRequest(action, store_entity("Memory", project, request.memory))]


def config_of(call: SkillContext, request: HasMemory) -> MemoryConfig:
    return call.memories.config(call.principal.project, request.memory)


async def writer_for(call: SkillContext, request: MemoryWriteInput, *, alone: bool = True) -> MemoryWriter:
    """`alone` keeps other writers out until the commit, which a write that depends on no entry has no need of."""
    config, fence = config_of(call, request), request.fence
    fenced = [lookup_of(LeaseRow, call.principal.project, fence.name)] if fence else []
    await call.changes.lock(fenced + [lock_of(config.memory_id)] * alone)
    if fence:
        await require_held(call, fence.name, fence.token)
    return MemoryWriter(call.store, call.limits, config)
