"""This module decides what is pinned and shown of a server's prompts and instructions. It does no I/O."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.limits import Limits
from a2a_gateway.guard.findings import Blocked
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import META_KEY
from a2a_gateway.policy.vocabulary import served_entity
from a2a_gateway.protocol import mcp_prompts
from a2a_gateway.upstream.mcp.definitions import INSTRUCTIONS, PROMPT, PinnedDefinition, RegisteredToolServer, pinned_as


class PinnedInstructions(msgspec.Struct):
    """A server's instructions are pinned as a list of lines, so that a diff shows which line has changed."""

    lines: list[str]


def read_prompts(
    server: RegisteredToolServer,
    listed: Sequence[Any],
    earlier: Mapping[str, PinnedDefinition],
    hosts: Collection[str],
    limits: Limits,
) -> list[PinnedDefinition]:
    """Parse and inspect a server's list of prompts. One that is unchanged from `earlier` is not inspected again."""
    names = [str(each.get("name")) if isinstance(each, dict) else "" for each in listed]
    counts, prompts = Counter(names), []
    for name, given in zip(names, listed, strict=True):
        if not mcp_prompts.is_prompt_name(name):
            problem = "its name is not 1 to 128 printable characters"
            prompts.append(PinnedDefinition(PROMPT + quoted(name), problem=problem))
        elif counts[name] > 1:
            prompts.append(PinnedDefinition(PROMPT + name, problem="it is listed twice"))
        else:
            try:
                prompt = PinnedDefinition(PROMPT + name, pinned_as(mcp_prompts.Prompt, given))
            except msgspec.ValidationError:
                prompts.append(PinnedDefinition(PROMPT + name, problem="it is not a prompt's definition"))
            else:
                prompts.append(_inspected(server, prompt, earlier, hosts, limits))
    return prompts


def read_instructions(
    server: RegisteredToolServer,
    text: str,
    earlier: Mapping[str, PinnedDefinition],
    hosts: Collection[str],
    limits: Limits,
) -> PinnedDefinition:
    """Inspect a server's instructions. What callers are shown is under `text`."""
    pinned = msgspec.json.encode(PinnedInstructions(text.split("\n")))
    return _inspected(server, PinnedDefinition(INSTRUCTIONS, pinned), earlier, hosts, limits)


def _inspected(
    server: RegisteredToolServer,
    offered: PinnedDefinition,
    earlier: Mapping[str, PinnedDefinition],
    hosts: Collection[str],
    limits: Limits,
) -> PinnedDefinition:
    if len(offered.pinned) > limits.card_bytes:
        return PinnedDefinition(offered.name, problem="it is over the limit card_bytes")
    if offered.name in earlier and earlier[offered.name].pinned == offered.pinned:
        return earlier[offered.name]
    inspection, definition = ContentInspection(server.checks, hosts), offered.definition
    try:
        if offered.kind == "instructions":  # A secret or an image can span lines.
            shown = inspection.clean_json({"text": "\n".join(definition["lines"])})
        else:
            name = definition["name"]
            inspection.check_ids([name, *(each["name"] for each in definition.get("arguments", ()))], "/name")
            shown = inspection.clean_json(definition)
            label = server.origin_of(served_entity("Prompt", server.name, name), inspection.findings, None)
            shown = shown | {"_meta": {META_KEY: label.as_json()}}
    except Blocked as blocked:
        return replace(offered, problem=f"the guard blocks it: {blocked}")
    return replace(offered, shown=shown, findings=tuple(inspection.findings))
