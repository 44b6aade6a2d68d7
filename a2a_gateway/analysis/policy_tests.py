"""Reading and running the tests in policy/tests/. Each test is a what-if question with its expected outcome."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.text import closest_match, did_you_mean, printable, quoted
from a2a_gateway.analysis.decision_summary import FROM_BEST_TO_WORST, Outcome
from a2a_gateway.analysis.entity_names import STORE_TYPES, PolicyQueryError, parse_entity, require_known
from a2a_gateway.analysis.recorded_calls import reads_time
from a2a_gateway.analysis.what_if import ResolvedQuestion, RuleReport, reports_of
from a2a_gateway.analysis.what_if_question import Question
from a2a_gateway.config.guard import Check
from a2a_gateway.config.home import POLICY_TESTS
from a2a_gateway.config.toml_file import TomlSection, line_of, parse_toml, problem_at
from a2a_gateway.errors import ConfigError, Problem
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.revision.revision import Revision

_HEADER = re.compile(r"^[ \t]*\[tests\.(.+?)\]", re.MULTILINE)
_CHOICES = {
    "arguments": '{ path = "/docs/a.md" }',
    "expect": ", ".join(f'"{each}"' for each in FROM_BEST_TO_WORST),
    "findings": "a list of " + ", ".join(f'"{each}"' for each in get_args(Check)),
    "proof": '"bearer", "dpop", "mtls"',
    "scopes": 'a list of "read", "write", "admin", "metrics"',
    "time": "a time with its zone, such as 2027-01-31T09:00:00Z",
    "through": '[{ client = "relay", toward = "pricing" }]',
}


class Case(Question, frozen=True, kw_only=True):
    """A policy test: a question, and the outcome that it must have."""

    expect: Annotated[Outcome, Meta(description="`allow`, `deny`, or `approval` for a call that waits for one.")]
    rules: Annotated[tuple[str, ...], Meta(description="Rules, by `@id`, that must be among those that decide.")] = ()


class CaseResult(msgspec.Struct):
    """The result of one policy test. `failure` is null if the test passes."""

    name: str
    file: str
    line: int | None
    case: Case
    failure: str | None
    rules: list[RuleReport]

    def as_problem(self) -> Problem:
        places = ", ".join(f"{rule.file}:{rule.line}" for rule in self.rules)
        message = f"the test {quoted(self.name)} fails: {self.failure}" + (f" ({places})" if places else "")
        return Problem(self.file, printable(message), self.line, "mend the policy, or the test if the change is meant")


class _TestFile(TomlSection):
    """A file in policy/tests/, before its tests are validated."""

    tests: dict[str, dict[str, Any]] = {}


def run_tests(revision: Revision) -> list[CaseResult]:
    """Run the revision's tests. Raise ConfigError for a file that cannot be read as tests."""
    return [
        CaseResult(name, file, line, case, *_run(revision, case)) for name, file, line, case in read_tests(revision)
    ]


def require_passing_tests(revision: Revision, before: Revision | None = None) -> None:
    """Raise ConfigError if a test fails.

    A test that the passing of time has already failed under `before` is ignored while the rules stay the same, so that
    it cannot block a change such as a new credential.
    """
    failures = [result for result in run_tests(revision) if result.failure]
    if failures and before and reads_time(before) and _meanings(before) == _meanings(revision):
        with suppress(ConfigError):
            expired = [each.case for each in run_tests(before) if each.failure and each.case.time is None]
            failures = [each for each in failures if each.case not in expired]
    if failures:
        raise ConfigError(*(each.as_problem() for each in failures))


def _meanings(revision: Revision) -> set[bytes]:
    return {outline.meaning for outline in revision.policy.outlines.values()}


def read_tests(revision: Revision) -> list[tuple[str, str, int | None, Case]]:
    """Return each test's name, file, line and content. Raise ConfigError with every mistake in the files."""
    problems: list[Problem] = []
    cases = [
        each
        for file, text in revision.files.items()
        if file.startswith(f"{POLICY_TESTS}/")
        for each in _cases_in(file, text, problems)
    ]
    if problems:
        raise ConfigError(*problems)
    return cases


