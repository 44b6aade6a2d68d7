"""A tool's definition: what is pinned of it, and what callers are shown. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.origin import META_KEY, Origin
from a2a_gateway.policy.vocabulary import Entity, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.skills.schemas import Schema, compile_tool_schema
from a2a_gateway.text import did_you_mean, printable, quoted


@dataclass(frozen=True)
class ToolServer:
    """An entry of trust.toml."""

    name: str
    entry: ToolServerEntry
    checks: Checks = field(default_factory=Checks)

    def entity_of(self, tool: str) -> Entity:
        sensitive = self.entry.sensitive
        if isinstance(sensitive, list):
            sensitive = tool in sensitive or f"{self.name}.{tool}" in sensitive
        return tool_entity(self.name, tool, sensitive=sensitive)

    def misnamed_sensitive(self, tools: Collection[str]) -> str | None:
        """The fault, if `sensitive` names none of these tools. The one that was meant would go unprotected."""
        for name in self.entry.sensitive if isinstance(self.entry.sensitive, list) else ():
            if name not in tools and (short := name.removeprefix(f"{self.name}.")) not in tools:
                fault = f"sensitive names {quoted(name)}, which it does not offer, so none of its tools is served."
                return (fault + did_you_mean(short, tools)).rstrip(".")
        return None

    def origin(self, tool: str, findings: Sequence[Finding], decision_id: str | None) -> Origin:
        source = str(self.entity_of(tool))
        return Origin(source, None, "untrusted" if self.entry.untrusted else "pinned", tuple(findings), decision_id)


class _Definition(msgspec.Struct, rename="camel", omit_defaults=True):
    """Icons and `_meta` are left out: they would have a client load or do what nobody has reviewed."""

    name: str
    input_schema: mcp.Json
    title: str | None = None
    description: str | None = None
    output_schema: mcp.Json | None = None
    annotations: mcp.Json | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    pinned: bytes
    """Its definition as JSON with sorted keys."""
    shown: mcp.Json = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    problem: str | None = None
    """Why no approval can make it usable."""

    @cached_property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.pinned).hexdigest()

    @cached_property
    def definition(self) -> mcp.Json:
        return msgspec.json.decode(self.pinned, type=mcp.Json)

    @cached_property
    def validators(self) -> dict[str, Schema]:
        return {
            name: compile_tool_schema(self.definition[name])
            for name in ("inputSchema", "outputSchema")
            if name in self.definition
        }


def read_tools(
    server: ToolServer, listed: Sequence[Any], earlier: Mapping[str, Tool], hosts: Collection[str], limits: Limits
) -> dict[str, Tool]:
    """One whose definition is as it was is not looked at again."""
    names = [str(each.get("name")) if isinstance(each, dict) else "" for each in listed]
    counts, tools = Counter(names), {}
    for name, given in zip(names, listed, strict=True):
        if not mcp.TOOL_NAME.fullmatch(name):
            tools[quoted(name)] = Tool(quoted(name), b"{}", problem="its name is not letters, digits and _ . / -")
            continue
        try:
            pinned = msgspec.json.encode(msgspec.to_builtins(msgspec.convert(given, _Definition)), order="sorted")
        except msgspec.ValidationError:
            tools[name] = Tool(name, b"{}", problem="it is not a tool's definition")
            continue
        if counts[name] > 1 or len(pinned) > limits.card_bytes:
            tools[name] = Tool(name, b"{}", problem="it is listed twice, or is over the limit card_bytes")
        else:
            tools[name] = (
                earlier[name]
                if name in earlier and earlier[name].pinned == pinned
                else _judged(server, Tool(name, pinned), hosts)
            )
    return tools


def digest_of_all(tools: Iterable[Tool]) -> str:
    return (
        "sha256:"
        + hashlib.sha256("".join(sorted(tool.digest for tool in tools if not tool.problem)).encode()).hexdigest()
    )


def _judged(server: ToolServer, tool: Tool, hosts: Collection[str]) -> Tool:
    inspection, definition = Inspection(server.checks, hosts), tool.definition
    try:
        if definition["inputSchema"].get("type") != "object" or not tool.validators:
            raise ValueError('its inputSchema has not the type "object"')
        shown = inspection.value(definition | {"inputSchema": mcp.without_mirroring(definition["inputSchema"])})
    except Blocked as blocked:
        return Tool(tool.name, tool.pinned, problem=f"the guard blocks it: {blocked}")
    except ValueError as error:
        return Tool(
            tool.name,
            tool.pinned,
            problem="its schema cannot be used: " + printable(str(error).partition("\n")[0][:200]),
        )
    label = {META_KEY: server.origin(tool.name, inspection.findings, None).as_json()}
    return Tool(
        tool.name,
        tool.pinned,
        shown | {"name": f"{server.name}.{tool.name}", "_meta": label},
        tuple(inspection.findings),
    )
