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

from a2a_gateway.cancellation import raise_if_cancelled
from a2a_gateway.errors import ConfigError
from a2a_gateway.policy.folding import folded_circumstances, folded_entity, folded_rule, folded_situation
from a2a_gateway.policy.likeness import ToolLikeness
from a2a_gateway.policy.mistakes import repeated_ids, schema_problems, subject_comparisons
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.rules import Rule, split_rules, syntax_problem, without_comments
from a2a_gateway.policy.slices import Slice, Slices, actions_in
from a2a_gateway.policy.vocabulary import Action, Circumstances, Demand, Entity, Situation, schema_text
from a2a_gateway.recent import Recent, key_for
from a2a_gateway.strict_json import objects_in

_PLAIN = Situation()
_RULES_AT_ONCE = 8  # Cedar holds the interpreter while it works, and a thousand rules would stop every call.
_VERDICTS_KEPT = 32_768
_SENSITIVE_RULE = Rule(
    "built-in",
    1,
    """@id("tainted-callers-need-approval")
forbid (principal, action, resource)
when { context.tainted && resource has sensitive && resource.sensitive }
unless { context.approved };""",
    0,
)


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    rules: tuple[str, ...]
    """The deciding rules, each by its @id, or else by file and line."""
    failed: bool = False
    """Whether a rule could not be evaluated, which denies the call."""
    actor: str = ""
    """Set if it is an actor that was denied, and not the caller whom it acts for."""


