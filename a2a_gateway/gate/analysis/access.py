"""Who may do what under a revision, and how that differs under another. Each answer is Cedar's own."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from a2a_gateway.audit.records import Step
from a2a_gateway.gate.analysis.answers import Asked, applies
from a2a_gateway.gate.analysis.census import NOT_VARIED, Census, Variant
from a2a_gateway.gate.analysis.judging import Outcome, Ruling
from a2a_gateway.gate.analysis.names import IN_THE_STORE, BadQuestion, absence, as_known_to
from a2a_gateway.gate.analysis.question import ANYONE, Question, principal_in
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, GET_AGENT_CARD, STORE, Action, Demand, Entity

_MOST_AT_ONCE = 3  # Circumstances in one question. The number of questions grows as a power of this.
_NOBODY = Ruling("deny", "there is no such caller")

When = tuple[Variant, ...]
Rulings = tuple[Ruling, ...]
"""One for each revision."""
Table = dict[When, Rulings]


class Access(msgspec.Struct):
    principal: str
    resource: str
    """If its name ends in *, it stands for each one that has no row of its own."""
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
    """Rules that read the time or the depth of delegation. The rows are for a direct call, made now."""


@dataclass(frozen=True)
class _Side:
    """A caller under one revision, with the rules whose scope matches so far."""

    revision: Revision
    principal: Principal | None
    outlines: list[Outline]

    def narrowed(self, covers: Callable[[Outline], bool]) -> "_Side":
        return _Side(self.revision, self.principal, list(filter(covers, self.outlines)))

    def likeness(self, resource: Entity) -> Hashable:
        """Equal for two callers and resources only if every decision on them is, given the same action."""
        if self.principal is None or not any(each.effect == "permit" for each in self.outlines):
            return None
        named = frozenset().union(*(each.entities_in_conditions for each in self.outlines))
        reads_client = any("client" in each.reads for each in self.outlines)
        known = self.revision.marked(Demand(GET_AGENT_CARD, as_known_to(self.revision, resource))).resource
        parties = (
            (each.type, each.parents, *each.attributes.items(), each.id if each in named or reads_client else "")
            for each in (self.principal.entity, known)
        )
        rules = frozenset(each.meaning for each in self.outlines)
        login = self.principal.scopes, self.principal.circumstances.auth_method, self.principal.circumstances.proof
        return *parties, rules, login, absence(self.revision, resource) is None


class Survey:
    """Given two revisions, it lists only what differs."""

    def __init__(self, *revisions: Revision) -> None:
        self._revisions, self._now, self.census = revisions, time.time(), Census(*revisions)
        self._tables: dict[Hashable, Table] = {}
        self._not_varied: set[str] = set()

    def report(
        self,
        callers: Sequence[Variant] | None = None,
        resources: Callable[[list[str]], list[Entity]] | None = None,
        actions: Sequence[Action] = ACTIONS,
    ) -> AccessReport:
        """`resources` gives those to ask about, for a caller's projects."""
        rows: dict[tuple[Any, ...], Access] = {}
        for caller in self.census.callers() if callers is None else callers:
            for resource, action, when, rulings in self._of(caller, resources or self.census.resources, actions):
                last, before = rulings[-1], rulings[0].outcome if len(rulings) > 1 else None
                blank = Access(caller.words, str(resource), [], [each.words for each in when], last.outcome, [], before)
                row = rows.setdefault((caller, resource, when, last.outcome, before), blank)
                row.actions.append(action.name)
                row.rules = sorted({*row.rules, *(last.rules or rulings[0].rules)})
        return AccessReport(self._revisions[-1].id, list(rows.values()), sorted(self._not_varied))

    def _of(
        self, caller: Variant, resources: Callable[[list[str]], list[Entity]], actions: Sequence[Action]
    ) -> Iterator[tuple[Entity, Action, When, Rulings]]:
        question = Question(action="", **dict(caller.fields))
        sides = [_side(revision, question) for revision in self._revisions]
        if not (principals := [side.principal for side in sides if side.principal]):
            return
        who, of_any = principals[0].entity, dict[Action, Table]()
        for resource in resources(sorted({each.project for each in principals})):
            here = [_at(side, resource) for side in sides]
            is_any = resource.id.endswith((f"/{ANYONE}", f".{ANYONE}"))
            is_one_of_many = not is_any and (resource.type == "Tool" or resource.type in IN_THE_STORE)
            is_idle = not any(side.outlines for side in here)
            for action in (each for each in actions if _is_asked(who, each, resource)):
                table = {} if is_idle else self._table(question, who, here, action, resource)
                general = of_any.get(action, {}) if is_one_of_many else {}
                if is_any:
                    of_any[action] = table
                rows = self._exceptions(table)
                if self._values(rows) != self._values(general_rows := self._exceptions(general)):
                    if general_rows and () not in rows:  # Otherwise the general rows would seem to hold for it.
                        rows = {(): table.get((), (_NOBODY,) * len(sides))} | rows
                    yield from ((resource, action, when, rulings) for when, rulings in rows.items())

    def _table(self, question: Question, who: Entity, sides: list[_Side], action: Action, resource: Entity) -> Table:
        sides = [side.narrowed(lambda outline: outline.covers_action(action)) for side in sides]
        outlines = [outline for side in sides for outline in side.outlines]
        likeness = [side.likeness(resource) for side in sides]
        circumstances = self.census.circumstances(who, outlines) if any(likeness) else []
        if action is ACT_ON_BEHALF:
            if not any(ACT_ON_BEHALF.name in (each.id for each in outline.entities) for outline in outlines):
                return {}
            question = Question(principal=ANYONE, action="", through=(Step(client=who.id),))
            circumstances.append([Variant(f"for {each.words}", each.fields) for each in self.census.callers()[1:]])
        elif not any(likeness) or (len(set(likeness)) < len(sides) and not circumstances):
            return {}
        meanings = [{each.meaning for each in side.outlines} for side in sides]
        is_same = len(sides) > 1 and meanings[0] == meanings[1] and likeness[0] == likeness[1]
        self._not_varied.update(each.name for each in outlines if each.reads & NOT_VARIED and not is_same)
        by_name = action.only_by_name or any(e.type == "Action" for o in outlines for e in o.entities_in_conditions)
        key = (*likeness, action.scope, action.group, by_name and (action, who, resource), *map(tuple, circumstances))
        if key not in self._tables:
            question = msgspec.structs.replace(question, action=action.name)
            self._tables[key] = {when: self._ask(question, when, action, resource) for when in _whens(circumstances)}
        return self._tables[key]

    def _ask(self, question: Question, when: When, action: Action, resource: Entity) -> Rulings:
        fields = {name: value for variant in when for name, value in variant.fields}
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

    def _values(self, table: Table) -> dict[When, Hashable]:
        return {when: _value(rulings) for when, rulings in table.items()}


