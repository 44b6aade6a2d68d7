"""What a draft would change: its rules, who gains and loses access, and which recorded calls."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Literal

import msgspec

from a2a_gateway.audit.records import Record
from a2a_gateway.errors import ConfigError, Problem
from a2a_gateway.gate.analysis.access import Access, Survey
from a2a_gateway.gate.analysis.answers import RuleReport
from a2a_gateway.gate.analysis.cases import require_passing
from a2a_gateway.gate.analysis.judging import Outcome, Ruling
from a2a_gateway.gate.analysis.question import Question
from a2a_gateway.gate.analysis.recorded import questions_of, reads_time, ruling_on
from a2a_gateway.gate.analysis.warnings import warnings_of
from a2a_gateway.gate.revision import Revision
from a2a_gateway.text import files_diff

_MOST_EXAMPLES = 50


class RuleChange(msgspec.Struct):
    change: Literal["added", "removed", "changed"]
    rule: RuleReport


class Example(msgspec.Struct):
    """Calls that are alike. The id and time are the newest one's."""

    id: str
    time: str
    principal: str
    action: str
    resource: str
    before: Outcome
    after: Outcome
    why: str
    rules: tuple[str, ...]
    count: int = 0


class Replay(msgspec.Struct):
    decisions: int = 0
    changed: int = 0
    examples: list[Example] = []
    """Refusals that are new come first, and then the most frequent."""


class Comparison(msgspec.Struct):
    base: str
    draft: str
    files: list[str]
    """Those that differ."""
    diff: list[str]
    rules: list[RuleChange]
    access: list[Access]
    not_varied: list[str]
    replay: Replay | None
    obstacles: list[Problem]
    """Why `policy apply` would refuse the draft."""
    warnings: list[Problem]


def compare(base: Revision, draft: Revision, records: Iterable[Record] | None, locked: set[str]) -> Comparison:
    survey, obstacles = Survey(base, draft).report(), list[Problem]()
    for check in (partial(draft.require_an_admin, locked), partial(require_passing, draft)):
        try:
            check()
        except ConfigError as error:
            obstacles += error.problems
    return Comparison(
        base.id,
        draft.id,
        sorted(name for name in {*base.files, *draft.files} if base.files.get(name) != draft.files.get(name)),
        files_diff(base.files, draft.files),
        _rule_changes(base, draft),
        survey.access,
        survey.not_varied,
        None if records is None else replay(base, draft, records),
        obstacles,
        warnings_of(draft),
    )


def _rule_changes(base: Revision, draft: Revision) -> list[RuleChange]:
    """A rule that was only moved, renamed or laid out anew has not changed."""
    came, went = (
        {name: each for name, each in one.policy.outlines.items() if each.meaning not in meanings}
        for one, other in ((draft, base), (base, draft))
        for meanings in [{each.meaning for each in other.policy.outlines.values()}]
    )
    return [
        *(RuleChange("changed" if name in went else "added", RuleReport.of(each)) for name, each in came.items()),
        *(RuleChange("removed", RuleReport.of(each)) for name, each in went.items() if name not in came),
    ]


def replay(base: Revision, draft: Revision, newest_first: Iterable[Record]) -> Replay:
    """Against what `base` says and not what was recorded, so that earlier changes are not laid to the draft."""

    @cache
    def rulings(questions: tuple[Question, ...]) -> tuple[Ruling, Ruling]:
        return ruling_on(base, questions), ruling_on(draft, questions)

    result, with_time, examples = Replay(), reads_time(base, draft), dict[object, Example]()
    for record in newest_first:
        if questions := questions_of(record, with_time=with_time):
            result.decisions += 1
            before, after = rulings(questions)
            if before.outcome != after.outcome:
                result.changed += 1
                first = questions[0]
                call = (first.principal, first.action, first.resource, before.outcome, after.outcome)
                examples.setdefault(call, Example(record.id, record.time, *call, after.why, after.rules)).count += 1
    result.examples = sorted(examples.values(), key=lambda each: (each.after == "allow", -each.count))[:_MOST_EXAMPLES]
    return result