class Policy:
    def __init__(self, sources: Mapping[str, str], actions: Sequence[Action], *, has_sensitive: bool = False) -> None:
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
        self.tool_likeness = ToolLikeness(parsed.values())
        self._names = _distinct({number: ids.get(number) or rule.place for number, rule in by_number.items()})
        self._parsed = {number: (rule, parsed[number]) for number, rule in by_number.items()}
        bodies = [parsed[number] for number in by_number]
        self._slices = Slices([rule.text for rule in self.rules], bodies, cedarpy.PolicySet.from_str(text))
        self._folded = _FoldedRules({n: self.rules[n].text for n, body in enumerate(bodies) if _excludes(body)})
        self._folded_names = {self._names[f"policy{number}"] for number in self._folded.numbers}
        self._verdicts: Recent[bytes, Verdict] = Recent(_VERDICTS_KEPT)

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        """By the names that verdicts give the rules, in the order of the files."""
        return {self._names[number]: Outline(self._names[number], *each) for number, each in self._parsed.items()}

    def decide(
        self, principal: Entity, demand: Demand, circumstances: Circumstances, now: float, situation: Situation = _PLAIN
    ) -> Verdict:
        """A sender chooses its findings, so what is permitted with them must be permitted without them too."""
        verdict = self._decide(principal, demand, circumstances, now, situation)
        if not (verdict.allowed and situation.findings):
            return verdict
        return self._decide(principal, demand, circumstances, now, msgspec.structs.replace(situation, findings=()))

    def _decide(
        self, principal: Entity, demand: Demand, circumstances: Circumstances, now: float, situation: Situation
    ) -> Verdict:
        """A verdict is kept under all that Cedar is told but the time, and only if no rule can have read that."""
        key = key_for(msgspec.msgpack.encode((principal, demand, circumstances, situation)))
        if verdict := self._verdicts.get(key):
            return verdict
        rules, changes_with_time = self._slices.for_call(principal, demand)
        verdict = self._ask(rules, principal, demand, circumstances, now, situation)
        if verdict.allowed and self._folded.numbers:
            call = principal, demand, circumstances, situation
            who, what = folded_entity(principal), replace(demand, resource=folded_entity(demand.resource))
            facts, state = folded_circumstances(circumstances), folded_situation(situation)
            # As encoded, since entities are equal whatever their attributes and groups.
            if self._folded.differ or msgspec.msgpack.encode((who, what, facts, state)) != msgspec.msgpack.encode(call):
                rules, reads_time = self._folded.for_call(who, what)
                changes_with_time |= reads_time
                again = self._ask(rules, who, what, facts, now, state)
                lapsed = self._folded_names.difference(again.rules)  # Of permits, those whose exception matches now.
                if again.rules and not again.allowed:
                    verdict = again
                elif again.failed or lapsed.issuperset(verdict.rules):
                    verdict = Verdict(False, (), failed=again.failed)
        return verdict if changes_with_time else self._verdicts.put(key, verdict)

    def _ask(
        self,
        rules: Slice,
        principal: Entity,
        demand: Demand,
        circumstances: Circumstances,
        now: float,
        situation: Situation,
    ) -> Verdict:
        time = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        context = {
            "auth_method": circumstances.auth_method,
            "proof": circumstances.proof,
            "client": circumstances.client,
            "delegation_depth": circumstances.delegation_depth,
            "tainted": bool(situation.tainted_by),
            "tainted_by": list(situation.tainted_by),
            "findings": list(situation.findings),
            "approved": situation.approved,
            "time": {"__extn": {"fn": "datetime", "arg": time}},
        }
        # Only this call's entities, so a decision costs the same however many clients there are.
        involved = [principal, demand.resource, *demand.resource.parents]
        if subject := circumstances.subject:
            # A context's member has one type, and a subject may be a client or a user.
            stand_in = Entity("Subject", str(subject), {"project": subject.attributes["project"]}, (subject,))
            context["subject"] = {"__entity": _uid(stand_in)}
            involved += [stand_in, subject]
        entities = [_describe(entity) for entity in dict.fromkeys(involved)]
        request = {
            "principal": _uid(principal),
            "action": {"type": "Action", "id": demand.action.name},
            "resource": _uid(demand.resource),
            "context": context,
        }
        result = cedarpy.is_authorized(request, rules.policies, msgspec.json.encode(entities).decode(), self._schema)
        # Cedar skips a rule that fails, so a failing forbid would otherwise allow the call.
        if errors := result.diagnostics.errors:
            return Verdict(
                False, self._named(_among_all(rules, re.findall(r"`(policy\d+)`", " ".join(errors)))), failed=True
            )
        reasons = _among_all(rules, result.diagnostics.reasons)
        if result.allowed and demand.action.only_by_name:
            reasons = [number for number in reasons if demand.action.name in self._actions_named[number]]
        return Verdict(result.allowed and bool(reasons), self._named(reasons))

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
        self._slices = Slices(list(texts.values()), bodies, cedarpy.PolicySet.from_str(whole))

    def for_call(self, principal: Entity, demand: Demand) -> tuple[Slice, bool]:
        rules, reads_time = self._slices.for_call(principal, demand)
        return Slice(rules.policies, [self.numbers[place] for place in rules.numbers]), reads_time


def _excludes(rule: Mapping[str, Any]) -> bool:
    """Whether it is a forbid, or a permit with an exception."""
    nodes = objects_in(rule["conditions"])
    return rule["effect"] == "forbid" or any(
        node.get("kind") == "unless" or not node.keys().isdisjoint(("!", "!=", "if")) for node in nodes
    )


def _has_rule_like(rules: Sequence[Rule], wanted: Rule) -> bool:
    first, *others = filter(None, map(Outline.of, [wanted, *(rule for rule in rules if "sensitive" in rule.text)]))
    return any(each.meaning == first.meaning for each in others)


def _among_all(rules: Slice, numbers: Sequence[str]) -> list[str]:
    """Cedar numbers a slice's rules from 0."""
    places = (int(number.removeprefix("policy")) for number in numbers)
    return [f"policy{rules.numbers[place]}" for place in places if place < len(rules.numbers)]


def _uid(entity: Entity) -> dict[str, str]:
    return {"type": entity.type, "id": entity.id}


def _describe(entity: Entity) -> dict[str, Any]:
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
