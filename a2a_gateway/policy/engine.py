"""The policy engine validates a set of Cedar rules and decides access requests with them."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import cedarpy
import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.policy.argument_rules import ArgumentRule, ServerArguments
from a2a_gateway.policy.client_conditions import closed_to_apps
from a2a_gateway.policy.name_folding import (
    Fold,
    fold_name,
    folded_query,
    folded_rule,
)
from a2a_gateway.policy.pseudonyms import Pseudonymizer
from a2a_gateway.policy.resource_uris import fold_uri, without_last_slash, without_query
from a2a_gateway.policy.rule_outline import RuleOutline
from a2a_gateway.policy.rule_selection import RuleSelector, RuleSubset, actions_in
from a2a_gateway.policy.rules import CedarRule, split_rules, syntax_problem, without_comments
from a2a_gateway.policy.tool_classes import ToolEquivalence
from a2a_gateway.policy.validation import repeated_ids, schema_problems, subject_comparisons
from a2a_gateway.policy.vocabulary import (
    CALL_TOOL,
    SERVED_TYPES,
    AccessRequest,
    AuthContext,
    CedarAction,
    CedarEntity,
    PolicyQuery,
    RequestContext,
    schema_text,
    served_entity,
)

_EMPTY_CONTEXT = RequestContext()
_RULES_AT_ONCE = 8  # Cedar holds the GIL while it works, so a thousand rules at once would stall every call.
_MAX_CACHED_DECISIONS = 65_536
_QUERY_MARK = re.compile("[?#]")
_SENSITIVE_TEXT = """@id("tainted-callers-need-approval")
forbid (principal, action, resource)
when { context.tainted && resource has sensitive && resource.sensitive }
unless { context.approved };"""
_VALID_TEXT = "permit (principal, action, resource);"
_CALL_TOOL = CedarEntity("Action", CALL_TOOL.name, parents=(CedarEntity("Action", CALL_TOOL.group),))
_SENSITIVE_RULE = CedarRule("built-in", line=1, text=_SENSITIVE_TEXT, start=0)


@dataclass(frozen=True)
class PolicyDecision:
    """A policy decision is Cedar's response to one access request, with the rules that determined it."""

    allowed: bool
    rules: tuple[str, ...]
    """The determining rules, each named by its @id, or else by its file and line."""
    failed: bool = False
    """Whether a rule could not be evaluated, which denies the call."""
    actor: str = ""
    """The denied actor, if the denial is for an actor and not for the caller whom it acts for."""
    invalid_argument: Refusal | None = None
    """Why a tool call's arguments could not be put to Cedar."""


@dataclass(frozen=True)
class _FoldedRules:
    """The forbids, and the permits with an exception, with their names folded."""

    fold: Fold
    selector: RuleSelector
    names: set[str]
    differ: bool
    """Whether folding changed any of them."""


