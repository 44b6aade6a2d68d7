"""The validation of rules that read `context.arguments`. Each is checked against the tools that its scope names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cedarpy
import msgspec

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.strict_json import objects_in
from a2a_gateway._lib.text import closest_match, quoted
from a2a_gateway.config.arguments import ArgumentKind, DeclaredArguments
from a2a_gateway.errors import Problem
from a2a_gateway.policy.argument_comparisons import ARGUMENTS, ArgumentComparison, comparisons_in, names_read
from a2a_gateway.policy.argument_forms import CASELESS_KINDS, TYPES, NotCanonical, policy_value
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.rules import COMMENT, STRING, CedarRule
from a2a_gateway.policy.validation import schema_problems
from a2a_gateway.policy.vocabulary import CALL_TOOL, CedarAction, schema_text

ServerArguments = Mapping[str, Mapping[str, DeclaredArguments]]
"""The declarations of every tool server, by server and then by tool."""

_TEXTS = re.compile(f"{COMMENT}|{STRING}", re.DOTALL)
_CEDAR_TYPES = {str: "String", int: "Long", bool: "Bool"}
_AS_SENT: dict[ArgumentKind, str] = {"path": "{}", "url_host": "https://{}", "mail_domain": "a@{}"}
_HOW_TO_WRITE = {
    "path": 'write it like "/docs", or as a pattern like "/docs/*"',
    "url_host": 'policy sees only the host, so write it like "example.com" or "*.example.com"',
    "mail_domain": 'policy sees only the domain, so write it like "example.com" or "*.example.com"',
}


class ArgumentRule:
    """An argument rule is a rule that reads a tool's arguments, with the declarations that its scope reaches."""

    def __init__(self, rule: CedarRule, body: dict[str, Any], servers: ServerArguments) -> None:
        self._rule, self._body = rule, body
        scope = self._body["resource"]
        self._anchor = scope.get("in", scope).get("entity", {"type": "", "id": ""})
        # A forbid also applies to other spellings of its tool's name.
        server, _, tool = fold_name(self._anchor["id"]).partition(".")
        named = [tools for name, tools in servers.items() if fold_name(name) == server]
        self._has_server = bool(named)
        self._tools = [each for tools in named for name, each in tools.items() if tool in ("", fold_name(name))]
        self._kinds: dict[str, set[ArgumentKind]] = {}
        for entry in (entry for declared in self._tools for entry in declared.values()):
            self._kinds.setdefault(entry.name, set()).add(entry.kind)
        self.evaluated_text = self._lower_hosts()

    @classmethod
    def of(cls, rule: CedarRule, servers: ServerArguments) -> "ArgumentRule | None":
        """Return None for a rule that reads no argument."""
        if "arguments" not in rule.text and "\\" not in rule.text:
            return None
        return cls(rule, body, servers) if ARGUMENTS in objects_in(body := _body_of(rule.text)) else None

    def _lower_hosts(self) -> str:
        """Put the literals that are compared with a host or a domain in lower case, and return the rule's new text.

        The text is edited, because Cedar writes a rule from JSON with more brackets than its parser can take.
        """
        literals = set[str]()
        for each in comparisons_in(self._body["conditions"]):
            if not self._kinds.get(each.name, set()).isdisjoint(CASELESS_KINDS):
                literals.update(f'"{text}"' for text in (*each.values, *map("*".join, each.patterns)))
                for node in objects_in(each.literals):
                    node.update({key: node[key].lower() for key in ("Value", "Literal") if type(node.get(key)) is str})
        return _TEXTS.sub(lambda found: found[0].lower() if found[0] in literals else found[0], self._rule.text)

    def problems(self, actions: Sequence[CedarAction]) -> list[Problem]:
        raise_if_cancelled()
        if mistake := next(self._mistakes(), None):
            return [self._rule.problem(*mistake)]
        if not self._has_server:  # Its server may have been removed, and then the rule applies to nothing.
            return []
        schema = schema_text(actions, ", ".join(map(self._attribute, sorted(self._kinds))))
        validation = cedarpy.validate_policies(self._rule.text, _parsed_schema(schema))
        return [self._with_own_fix(each) for each in schema_problems(validation, {"policy0": self._rule}, schema)]

    def _with_own_fix(self, problem: Problem) -> Problem:
        """Replace advice to read the schema's file, which has no declarations."""
        if found := re.search(r"optional attribute `arguments\.(\w+)`", problem.message):
            return replace(problem, fix=f"some calls lack it, so test `context.arguments has {found[1]}` first")
        if problem.message.startswith("unexpected type"):
            kinds = (f"{name} is a {_CEDAR_TYPES[TYPES[min(each)]]}" for name, each in sorted(self._kinds.items()))
            return replace(problem, fix=f"as declared, {', '.join(kinds)}")
        return problem

    def _attribute(self, name: str) -> str:
        """Return a name's line in the schema. It is optional, so Cedar demands `has`, if some call can lack it."""
        is_certain = self._anchor["type"] == "Tool" and all(
            any(entry.name == name and not entry.optional for entry in each.values()) for each in self._tools
        )
        return f'"{name}"{"" if is_certain else "?"}: {_CEDAR_TYPES[TYPES[min(self._kinds[name])]]}'

    def _mistakes(self) -> Iterator[tuple[str, str, str]]:
        """Yield what Cedar would miss or explain badly, as a message, a fix and the text to point at."""
        conditions, action = self._body["conditions"], self._body["action"]
        names = names_read(conditions)
        actions = {each["id"] for each in action.get("entities") or [action.get("entity", {"id": ""})]}
        if self._anchor["type"] not in ("Tool", "ToolServer") or actions != {CALL_TOOL.name}:
            fix = 'write `action == Action::"CallTool"`, and `resource == Tool::"…"` or `resource in ToolServer::"…"`'
            yield "a rule on arguments needs CallTool and a tool or tool server in its scope", fix, "arguments"
        if len(names) < list(objects_in(conditions)).count(ARGUMENTS):
            yield "context.arguments can be read only by name", "write `context.arguments.NAME`", "arguments"
        for name in names if self._has_server else ():
            if name not in self._kinds:
                renamed = (each[name].name for each in self._tools if name in each)
                match = next(renamed, None) or closest_match(name, self._kinds)
                fix = f'did you mean "{match}"?' if match else "declare it with `a2a-gateway tool declare`"
                yield f"{quoted(self._anchor['id'])} declares no argument {quoted(name)}", fix, name
            elif len(self._kinds[name]) > 1:
                yield f"{quoted(name)} has several kinds in these tools", "name one tool, or rename one with `as`", name
        if _body_of(self.evaluated_text) != self._body:
            message = "a host or domain has capitals, and is escaped or is also compared with something else"
            yield message, "write the host or domain in lower case", "arguments"
        for each in comparisons_in(conditions) if self._has_server else ():
            [kind] = self._kinds[each.name]
            for text in _impossible_literals(kind, each):
                yield (
                    f"no {kind} can be {quoted(text)}, so this rule does not do what it says",
                    _HOW_TO_WRITE[kind],
                    text,
                )


