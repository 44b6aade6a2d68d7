"""This module defines pinned definitions, and decides what is pinned and shown of a tool's. It does no I/O."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import msgspec

from a2a_gateway._lib.text import did_you_mean, printable, quoted
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import META_KEY, OriginLabel, TrustLevel
from a2a_gateway.policy.vocabulary import CedarEntity, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.skills.json_schemas import CompiledJsonSchema
from a2a_gateway.upstream.mcp.declared_arguments import unlisted_argument
from a2a_gateway.upstream.mcp.tool_schemas import header_problem, read_schemas

DefinitionKind = Literal["tool", "prompt", "instructions"]
# A tool's name has no colon, so all kinds of definition share one set of names.
PROMPT, INSTRUCTIONS, UNLISTED_PROMPTS = "prompt:", "server:instructions", "server:prompts"
# JSON has one kind of number, and formatters write 1.0 as 1.
_BY_VALUE = msgspec.json.Decoder(float_hook=lambda text: int(float(text)) if float(text).is_integer() else float(text))


def kind_of(name: str) -> DefinitionKind:
    if name == INSTRUCTIONS:
        return "instructions"
    return "prompt" if name.startswith(PROMPT) or name == UNLISTED_PROMPTS else "tool"


def pinned_as(shape: type[msgspec.Struct], given: Any) -> bytes:
    """Return the fields of a definition that the shape has, as JSON with sorted keys. Raises ValidationError."""
    return msgspec.json.encode(msgspec.to_builtins(msgspec.convert(given, shape)), order="sorted")


@dataclass(frozen=True)
class RegisteredToolServer:
    """A registered tool server is a tool server's entry in trust.toml, with its guard settings."""

    name: str
    entry: ToolServerEntry
    checks: Checks = field(default_factory=Checks)
    definitions: Mapping[str, bytes] | None = field(default=None, compare=False)
    """The approved definitions, if policy/ keeps them. A change to them leaves the server's calls running."""

    @cached_property
    def lock_names(self) -> tuple[str, ...]:
        return f"tools:{self.name}", f"tools:{self.entry.uid}"

    def entity_of(self, tool: str) -> CedarEntity:
        sensitive = self.entry.sensitive
        if isinstance(sensitive, list):
            sensitive = tool in sensitive or f"{self.name}.{tool}" in sensitive
        return tool_entity(self.name, tool, sensitive=sensitive)

    def misnamed(self, offered: Mapping[str, "PinnedDefinition"], approved: Collection[str] = ()) -> str | None:
        """Return a problem if the entry names a tool or argument that is not offered: the real one is unprotected."""
        tools = {*offered, *approved}
        for name in self.entry.sensitive if isinstance(self.entry.sensitive, list) else ():
            if name not in tools and (short := name.removeprefix(f"{self.name}.")) not in tools:
                fault = f"sensitive names {quoted(name)}, which it does not offer, so none of its tools is served."
                return (fault + did_you_mean(short, tools)).rstrip(".")
        if found := self.unknown_declaration(offered, approved):
            fault = f"arguments names {found[0]}, which it does not offer, so none of its tools is served."
            return (fault + found[1]).rstrip(".")
        return None

    def unknown_declaration(
        self, offered: Mapping[str, "PinnedDefinition"], approved: Collection[str] = ()
    ) -> tuple[str, str] | None:
        """Return the first declared tool or argument that the server lacks, and a suggestion."""
        for name, declared in self.entry.arguments.items():
            if name not in offered and name not in approved:
                return f"the tool {quoted(name)}", did_you_mean(name, offered)
            schema = offered[name].definition.get("inputSchema") if name in offered else None
            if schema is not None and (found := unlisted_argument(declared, schema)):
                return f"the argument {found[0]} of {quoted(name)}", found[1]
        return None

    def origin(self, tool: str, findings: Sequence[Finding], decision_id: str | None) -> OriginLabel:
        """Return the origin label for content from one of this server's tools."""
        return self.origin_of(self.entity_of(tool), findings, decision_id)

    def origin_of(self, source: CedarEntity, findings: Sequence[Finding], decision_id: str | None) -> OriginLabel:
        """Return the origin label for content from one of this server's tools, prompts or resources, or its log."""
        trust: TrustLevel = "untrusted" if self.entry.untrusted else "pinned"
        return OriginLabel(str(source), None, trust, tuple(findings), decision_id)


class PinnedTool(msgspec.Struct, rename="camel", omit_defaults=True):
    """The pinned fields leave out icons and `_meta`, which would make a client load or do something unreviewed."""

    name: str
    input_schema: mcp.Json
    title: str | None = None
    description: str | None = None
    output_schema: mcp.Json | None = None
    annotations: mcp.Json | None = None