class PolicyEngine:
    """The policy engine holds one validated set of Cedar rules, and decides access requests with them."""

    def __init__(
        self,
        sources: Mapping[str, str],
        actions: Sequence[CedarAction],
        *,
        has_sensitive: bool = False,
        arguments: ServerArguments | None = None,
    ) -> None:
        """Check every rule of `sources` (file name to text) against the schema, or raise ConfigError.

        With `has_sensitive`, add the built-in rule that enforces `sensitive`, unless the files have an equivalent one.
        """
        self.rules = [rule for file, text in sources.items() for rule in split_rules(file, text)]
        if problems := [problem for rule in self.rules if (problem := syntax_problem(rule))]:
            raise ConfigError(*problems)
        if has_sensitive and not _has_equivalent(self.rules, _SENSITIVE_RULE):
            self.rules.append(_SENSITIVE_RULE)
        texts, schema = [rule.text for rule in self.rules], schema_text(actions)
        self._schema = _parsed_schema(schema)
        # Cedar numbers rules in the order of the text.
        by_number = {f"policy{number}": rule for number, rule in enumerate(self.rules)}
        servers = arguments or {}
        self.arguments = {
            f"{server}.{tool}": declared for server in servers for tool, declared in servers[server].items() if declared
        }
        """The declared arguments of each tool that has some, by SERVER.TOOL."""
        on_arguments = {n: each for n, rule in enumerate(self.rules) if (each := ArgumentRule.of(rule, servers))}
        # A rule on arguments has a schema of its own. A valid text takes its place here, to keep the others' numbers.
        checked = [_VALID_TEXT if n in on_arguments else text for n, text in enumerate(texts)]
        texts = [on_arguments[n].evaluated_text if n in on_arguments else text for n, text in enumerate(texts)]
        validation = _validate(checked, self._schema)
        if validation.errors:
            validation = _validate(_fitted(checked, validation, actions), self._schema)
        parsed = {} if validation.errors else _parsed(texts)
        ids = validation.id_annotations_by_policy_id if validation.errors else _annotated_ids(parsed)
        self._actions_named = {number: actions_in(body["action"]) for number, body in parsed.items()}
        problems = schema_problems(validation, by_number, schema)
        problems += repeated_ids(ids, {n: rule for n, rule in by_number.items() if rule is not _SENSITIVE_RULE})
        problems += subject_comparisons(parsed, by_number)
        problems += [problem for each in on_arguments.values() for problem in each.problems(actions)]
        if problems:
            raise ConfigError(*sorted(problems, key=lambda problem: (problem.file, problem.line or 0)))
        code = re.sub(r"(?m)^\s*//.*", "", "\n".join(texts))
        self.knows_approvals, self.knows_taint = "approved" in code, "tainted" in code
        self.tool_equivalence = ToolEquivalence(parsed.values(), self.arguments)
        self._names = _distinct({number: ids.get(number) or rule.place for number, rule in by_number.items()})
        self._parsed = {number: (rule, parsed[number]) for number, rule in by_number.items()}
        texts = [closed_to_apps(*each) or text for each, text in zip(self._parsed.values(), texts, strict=True)]
        self._selector = RuleSelector(dict(enumerate(texts)), parsed.values())
        self._excluding = {number: texts[number] for number, body in enumerate(parsed.values()) if _excludes(body)}
        self._folded_by_name = self._fold_rules(fold_name)
        self._pseudonymizer = Pseudonymizer(parsed.values())
        self._decisions: LruCache[bytes, PolicyDecision] = LruCache(_MAX_CACHED_DECISIONS)

    @cached_property
    def outlines(self) -> dict[str, RuleOutline]:
        """The outline of each rule, by the name that decisions give the rule, in the order of the files."""
        return {self._names[number]: RuleOutline(self._names[number], *each) for number, each in self._parsed.items()}

    @cached_property
    def argument_outlines(self) -> list[RuleOutline]:
        """The outlines of the rules that read a tool's arguments."""
        return [each for each in self.outlines.values() if each.arguments]

    def decide(
        self,
        principal: CedarEntity,
        access_request: AccessRequest,
        auth_context: AuthContext,
        now: float,
        request_context: RequestContext = _EMPTY_CONTEXT,
    ) -> PolicyDecision:
        """Decide whether the principal may perform the action on the resource.

        A sender controls the guard's findings, so a request with findings must also be permitted without them.
        """
        query = PolicyQuery(principal, access_request, auth_context, request_context)
        decision = self._decide_each_reading(query, now)
        if not (decision.allowed and request_context.findings):
            return decision
        without_findings = msgspec.structs.replace(request_context, findings=())
        return self._decide_each_reading(msgspec.structs.replace(query, request_context=without_findings), now)

    def may_change_with_time(self, request: AccessRequest) -> bool:
        return self._selector.may_read_time(request)

    def _decide(self, query: PolicyQuery, now: float) -> PolicyDecision:
        """Decide a query, or return its cached decision, which may come from a caller whom no rule can tell apart."""
        if decision := self._decisions.get(key := cache_key(msgspec.msgpack.encode(query))):
            return decision
        told = self._pseudonymizer.apply_to(query)
        if not (decision := self._decisions.get(told_key := cache_key(msgspec.msgpack.encode(told)))):
            decision, changes_with_time = self._evaluate_each_spelling(told, now)
            # A caller can vary its arguments without end, and would push everyone's decisions out of the cache.
            if changes_with_time or (query.access_request.arguments and not query.access_request.is_sample):
                return decision
            self._decisions.put(told_key, decision)
        return self._decisions.put(key, decision)

    def _evaluate_each_spelling(self, query: PolicyQuery, now: float) -> tuple[PolicyDecision, bool]:
        """Return Cedar's decision, and whether it may depend on the time.

        A permitted query is evaluated again with its names folded, so that another spelling escapes no forbid.
        """
        encoded = msgspec.msgpack.encode(query)
        rules, changes_with_time = self._selector.select(query)
        decision = self._evaluate(rules, query, now)
        for folded_rules, spelling in self._spellings(query) if decision.allowed and self._excluding else ():
            folded = folded_query(spelling, folded_rules.fold)
            # The encodings are compared, because entities compare equal whatever their attributes and groups.
            if decision.allowed and (folded_rules.differ or msgspec.msgpack.encode(folded) != encoded):
                rules, reads_time = folded_rules.selector.select(folded)
                changes_with_time |= reads_time
                again = self._evaluate(rules, folded, now)
                lapsed = folded_rules.names.difference(again.rules)  # A permit lapses if its exception matches now.
                if again.rules and not again.allowed:
                    decision = again
                elif again.failed or lapsed.issuperset(decision.rules):
                    decision = PolicyDecision(False, (), failed=again.failed)
        return decision, changes_with_time

    def _decide_each_reading(self, query: PolicyQuery, now: float) -> PolicyDecision:
        """Decide a query. A URI needs a permit without its query and fragment too, since a server may ignore them.

        A permit that has "?" or "#" in it is about those parts, and is enough unless a rule forbids the rest.
        """
        decision, resource = self._decide(query, now), query.access_request.resource
        if not (decision.allowed and resource.type == "Resource" and _QUERY_MARK.search(resource.id)):
            return decision
        bare = self._decide(_with_uri(query, without_query(str(resource.attributes["name"]))), now)
        is_meant = any(_QUERY_MARK.search(without_comments(self.outlines[each].rule.text)) for each in decision.rules)
        return decision if bare.allowed or (is_meant and not (bare.rules or bare.failed)) else bare

    def _spellings(self, query: PolicyQuery) -> list[tuple[_FoldedRules, PolicyQuery]]:
        """Return the queries to evaluate again once folded, each with the rules that are folded in the same way."""
        if (resource := query.access_request.resource).type != "Resource":
            return [(self._folded_by_name, query)]
        uri = str(resource.attributes["name"])
        return [(self._folded_by_uri, _with_uri(query, each)) for each in dict.fromkeys((uri, without_last_slash(uri)))]

    @cached_property
    def _folded_by_uri(self) -> _FoldedRules:
        return self._fold_rules(fold_uri)

    def _fold_rules(self, fold: Fold) -> _FoldedRules:
        folded = {number: text for number, each in self._excluding.items() if (text := folded_rule(each, fold))}
        selector = RuleSelector(folded, _parsed(list(folded.values())).values())
        differ = any(text != without_comments(self._excluding[number]) for number, text in folded.items())
        return _FoldedRules(fold, selector, {self._names[f"policy{number}"] for number in folded}, differ)

    def _evaluate(self, rules: RuleSubset, query: PolicyQuery, now: float) -> PolicyDecision:
        access_request, auth_context, request_context = query.access_request, query.auth_context, query.request_context
        time = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        context = {
            "auth_method": auth_context.auth_method,
            "proof": auth_context.proof,
            **auth_context.client_facts,
            "delegation_depth": auth_context.delegation_depth,
            "tainted": bool(request_context.tainted_by),
            "tainted_by": list(request_context.tainted_by),
            "findings": list(request_context.findings),
            "approved": request_context.approved,
            "time": {"__extn": {"fn": "datetime", "arg": time}},
        }
        # Cedar gets only this call's entities, so a decision's cost does not grow with the number of clients.
        involved = [query.principal, access_request.resource, *access_request.resource.parents]
        if subject := auth_context.subject:
            # A context field has one type, but a subject may be a client or a user, so a stand-in is `in` it.
            stand_in = CedarEntity("Subject", str(subject), {"project": subject.attributes["project"]}, (subject,))
            context["subject"] = {"__entity": _uid(stand_in)}
            involved += [stand_in, subject]
        if access_request.action.name == CALL_TOOL.name:
            context["arguments"] = dict(access_request.arguments or ())
        # No one schema fits every tool's arguments. Without a schema, Cedar needs the action's group as an entity.
        schema = None if access_request.arguments else self._schema
        involved += [_CALL_TOOL] if schema is None else []
        entities = [_entity_json(entity) for entity in dict.fromkeys(involved)]
        request = {
            "principal": _uid(query.principal),
            "action": {"type": "Action", "id": access_request.action.name},
            "resource": _uid(access_request.resource),
            "context": context,
        }
        result = cedarpy.is_authorized(request, rules.policies, msgspec.json.encode(entities).decode(), schema)
        # Cedar skips a rule that fails, so a failing forbid would otherwise allow the call.
        if errors := result.diagnostics.errors:
            failing = _global_ids(rules, re.findall(r"`(policy\d+)`", " ".join(errors)))
            return PolicyDecision(False, self._named(failing), failed=True)
        reasons = _global_ids(rules, result.diagnostics.reasons)
        if result.allowed and access_request.action.only_by_name:
            reasons = [number for number in reasons if access_request.action.name in self._actions_named[number]]
        return PolicyDecision(result.allowed and bool(reasons), self._named(reasons))

    def _named(self, numbers: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted({self._names[number] for number in numbers if number in self._names}))


