"""A checked set of rules, and the decisions that it gives."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import cedarpy
import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.errors import ConfigError
from a2a_gateway.policy.name_folding import folded_auth_context, folded_entity, folded_request_context, folded_rule
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.policy.rule_selection import RuleSelector, RuleSubset, actions_in
from a2a_gateway.policy.rules import CedarRule, split_rules, syntax_problem, without_comments
from a2a_gateway.policy.tool_classes import ToolEquivalence
from a2a_gateway.policy.validation import repeated_ids, schema_problems, subject_comparisons
from a2a_gateway.policy.vocabulary import (
    AccessRequest,
    AuthContext,
    CedarAction,
    CedarEntity,
    RequestContext,
    schema_text,
)

_PLAIN = RequestContext()
_RULES_AT_ONCE = 8  # Cedar holds the interpreter while it works, and a thousand rules would stop every call.
_MAX_CACHED_DECISIONS = 32_768
_SENSITIVE_RULE = CedarRule(
    "built-in",
    1,
    """@id("tainted-callers-need-approval")
forbid (principal, action, resource)
when { context.tainted && resource has sensitive && resource.sensitive }
unless { context.approved };""",
    0,
)


@dataclass(frozen=True)
class PolicyDecision:
    allowed: bool
    rules: tuple[str, ...]
    """The deciding rules, each by its @id, or else by file and line."""
    failed: bool = False
    """Whether a rule could not be evaluated, which denies the call."""
    actor: str = ""
    """Set if it is an actor that was denied, and not the caller whom it acts for."""


class PolicyEngine:
    def __init__(
        self, sources: Mapping[str, str], actions: Sequence[CedarAction], *, has_sensitive: bool = False
    ) -> None:
        """Check every rule of `sources` (file name to text) against the schema, or raise ConfigError.

        With `has_sensitive`, the rule that enforces that mark is added, unless the files have the same one.
        """
        self.rules = [rule for file, text in sources.items() for rule in split_rules(file, text)]
        if problems := [problem for rule in self.rules if (problem := syntax_problem(rule))]:
            raise ConfigError(*problems)
        if has_sensitive and not _has_rule_like(self.rules, _SENSITIVE_RULE):
            self.rules.append(_SENSITIVE_RULE)
        text, schema = "\n".join(rule.text for rule in self.rules), schema_text(actions)
        self._schema = cedarpy.Schema.from_str(schema)
        # Cedar numbers rules in the order of the text.
        by_number = {f"policy{number}": rule for number, rule in enumerate(self.rules)}
        validation = _validated([rule.text for rule in self.rules], self._schema)
        parsed = {} if validation.errors else _parsed([rule.text for rule in self.rules])
        ids = validation.id_annotations_by_policy_id if validation.errors else _annotated_ids(parsed)
        self._actions_named = {number: actions_in(body["action"]) for number, body in parsed.items()}
        problems = schema_problems(validation, by_number, schema)
        problems += repeated_ids(ids, {n: rule for n, rule in by_number.items() if rule is not _SENSITIVE_RULE})
        problems += subject_comparisons(parsed, by_number)
        if problems:
            raise ConfigError(*sorted(problems, key=lambda problem: (problem.file, problem.line or 0)))
        self.knows_approvals, self.knows_taint = (
            any(word in re.sub("(?m)^\\s*//.*", "", rule.text) for rule in self.rules)
            for word in ("approved", "tainted")
        )
        self.tool_equivalence = ToolEquivalence(parsed.values())
        self._names = _distinct({number: ids.get(number) or rule.place for number, rule in by_number.items()})
        self._parsed = {number: (rule, parsed[number]) for number, rule in by_number.items()}
        bodies = [parsed[number] for number in by_number]
        self._slices = RuleSelector([rule.text for rule in self.rules], bodies, cedarpy.PolicySet.from_str(text))
        self._folded = _FoldedRules({n: self.rules[n].text for n, body in enumerate(bodies) if _excludes(body)})
        self._folded_names = {self._names[f"policy{number}"] for number in self._folded.numbers}
        self._decisions: LruCache[bytes, PolicyDecision] = LruCache(_MAX_CACHED_DECISIONS)

    @cached_property
    def outlines(self) -> dict[str, RuleOutline]:
        """By the names that verdicts give the rules, in the order of the files."""
        return {self._names[number]: RuleOutline(self._names[number], *each) for number, each in self._parsed.items()}

    def decide(
        self,
        principal: CedarEntity,
        access_request: AccessRequest,
        auth_context: AuthContext,
        now: float,
        request_context: RequestContext = _PLAIN,
    ) -> PolicyDecision:
        """A sender chooses its findings, so what is permitted with them must be permitted without them too."""
        decision = self._decide(principal, access_request, auth_context, now, request_context)
        if not (decision.allowed and request_context.findings):
            return decision
        return self._decide(
            principal, access_request, auth_context, now, msgspec.structs.replace(request_context, findings=())
        )

    def _decide(
        self,
        principal: CedarEntity,
        access_request: AccessRequest,
        auth_context: AuthContext,
        now: float,
        request_context: RequestContext,
    ) -> PolicyDecision:
        """A verdict is kept under all that Cedar is told but the time, and only if no rule can have read that."""
        key = cache_key(msgspec.msgpack.encode((principal, access_request, auth_context, request_context)))
        if decision := self._decisions.get(key):
            return decision
        rules, changes_with_time = self._slices.for_call(principal, access_request)
        decision = self._ask(rules, principal, access_request, auth_context, now, request_context)
        if decision.allowed and self._folded.numbers:
            call = principal, access_request, auth_context, request_context
            who, what = (
                folded_entity(principal),
                replace(access_request, resource=folded_entity(access_request.resource)),
            )
            facts, state = folded_auth_context(auth_context), folded_request_context(request_context)
            # As encoded, since entities are equal whatever their attributes and groups.
            if self._folded.differ or msgspec.msgpack.encode((who, what, facts, state)) != msgspec.msgpack.encode(call):
                rules, reads_time = self._folded.for_call(who, what)
                changes_with_time |= reads_time
                again = self._ask(rules, who, what, facts, now, state)
                lapsed = self._folded_names.difference(again.rules)  # Of permits, those whose exception matches now.
                if again.rules and not again.allowed:
                    decision = again
                elif again.failed or lapsed.issuperset(decision.rules):
                    decision = PolicyDecision(False, (), failed=again.failed)
        return decision if changes_with_time else self._decisions.put(key, decision)

    def _ask(
        self,
        rules: RuleSubset,
        principal: CedarEntity,
        access_request: AccessRequest,
        auth_context: AuthContext,
        now: float,
        request_context: RequestContext,
    ) -> PolicyDecision:
        time = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        context = {
            "auth_method": auth_context.auth_method,
            "proof": auth_context.proof,
            "client": auth_context.client,
            "delegation_depth": auth_context.delegation_depth,
            "tainted": bool(request_context.tainted_by),
            "tainted_by": list(request_context.tainted_by),
            "findings": list(request_context.findings),
            "approved": request_context.approved,
            "time": {"__extn": {"fn": "datetime", "arg": time}},
        }
        # Only this call's entities, so a decision costs the same however many clients there are.
        involved = [principal, access_request.resource, *access_request.resource.parents]
        if subject := auth_context.subject:
            # A context's member has one type, and a subject may be a client or a user.
            stand_in = CedarEntity("Subject", str(subject), {"project": subject.attributes["project"]}, (subject,))
            context["subject"] = {"__entity": _uid(stand_in)}
            involved += [stand_in, subject]
        entities = [_describe(entity) for entity in dict.fromkeys(involved)]
        request = {
            "principal": _uid(principal),
            "action": {"type": "Action", "id": access_request.action.name},
            "resource": _uid(access_request.resource),
            "context": context,
        }
        result = cedarpy.is_authorized(request, rules.policies, msgspec.json.encode(entities).decode(), self._schema)
        # Cedar skips a rule that fails, so a failing forbid would otherwise allow the call.
        if errors := result.diagnostics.errors:
            return PolicyDecision(
                False, self._named(_among_all(rules, re.findall(r"`(policy\d+)`", " ".join(errors)))), failed=True
            )
        reasons = _among_all(rules, result.diagnostics.reasons)
        if result.allowed and access_request.action.only_by_name:
            reasons = [number for number in reasons if access_request.action.name in self._actions_named[number]]
        return PolicyDecision(result.allowed and bool(reasons), self._named(reasons))

    def _named(self, numbers: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted({self._names[number] for number in numbers if number in self._names}))


class _FoldedRules:
    """The rules that exclude something, with their names folded. A permitted call is folded and put to these too."""

    def __init__(self, rules: Mapping[int, str]) -> None:
        """Each rule's text by its place among all the rules."""
        texts = {number: text for number, written in rules.items() if (text := folded_rule(written))}
        self.numbers = list(texts)
        self.differ = any(text != without_comments(rules[number]) for number, text in texts.items())
        whole = "\n".join(texts.values())
        bodies = list(_parsed(list(texts.values())).values())
        self._slices = RuleSelector(list(texts.values()), bodies, cedarpy.PolicySet.from_str(whole))

    def for_call(self, principal: CedarEntity, access_request: AccessRequest) -> tuple[RuleSubset, bool]:
        rules, reads_time = self._slices.for_call(principal, access_request)
        return RuleSubset(rules.policies, [self.numbers[place] for place in rules.numbers]), reads_time


