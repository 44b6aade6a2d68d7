"""The skills tools.search, which returns a few short matches, and tools.describe, which returns one in full."""

from typing import Annotated, Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.skill import CatalogKind, SkillContext, SkillInput, skill


class SearchToolsInput(SkillInput, kw_only=True):
    """The input of tools.search."""

    query: Annotated[str, msgspec.Meta(min_length=1, max_length=512)]
    kind: CatalogKind | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=50)] = 10


class ToolSearchMatch(msgspec.Struct, omit_defaults=True):
    """A tool, skill or agent that tools.search found."""

    name: str
    kind: CatalogKind
    summary: str
    tool: str | None = None
    """The name under which `/mcp` lists it."""


class SearchToolsOutput(msgspec.Struct):
    """The output of tools.search."""

    matches: list[ToolSearchMatch]


class DescribeToolInput(SkillInput, kw_only=True):
    """The input of tools.describe."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class DescribeToolOutput(msgspec.Struct):
    """The output of tools.describe."""

    name: str
    kind: CatalogKind
    description: str
    invocation: dict[str, Any]
    origin: dict[str, Any]


@skill(
    CedarAction("tools.search", "read", "Agent"),
    "Find tools, store skills and agents that you may use, by words in their names and descriptions.",
    {"query": "read a record"},
    refuses_secrets=False,
)
async def search(call: SkillContext, request: SearchToolsInput) -> SearchToolsOutput:
    found = await call.catalog.search(request.query, request.kind, request.limit)
    call.output_origins.extend(entry.origin for entry in found)
    return SearchToolsOutput([ToolSearchMatch(each.name, each.kind, each.summary, each.tool) for each in found])


@skill(
    CedarAction("tools.describe", "read", "Agent"),
    "Get one entry that tools.search found, with exactly how to call it.",
    {"name": "records.get"},
    refuses_secrets=False,
)
async def describe(call: SkillContext, request: DescribeToolInput) -> DescribeToolOutput:
    entry = await call.catalog.named(request.name)
    if entry is None:
        raise Refusal(Reason.NOT_FOUND, "Nothing that you may use has this name. Find one with tools.search.")
    call.output_origins.append(entry.origin)
    return DescribeToolOutput(entry.name, entry.kind, entry.description, entry.invocation(), entry.origin.as_json())