def _with_uri(query: PolicyQuery, uri: str) -> PolicyQuery:
    resource = query.access_request.resource
    other = served_entity(resource.type, resource.parents[0].id, uri, sensitive=bool(resource.attributes["sensitive"]))
    return msgspec.structs.replace(query, access_request=replace(query.access_request, resource=other))


def _excludes(rule: Mapping[str, Any]) -> bool:
    """Return whether a rule is a forbid, or a permit with an exception."""
    nodes = objects_in(rule["conditions"])
    return rule["effect"] == "forbid" or any(
        node.get("kind") == "unless" or not node.keys().isdisjoint(("!", "!=", "if")) for node in nodes
    )


def _has_equivalent(rules: Sequence[CedarRule], wanted: CedarRule) -> bool:
    first, *others = filter(None, map(RuleOutline.of, [wanted, *(rule for rule in rules if "sensitive" in rule.text)]))
    return any(each.meaning == first.meaning for each in others)


def _global_ids(rules: RuleSubset, numbers: Sequence[str]) -> list[str]:
    """Translate the ids that Cedar gives a subset's rules, which start from 0, to their ids in the whole policy."""
    places = (int(number.removeprefix("policy")) for number in numbers)
    return [f"policy{rules.numbers[place]}" for place in places if place < len(rules.numbers)]


