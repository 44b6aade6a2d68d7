"""Who may do what under a revision, and how that differs under another. Each answer is Cedar's own."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgspec

from a2a_gateway import clock
from a2a_gateway.audit.records import Step
from a2a_gateway.gate.analysis.answers import Asked, applies
from a2a_gateway.gate.analysis.census import NOT_VARIED, Census, Variant, is_like
from a2a_gateway.gate.analysis.judging import Outcome, Ruling
from a2a_gateway.gate.analysis.names import BadQuestion
from a2a_gateway.gate.analysis.question import ANYONE, Question, principal_in
from a2a_gateway.gate.analysis.standpoint import Standpoint
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, GET_AGENT_CARD, STORE, Action, Entity

_MOST_QUESTIONS = 4000  # About one caller, action and resource. Their number doubles with each thing that varies.
_NOBODY = Ruling("deny", "there is no such caller")

When = tuple[Variant, ...]
Rulings = tuple[Ruling, ...]
"""One for each revision."""
Table = dict[When, Rulings]
Resources = Callable[[list[str]], list[Entity]]
"""Gives those to ask about, for a caller's projects."""


class Access(msgspec.Struct):
    principal: str
    resource: str
    """A name with a * stands for those that it matches and that have no closer row."""
    actions: list[str]
    when: list[str]
    """The circumstances. Such a row is an exception to those with fewer."""
    outcome: Outcome
    rules: list[str]
    before: Outcome | None = None
    """Only in a comparison."""


class AccessReport(msgspec.Struct):
    revision: str
    access: list[Access]
    not_varied: list[str]
    """Rules that read the time, the depth of delegation, or more than can be combined. Rows may be missing for them."""