def _cases_in(file: str, text: str, problems: list[Problem]) -> Iterator[tuple[str, str, int | None, Case]]:
    try:
        tables = parse_toml(file, text, _TestFile).tests
    except ConfigError as error:
        shape = "write each test as a table, [tests.NAME], with principal, action, resource and expect"
        problems += [
            each if each.message.startswith("not valid TOML") else Problem(file, each.message, each.line, shape)
            for each in error.problems
        ]
        return
    lines = {found[1].strip(" \"'"): text.count("\n", 0, found.start(1)) + 1 for found in _HEADER.finditer(text)}
    for name, table in tables.items():
        try:
            yield name, file, lines.get(name) or line_of(text, ["tests", name]), msgspec.convert(table, Case)
        except msgspec.ValidationError as error:
            problems.append(_mistake(file, text, name, str(error)))


def _mistake(file: str, text: str, name: str, error: str) -> Problem:
    """Turn msgspec's validation error into a problem that has a line and a fix."""
    message, _, place = error.partition(" - at `$.")
    key = re.split(r"\W", place)[0]
    if place:
        fix = f"write {_CHOICES[key]}" if key in _CHOICES else None
    elif unknown := re.search("unknown field `(.*)`", message):
        key, message, keys = unknown[1], "unknown key", Case.__struct_fields__
        match = closest_match(key, keys)
        fix = f'did you mean "{match}"?' if match else f"remove it; the keys are {', '.join(keys)}"
    else:
        message, fix = message.replace("Object missing required field", "it lacks"), "add that key"
    return problem_at(file, text, ("tests", name, *filter(None, [key])), printable(message), fix)


def _run(revision: Revision, case: Case) -> tuple[str | None, list[RuleReport]]:
    """Return a test's failure, if any, and the deciding rules."""
    raise_if_cancelled()
    try:
        asked = ResolvedQuestion.of(revision, case)
        _require_known_names(asked, case)
        summary = asked.certain_summary()
    except PolicyQueryError as error:
        return str(error), []
    failure = None
    if summary.outcome != case.expect:
        failure = f"it expects {case.expect}, and gets {summary.outcome}: {summary.why}"
    elif missing := [name for name in case.rules if name not in summary.rules]:
        failure = f"it gets {summary.outcome}, but not by the rule {quoted(missing[0])}: {summary.why}"
    return failure, reports_of(revision, summary.rules)


def _require_known_names(asked: ResolvedQuestion, case: Case) -> None:
    """Refuse a name that nothing has. With a misspelt name, a test that expects a refusal could never fail."""
    revision, resource = asked.revision, require_known(asked.revision, asked.resource)
    for source in case.tainted_by:
        if (entity := parse_entity(source)) is None or source not in (f"agent:{entity.id}", f"tools:{entity.id}"):
            raise PolicyQueryError(f"A taint's source is agent:NAME or tools:NAME, and not {quoted(source)}.")
        require_known(revision, entity)
    given, keys = (case.arguments or {}).keys(), {argument.partition(".")[0] for argument in asked.declared}
    for name in sorted(given - keys):  # Only a name that is nearly a missing one counts, since tools take others too.
        if hint := did_you_mean(name, keys - given):
            raise PolicyQueryError(f"The tool declares no argument {quoted(name)}.{hint}")
    groups = [require_known(revision, CedarEntity("Group", group)) for group in case.groups]
    issuer = revision.issuers.get(str(asked.principal.entity.attributes.get("issuer")))
    unmapped = [group.id for group in groups if group not in asked.principal.entity.parents]
    unmapped += [name for name in case.issuer_groups if issuer is None or name not in issuer.entry.groups]
    if unmapped:
        raise PolicyQueryError(f"Its issuer's entry has no mapping with the group {quoted(unmapped[0])}.")
    project = resource.id.partition("/")[0] if resource.type in STORE_TYPES else asked.principal.project
    if project != asked.principal.project and project not in revision.projects:
        hint = did_you_mean(project, revision.projects)
        raise PolicyQueryError(f"No caller is in the project {quoted(project)}.{hint}")