def _excludes(rule: Mapping[str, Any]) -> bool:
    """Whether it is a forbid, or a permit with an exception."""
    nodes = objects_in(rule["conditions"])
    return rule["effect"] == "forbid" or any(
        node.get("kind") == "unless" or not node.keys().isdisjoint(("!", "!=", "if")) for node in nodes
    )


def _has_rule_like(rules: Sequence[CedarRule], wanted: CedarRule) -> bool:
    first, *others = filter(None, map(RuleOutline.of, [wanted, *(rule for rule in rules if "sensitive" in rule.text)]))
    return any(each.meaning == first.meaning for each in others)


def _among_all(rules: RuleSubset, numbers: Sequence[str]) -> list[str]:
    """Cedar numbers a slice's rules from 0."""
    places = (int(number.removeprefix("policy")) for number in numbers)
    return [f"policy{rules.numbers[place]}" for place in places if place < len(rules.numbers)]


def _uid(entity: CedarEntity) -> dict[str, str]:
    return {"type": entity.type, "id": entity.id}


def _describe(entity: CedarEntity) -> dict[str, Any]:
    return {"uid": _uid(entity), "attrs": entity.attributes, "parents": [_uid(parent) for parent in entity.parents]}


def _annotated_ids(policies: Mapping[str, Any]) -> dict[str, str]:
    return {number: name for number, body in policies.items() if (name := body.get("annotations", {}).get("id"))}