def _uid(entity: CedarEntity) -> dict[str, str]:
    return {"type": entity.type, "id": entity.id}


def _entity_json(entity: CedarEntity) -> dict[str, Any]:
    return {"uid": _uid(entity), "attrs": entity.attributes, "parents": [_uid(parent) for parent in entity.parents]}


def _annotated_ids(policies: Mapping[str, Any]) -> dict[str, str]:
    return {number: name for number, body in policies.items() if (name := body.get("annotations", {}).get("id"))}


def _distinct(names: Mapping[str, str]) -> dict[str, str]:
    """Number the names that repeat, as when two rules without an @id start on the same line."""
    uses: Counter[str] = Counter()
    distinct = {}
    for number, name in names.items():
        uses[name] += 1
        distinct[number] = name if uses[name] == 1 else f"{name}#{uses[name]}"
    return distinct


@lru_cache(maxsize=1)
def _parsed_schema(text: str) -> cedarpy.Schema:
    """Parse the schema, which is the same for every revision and takes longer than a small policy's rules."""
    return cedarpy.Schema.from_str(text)


def _validate(texts: Sequence[str], schema: cedarpy.Schema) -> cedarpy.ValidationResult:
    """Validate the rules in batches. If a batch fails, validate all at once, so that errors have the right ids."""
    batch: list[str] = []
    for number, text in enumerate(texts, 1):
        batch.append(text)
        # The text decides where a batch ends, so that one more rule leaves most batches as they were.
        if number < len(texts) and len(batch) < _RULES_AT_ONCE and zlib.crc32(text.encode()) % _RULES_AT_ONCE:
            continue
        raise_if_cancelled()
        if _validated("\n".join(batch), schema).errors:
            return cedarpy.validate_policies("\n".join(texts), schema)
        batch = []
    return _validated("", schema)


@lru_cache(maxsize=512)
def _validated(text: str, schema: cedarpy.Schema) -> cedarpy.ValidationResult:
    """Validate a batch of rules. The result is cached, because most changes of policy leave the rules as they were."""
    return cedarpy.validate_policies(text, schema)


def _fitted(texts: Sequence[str], validation: cedarpy.ValidationResult, actions: Sequence[CedarAction]) -> list[str]:
    """Return the rules with a valid stand-in for each whose only faults concern the optional types.

    A rule that tells types apart need not think of prompts, resources, logs, providers and runs' files, which most
    gateways do not have. If it is ever evaluated for one of them and fails, it refuses that call.
    """
    fitted, optional = list(texts), {*SERVED_TYPES, "Provider", "WorkFile"} - {"Tool"}
    others = (replace(each, also_on=()) for each in actions if each.resource_type not in optional)
    schema = cedarpy.Schema.from_str(schema_text(others))
    for number in {int(found) for each in validation.errors for found in re.findall(r"\d+", each.policy_id)}:
        raise_if_cancelled()
        names_one = re.search(rf"\b({'|'.join(optional)})\b", without_comments(texts[number]))
        if not (names_one or cedarpy.validate_policies(texts[number], schema).errors):
            fitted[number] = "forbid (principal, action, resource);"
    return fitted


def _parsed(texts: Sequence[str]) -> dict[str, Any]:
    """Return each rule in Cedar's JSON form, in order, under the id that Cedar would give it in the whole text."""
    parsed: dict[str, Any] = {}
    for start in range(0, len(texts), _RULES_AT_ONCE):
        raise_if_cancelled()
        some = texts[start : start + _RULES_AT_ONCE]
        bodies = msgspec.json.decode(cedarpy.policies_to_json_str("\n".join(some)))["staticPolicies"]
        parsed |= {f"policy{start + number}": bodies[f"policy{number}"] for number in range(len(some))}
    return parsed
