"""Validation reports the errors in rules that parse, each with a likely fix."""

import re
from collections.abc import Mapping
from typing import Any

import cedarpy

from a2a_gateway._lib.text import closest_match, quoted
from a2a_gateway.errors import Problem
from a2a_gateway.policy.rules import CedarRule

_SUBJECT = {".": {"left": {"Var": "context"}, "attr": "subject"}}
_PROPER_USES = [(operator, "left", _SUBJECT) for operator in ("in", ".", "has")]
_SEE_SCHEMA = "policy/schema.cedarschema lists what each action, principal and resource has"


def repeated_ids(ids: Mapping[str, str], by_number: Mapping[str, CedarRule]) -> list[Problem]:
    first_uses: dict[str, CedarRule] = {}
    problems = []
    for number, rule in by_number.items():
        if (name := ids.get(number)) and (first := first_uses.setdefault(name, rule)) is not rule:
            fix = "give each rule its own, since the audit log names rules by it"
            problems.append(rule.problem(f"the @id {quoted(name)} is also used at {first.place}", fix))
    return problems


def subject_comparisons(parsed: Mapping[str, Any], by_number: Mapping[str, CedarRule]) -> list[Problem]:
    """Report each use of `context.subject` that Cedar treats as always false, so that a forbid would never apply."""
    fix = 'write `context.subject in Client::"NAME"`, or in a User, a Group or a list of them'
    return [
        by_number[number].problem("context.subject can be tested only with `in`", fix, near="subject")
        for number, body in parsed.items()
        if _misuses_subject(body["conditions"])
    ]


def _misuses_subject(node: Any, operator: str = "") -> bool:
    if isinstance(node, list):
        return any(map(_misuses_subject, node))
    if not isinstance(node, dict):
        return False
    if node == _SUBJECT:
        return True
    return any(
        _misuses_subject(value, name) for name, value in node.items() if (operator, name, value) not in _PROPER_USES
    )


def schema_problems(
    validation: cedarpy.ValidationResult, by_number: Mapping[str, CedarRule], schema: str
) -> list[Problem]:
    """Report the first schema error of each rule. The other errors mostly follow from the first."""
    problems: dict[str, Problem] = {}
    for error in validation.errors:
        if error.policy_id in problems:
            continue
        message = re.sub(r"^for policy `\w+`, ", "", error.error)
        if rule := by_number.get(error.policy_id):
            culprit = found[1] if (found := re.search(r'`(?:Action::")?([^`"]+)"?`', message)) else ""
            problems[error.policy_id] = rule.problem(message, _likely_fix(message, culprit, schema), near=culprit)
        else:
            problems[error.policy_id] = Problem("policy", message)
    return list(problems.values())


def _likely_fix(message: str, culprit: str, schema: str) -> str:
    if "applicable action" in message:
        return (
            'no action fits this scope; a group of actions needs `action in Action::"write"`, '
            'store skills need `resource in Agent::"store"`, and every action on a tool server is a write'
        )
    if message.endswith("are not compatible"):
        return "a list holds one type, and so do the two sides of ==; join tests on different types with ||"
    words = set(re.findall(r"[\w.]+", re.sub("//.*", "", schema)))
    if message.startswith("attribute") and culprit in words:
        return "narrow the rule to types that have it, such as `principal is Client` or `resource is Agent`"
    match = closest_match(culprit, words - {culprit}) if message.startswith(("unrecognized", "attribute")) else None
    return f'did you mean "{match}"?' if match else _SEE_SCHEMA