def _impossible_literals(kind: ArgumentKind, comparison: ArgumentComparison) -> Iterator[str]:
    """Yield the literals and patterns that no canonical value matches. A forbid with one would protect nothing."""
    if kind in _AS_SENT:
        for parts in [*((each,) for each in comparison.values if isinstance(each, str)), *comparison.patterns]:
            # A wildcard may have to supply the start of a path, or the rest of an address.
            fillings = [filler.join(parts) for filler in ("a", "1", "1.1", "1.1.1", ":1")]
            fillings += [f"/{fillings[0]}"] if len(parts) > 1 and not parts[0] else []
            if not any(_is_possible(kind, each) for each in fillings):
                yield "*".join(parts)


def _is_possible(kind: ArgumentKind, text: str) -> bool:
    sent = _AS_SENT[kind].format(f"[{text}]" if kind == "url_host" and ":" in text else text)
    try:
        return policy_value(kind, sent) == (text.lower() if kind in CASELESS_KINDS else text)
    except NotCanonical:
        return False


def _body_of(text: str) -> Any:
    return msgspec.json.decode(cedarpy.policies_to_json_str(text))["staticPolicies"]["policy0"]


@lru_cache(maxsize=64)
def _parsed_schema(text: str) -> cedarpy.Schema:
    return cedarpy.Schema.from_str(text)