class Survey:
    """Given two revisions, it lists only what differs."""

    def __init__(self, *revisions: Revision) -> None:
        self._revisions, self._now, self.census = revisions, clock.now(), Census(*revisions)
        self._tables: dict[Hashable, Table] = {}
        self._not_varied: set[str] = set()

    def report(
        self,
        callers: Sequence[Variant] | None = None,
        resources: Resources | None = None,
        actions: Sequence[Action] = ACTIONS,
    ) -> AccessReport:
        access: list[Access] = []
        by_likeness: dict[Hashable, list[Access]] = {}
        for caller in self.census.callers() if callers is None else callers:
            question = Question(action="", **dict(caller.fields))
            sides = [Standpoint.of(revision, self.census.widest(question)) for revision in self._revisions]
            if not (principals := [side.principal for side in sides if side.principal]):
                continue
            who, projects = principals[0].entity, sorted({each.project for each in principals})
            varied = self.census.circumstances(who, [outline for side in sides for outline in side.outlines])
            key = (
                *(side.likeness() for side in sides),
                *projects,
                *map(tuple, varied),
                self.census.is_actor(who) and who,
            )
            if key not in by_likeness:
                by_likeness[key] = self._rows(
                    question, who, sides, (resources or self.census.resources)(projects), actions
                )
            access += (msgspec.structs.replace(row, principal=caller.words) for row in by_likeness[key])
        return AccessReport(self._revisions[-1].id, access, sorted(self._not_varied))

    def _rows(
        self,
        question: Question,
        who: Entity,
        sides: list[Standpoint],
        resources: list[Entity],
        actions: Sequence[Action],
    ) -> list[Access]:
        rows: dict[tuple[Any, ...], Access] = {}
        patterns: dict[Action, list[tuple[Entity, Table]]] = defaultdict(list)
        for resource in resources:
            here = [side.on(resource) for side in sides]
            for action in (each for each in actions if self._is_asked(who, each, resource)):
                table = self._table(question, who, [side.doing(action) for side in here], action, resource)
                wider = [shown for pattern, shown in patterns[action] if is_like(resource, pattern)]
                shown = self._exceptions(table)
                if ANYONE in resource.id:
                    patterns[action].append((resource, shown))
                if all(_values(shown) == _values(each) for each in wider or [{}]):
                    continue
                if any(wider) and () not in shown:  # Otherwise a wider row would seem to hold for it.
                    shown = {(): table.get((), (_NOBODY,) * len(sides))} | shown
                for when, rulings in shown.items():
                    last, before = rulings[-1], rulings[0].outcome if len(rulings) > 1 else None
                    blank = Access("", str(resource), [], [each.words for each in when], last.outcome, [], before)
                    row = rows.setdefault((resource, when, last.outcome, before), blank)
                    row.actions.append(action.name)
                    row.rules = sorted({*row.rules, *(last.rules or rulings[0].rules)})
        return list(rows.values())

    def _is_asked(self, who: Entity, action: Action, resource: Entity) -> bool:
        if not applies(action, resource):
            return False
        if who.type == "Anonymous":
            return action.open_to_anonymous
        if action is GET_AGENT_CARD:  # Public cards are read as Anonymous. The store's also opens lists, and MCP.
            return resource == STORE
        return action is not ACT_ON_BEHALF or self.census.is_actor(who)

    def _table(
        self, question: Question, who: Entity, sides: list[Standpoint], action: Action, resource: Entity
    ) -> Table:
        outlines = [outline for side in sides for outline in side.outlines]
        if not any(likeness := [side.likeness(resource) for side in sides]):
            return {}
        circumstances = self.census.circumstances(who, outlines)
        if action is ACT_ON_BEHALF:
            if not any(ACT_ON_BEHALF.name in (each.id for each in outline.entities) for outline in outlines):
                return {}
            question = Question(principal=ANYONE, action="", through=(Step(client=who.id),))
            circumstances.append(self.census.subjects)
        by_name = action.only_by_name or any(e.type == "Action" for o in outlines for e in o.entities_in_conditions)
        key = (*likeness, action.scope, action.group, by_name and (action, who, resource), *map(tuple, circumstances))
        if key not in self._tables:
            whens, is_whole = _whens(circumstances)
            if len(set(likeness)) == len(sides) or not is_whole:
                self._not_varied.update(each.name for each in outlines if each.reads & NOT_VARIED or not is_whole)
            question = msgspec.structs.replace(question, action=action.name)
            self._tables[key] = {when: self._ask(question, when, action, resource) for when in whens}
        return self._tables[key]

    def _ask(self, question: Question, when: When, action: Action, resource: Entity) -> Rulings:
        fields = {name: value for variant in when for name, value in variant.fields}
        fields["issuer_groups"] = tuple(name for each in when for name in dict(each.fields).get("issuer_groups", ()))
        if question.through:  # What varies is the actor's.
            own = {name: fields.pop(name) for name in Step.__struct_fields__[2:] if name in fields}
            fields["through"] = (msgspec.structs.replace(question.through[0], **own),)
        question, rulings = msgspec.structs.replace(question, **fields), []
        for revision in self._revisions:
            try:
                principal = principal_in(revision, question, resource)
            except BadQuestion:
                rulings.append(_NOBODY)
            else:
                rulings.append(Asked(revision, principal, action, resource, self._now).ruling())
        return tuple(rulings)

    def _exceptions(self, table: Table) -> Table:
        """Only the rows that a reader would not infer from the most specific of those before."""
        kept: Table = {}
        for when, rulings in table.items():
            subsets = [fewer for size in range(len(when)) for fewer in itertools.combinations(when, size)]
            wider = [set(fewer) for fewer in subsets if fewer in kept]
            closest = [fewer for fewer in subsets if fewer in kept and not any(set(fewer) < each for each in wider)]
            if ({_value(kept[fewer]) for fewer in closest} or {None}) != {_value(rulings)}:
                kept[when] = rulings
        return kept


def _values(table: Table) -> dict[When, Hashable]:
    return {when: _value(rulings) for when, rulings in table.items()}


def _value(rulings: Rulings) -> Hashable:
    """None for what needs no saying: a refusal, or in a comparison no change."""
    outcomes = tuple(each.outcome for each in rulings)
    is_plain = outcomes == ("deny",) if len(outcomes) == 1 else outcomes[0] == outcomes[1]
    return None if is_plain else outcomes


def _whens(circumstances: list[list[Variant]]) -> tuple[list[When], bool]:
    """The combinations, the simplest first, and whether they are all."""
    whens: list[When] = []
    for size in range(len(circumstances) + 1):
        more = (when for chosen in itertools.combinations(circumstances, size) for when in itertools.product(*chosen))
        whens += itertools.islice(more, None if size < 2 else _MOST_QUESTIONS)
        if len(whens) > _MOST_QUESTIONS and size >= 2:
            return whens, False
    return whens, True
