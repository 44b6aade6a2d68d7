"""This module writes Cedar rules as text, formatted as a person would write them."""

import re
from collections.abc import Sequence

from a2a_gateway.policy.vocabulary import ArgumentValue, CedarEntity


def string(text: str) -> str:
    """Return a Cedar string literal. The text may be untrusted, such as the name of an agent that does not exist."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\u{{{ord(each):x}}}" for each in escaped) + '"'


def literal(entity: CedarEntity) -> str:
    return f"{entity.type}::{string(entity.id)}"


def argument_condition(name: str, values: Sequence[ArgumentValue], *, is_optional: bool) -> str:
    """Return the condition that a tool's argument has one of these values or, with none, that it is left out."""
    has, argument = f"context.arguments has {name}", f"context.arguments.{name}"
    written = [string(each) if isinstance(each, str) else str(each).lower() for each in values]
    if not written:
        return f"!({has})"
    test = f"{argument} == {written[0]}" if len(written) == 1 else f"[{', '.join(written)}].contains({argument})"
    return f"{has} && {test}" if is_optional else test


def rule_name(*words: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", " ".join(words))[:160].strip("-")


def permit(name: str, who: CedarEntity, action: str, resource: str, condition: str = "") -> str:
    """Return the text of a permit. `action` and `resource` are the text of those parts of its scope."""
    scope = [f"principal {'in' if who.type == 'Group' else '=='} {literal(who)}", action, resource]
    head = f"permit ({', '.join(scope)})"
    if len(head) > 110:
        head = "permit (\n  " + ",\n  ".join(scope) + "\n)"
    return f"@id({string(name)})\n{head}" + (f"\nwhen {{ {condition} }};" if condition else ";")