def _distinct(names: Mapping[str, str]) -> dict[str, str]:
    """Two rules without an @id can start on one line."""
    uses: Counter[str] = Counter()
    distinct = {}
    for number, name in names.items():
        uses[name] += 1
        distinct[number] = name if uses[name] == 1 else f"{name}#{uses[name]}"
    return distinct


def _validated(texts: Sequence[str], schema: cedarpy.Schema) -> cedarpy.ValidationResult:
    """Only if there is a mistake are all validated at once, so that the errors have the rules' own numbers."""
    for start in range(0, len(texts), _RULES_AT_ONCE):
        raise_if_cancelled()
        if cedarpy.validate_policies("\n".join(texts[start : start + _RULES_AT_ONCE]), schema).errors:
            return cedarpy.validate_policies("\n".join(texts), schema)
    return cedarpy.validate_policies("", schema)


def _parsed(texts: Sequence[str]) -> dict[str, Any]:
    """Each rule as Cedar's JSON, in order, by the id that Cedar would give it in the whole text."""
    parsed: dict[str, Any] = {}
    for start in range(0, len(texts), _RULES_AT_ONCE):
        raise_if_cancelled()
        some = texts[start : start + _RULES_AT_ONCE]
        bodies = msgspec.json.decode(cedarpy.policies_to_json_str("\n".join(some)))["staticPolicies"]
        parsed |= {f"policy{start + number}": bodies[f"policy{number}"] for number in range(len(some))}
    return parsed