@dataclass(frozen=True)
class PinnedDefinition:
    """A pinned definition is a tool, a prompt or the instructions as it is offered, and as callers are shown it."""

    name: str
    """A tool's own name, `prompt:NAME` or `server:instructions`."""
    pinned: bytes = b"{}"
    """The pinned fields, as JSON with sorted keys."""
    shown: mcp.Json = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    problem: str | None = None
    """Why it is unusable even with an approval."""
    unchecked: tuple[str, ...] = ()
    """What its schemas do not let the gateway check."""
    has_valid_schemas: bool = False
    """Whether it is a tool that the guard passes, and whose schemas were used exactly as declared."""

    @property
    def kind(self) -> DefinitionKind:
        return kind_of(self.name)

    @cached_property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.pinned).hexdigest()

    @cached_property
    def definition(self) -> mcp.Json:
        return msgspec.json.decode(self.pinned, type=mcp.Json)

    def is_approved_by(self, approved: bytes) -> bool:
        """Return whether the approved JSON is this definition, or its digest."""
        if approved in (self.pinned, f'"{self.digest}"'.encode()):
            return True
        return msgspec.json.encode(_BY_VALUE.decode(approved)) == msgspec.json.encode(_BY_VALUE.decode(self.pinned))


@dataclass(frozen=True)
class ToolDefinition(PinnedDefinition):
    """A tool definition is the pinned definition of one tool."""

    validators: Mapping[str, CompiledJsonSchema] = field(default_factory=dict, compare=False)

    @cached_property
    def mirrors_arguments(self) -> bool:
        """Whether its schema has any argument copied to a header."""
        return any(mcp.mirrored(self.definition["inputSchema"], None))


def read_tools(
    server: RegisteredToolServer,
    listed: Sequence[Any],
    earlier: Mapping[str, ToolDefinition],
    hosts: Collection[str],
    limits: Limits,
) -> dict[str, ToolDefinition]:
    """Parse and inspect a server's list of tools. A tool that is unchanged from `earlier` is not inspected again."""
    names = [str(each.get("name")) if isinstance(each, dict) else "" for each in listed]
    counts, tools = Counter(names), {}
    for name, given in zip(names, listed, strict=True):
        if not mcp.TOOL_NAME.fullmatch(name):
            tools[quoted(name)] = ToolDefinition(quoted(name), problem="its name is not letters, digits and _ . / -")
            continue
        try:
            pinned = pinned_as(PinnedTool, given)
        except msgspec.ValidationError:
            tools[name] = ToolDefinition(name, problem="it is not a tool's definition")
            continue
        if counts[name] > 1 or len(pinned) > limits.card_bytes:
            tools[name] = ToolDefinition(name, problem="it is listed twice, or is over the limit card_bytes")
        elif name in earlier and earlier[name].pinned == pinned:
            tools[name] = earlier[name]
        else:
            tools[name] = _inspect_tool(server, ToolDefinition(name, pinned), given, hosts)
    return tools


def digest_of_all(definitions: Iterable[PinnedDefinition]) -> str:
    digests = "".join(sorted(each.digest for each in definitions if not each.problem))
    return "sha256:" + hashlib.sha256(digests.encode()).hexdigest()


def covered_by(first_digest: str | None, definitions: Collection[PinnedDefinition]) -> list[PinnedDefinition]:
    """Return the usable definitions that an entry's first digest approves.

    A digest in trust.toml may cover only the tools with valid schemas, and then approves no other.
    """
    for covered in ([d for d in definitions if not d.problem], [d for d in definitions if d.has_valid_schemas]):
        if first_digest == digest_of_all(replace(each, problem=None) for each in covered):
            return [each for each in covered if not each.problem]
    return []


def _inspect_tool(
    server: RegisteredToolServer, tool: ToolDefinition, given: mcp.Json, hosts: Collection[str]
) -> ToolDefinition:
    # Only the pinned copy has sorted keys. A model fills in arguments in the order of their schema.
    inspection, definition = ContentInspection(server.checks, hosts), {name: given[name] for name in tool.definition}
    try:
        schemas = read_schemas(definition)
        shown = inspection.clean_json(
            {k: v for k, v in definition.items() if k != "outputSchema" or k in schemas.shown} | schemas.shown
        )
    except Blocked as blocked:
        return replace(tool, problem=f"the guard blocks it: {blocked}")
    except ValueError as error:
        return replace(tool, problem="its schema cannot be used: " + printable(str(error).partition("\n")[0][:200]))
    tool = replace(
        tool, validators=schemas.validators, unchecked=schemas.unchecked, has_valid_schemas=schemas.are_valid
    )
    if server.entry.url and (problem := header_problem(definition["inputSchema"])):
        return replace(tool, problem=problem)
    label = {META_KEY: server.origin(tool.name, inspection.findings, None).as_json()}
    shown = shown | {"name": f"{server.name}.{tool.name}", "_meta": label}
    return replace(tool, shown=shown, findings=tuple(inspection.findings))
