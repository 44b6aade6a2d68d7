"""tools.search and tools.describe: first a few short matches, then one entry in full."""

from typing import Annotated, Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import Action
from a2a_gateway.skills.skill import EntryKind, Input, Invocation, Skill, on_the_store


class Search(Input, kw_only=True):
    query: Annotated[str, msgspec.Meta(min_length=1, max_length=512)]
    kind: EntryKind | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=50)] = 10


class Match(msgspec.Struct):
    name: str
    kind: EntryKind
    summary: str


class Matches(msgspec.Struct):
    matches: list[Match]


class Describe(Input, kw_only=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class Description(msgspec.Struct):
    name: str
    kind: EntryKind
    description: str
    invocation: dict[str, Any]
    origin: dict[str, Any]


async def search(call: Invocation, request: Search) -> Matches:
    found = await call.catalog.search(request.query, request.kind, request.limit)
    call.handed.extend(entry.origin for entry in found)
    return Matches([Match(entry.name, entry.kind, entry.summary) for entry in found])


async def describe(call: Invocation, request: Describe) -> Description:
    entry = await call.catalog.named(request.name)
    if entry is None:
        raise Refusal(Reason.NOT_FOUND, "Nothing that you may use has this name. Find one with tools.search.")
    call.handed.append(entry.origin)
    return Description(entry.name, entry.kind, entry.description, entry.invocation(), entry.origin.as_json())


SEARCH = Skill(
    Action("tools.search", "read", "Agent"),
    "Find tools, store skills and agents that you may use, by words in their names and descriptions.",
    {"query": "read a record"},
    Search,
    Matches,
    on_the_store,
    search,
)
DESCRIBE = Skill(
    Action("tools.describe", "read", "Agent"),
    "Get one entry that tools.search found, with exactly how to call it.",
    {"name": "records.get"},
    Describe,
    Description,
    on_the_store,
    describe,
)