def _value(rulings: Rulings) -> Hashable:
    """None for what needs no saying: a refusal, or in a comparison no change."""
    outcomes = tuple(each.outcome for each in rulings)
    is_plain = outcomes == ("deny",) if len(outcomes) == 1 else outcomes[0] == outcomes[1]
    return None if is_plain else outcomes


def _side(revision: Revision, question: Question) -> _Side:
    try:
        principal = principal_in(revision, question)
    except BadQuestion:
        return _Side(revision, None, [])
    outlines = revision.policy.outlines.values()
    return _Side(revision, principal, [each for each in outlines if each.covers("principal", principal.entity)])


def _at(side: _Side, resource: Entity) -> _Side:
    known = as_known_to(side.revision, resource)
    return side.narrowed(lambda outline: outline.covers("resource", known))


def _is_asked(who: Entity, action: Action, resource: Entity) -> bool:
    if not applies(action, resource):
        return False
    if who.type == "Anonymous":
        return action.open_to_anonymous
    if action is GET_AGENT_CARD:  # Public cards are read as Anonymous. The store's also opens lists, and MCP.
        return resource == STORE
    return action is not ACT_ON_BEHALF or who.type == "Client"


def _whens(circumstances: list[list[Variant]]) -> Iterator[When]:
    for size in range(_MOST_AT_ONCE + 1):
        for chosen in itertools.combinations(circumstances, size):
            yield from itertools.product(*chosen)
