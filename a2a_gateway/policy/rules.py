"""This module splits Cedar files into rules and locates syntax errors, because Cedar reports no positions."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import cedarpy

from a2a_gateway._lib.text import printable
from a2a_gateway.errors import Problem

STRING, COMMENT = r'"(?:[^"\\]|\\.)*"', r"//[^\n\r]*"
_TOKEN = re.compile(rf"{COMMENT}|{STRING}|\S", re.DOTALL)
_SPACED_TOKEN = re.compile(_TOKEN.pattern + r"|\s", re.DOTALL)
# Cedar parses by recursion, so a rule far beyond these limits would overflow the stack and end the process.
_MAX_NESTING, _MAX_OPERATORS = 24, 200
_OPERATOR = re.compile(r"\|\||&&|[-+*.\[]|!(?!=)|\b(?:if|when|unless)\b")
_RULE_START = re.compile(r"\b(permit|forbid)\s*\(")
_TRUNCATED = "unexpected end of input"
_EXAMPLE_RULE = 'a rule reads: permit (principal in Group::"g", action, resource == Agent::"a");'


@dataclass(frozen=True)
class CedarRule:
    """A Cedar rule is the text of one permit or forbid, with its position in its file."""

    file: str
    line: int
    text: str
    start: int
    """The offset of the rule's first character in the file."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def problem(self, message: str, fix: str | None, near: str = "") -> Problem:
        """Return a problem located at the first occurrence of `near` in the rule."""
        line = self.line + self.text.count("\n", 0, max(self.text.find(near), 0))
        return Problem(self.file, printable(message), line, fix)


def split_rules(file: str, text: str) -> Iterator[CedarRule]:
    start, line, counted_to = None, 1, 0
    for token in _TOKEN.finditer(text):
        if start is None and not token[0].startswith("//"):
            start = token.start()
            line, counted_to = line + text.count("\n", counted_to, start), start
        if start is not None and token[0] == ";":
            yield CedarRule(file, line, text[start : token.end()], start)
            start = None
    if start is not None:
        yield CedarRule(file, line, text[start:].rstrip(), start)


def without_comments(text: str) -> str:
    return _TOKEN.sub(lambda token: "" if token[0].startswith("//") else token[0], text)


def _size_problem(rule: CedarRule) -> Problem | None:
    code = "".join(" " if token[0] in '"/' else token for token in _SPACED_TOKEN.findall(rule.text))
    depth = max(itertools.accumulate((character in "([{") - (character in ")]}") for character in code), default=0)
    if depth > _MAX_NESTING or len(_OPERATOR.findall(code)) > _MAX_OPERATORS:
        message = f"the rule has more than {_MAX_OPERATORS} operators, or nests deeper than {_MAX_NESTING}"
        return rule.problem(message, 'split it, or use a group or a set: principal in [Client::"a", Client::"b"]')
    return None


def syntax_problem(rule: CedarRule) -> Problem | None:
    if problem := _size_problem(rule):
        return problem
    message = _parse_error(rule.text)
    if message is None:
        return None
    lines = rule.text.split("\n")
    if message == _TRUNCATED:
        return Problem(rule.file, "the rule is not finished", rule.line + len(lines) - 1, 'end it with ";"')
    # The fault is on the first line at which the text so far fails in the same way.
    offset = next(n for n in range(len(lines)) if _parse_error("\n".join(lines[: n + 1])) == message)
    if offset and re.match(r"\s*(permit|forbid|@)", lines[offset]) and _RULE_START.search("\n".join(lines[:offset])):
        fix = 'end the rule before this one with ";"'
    elif re.search("[\u2018\u2019\u201c\u201d']", lines[offset]):
        fix = 'use straight double quotes ("...")'
    else:
        fix = _EXAMPLE_RULE
    return Problem(rule.file, printable(message), rule.line + offset, fix)


def _parse_error(text: str) -> str | None:
    try:
        parsed = cedarpy.PolicySet.from_str(text)
    except ValueError as error:
        return str(error)
    return "templates (?principal, ?resource) are never linked, so they decide nothing" if parsed.templates() else None
