"""What the inputs of the memory skills have in common."""

from typing import Annotated, Protocol

import msgspec

from a2a_gateway.policy.vocabulary import Action, Demand, store_entity
from a2a_gateway.skills.leases import Fence, LeaseRow, require_held
from a2a_gateway.skills.memory.scribe import Scribe, lock_of
from a2a_gateway.skills.memory.spaces import DEFAULT_MEMORY, Space
from a2a_gateway.skills.skill import Change, Input, Invocation, ResourceName
from a2a_gateway.store.tables import lookup_of

WithUntrusted = Annotated[bool, msgspec.Meta(description="Also hand over untrusted content, which taints the caller.")]


class Reading(Input, kw_only=True):
    memory: ResourceName = DEFAULT_MEMORY


class Writing(Change, kw_only=True):
    memory: ResourceName = DEFAULT_MEMORY
    fence: Fence | None = None
    untrusted: Annotated[bool, msgspec.Meta(description="It comes from a web page, a mail or the like.")] = False


class Entering(Writing, kw_only=True):
    confidential: Annotated[bool, msgspec.Meta(description="It is never shared with another memory.")] = False


class InMemory(Protocol):
    @property
    def memory(self) -> str: ...


def on_memory(action: Action, project: str, request: InMemory) -> list[Demand]:
    return [Demand(action, store_entity("Memory", project, request.memory))]


def space_of(call: Invocation, request: InMemory) -> Space:
    return call.memories.space(call.principal.project, request.memory)


async def scribe_for(call: Invocation, request: Writing, *, alone: bool = True) -> Scribe:
    """`alone` keeps other writers out until the commit, which a write that depends on no entry has no need of."""
    space, fence = space_of(call, request), request.fence
    fenced = [lookup_of(LeaseRow, call.principal.project, fence.name)] if fence else []
    await call.changes.lock(fenced + [lock_of(space.place)] * alone)
    if fence:
        await require_held(call, fence.name, fence.token)
    return Scribe(call.store, call.limits, space)
