"""Who may do what under a revision, and how that differs under another. Each answer is Cedar's own."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway.analysis.decision_summary import DecisionSummary, Outcome
from a2a_gateway.analysis.entity_names import PolicyQueryError
from a2a_gateway.analysis.principal_rules import IndexedRevision, PrincipalRules
from a2a_gateway.analysis.progress import AnalysisProgress
from a2a_gateway.analysis.question import WILDCARD, Question, is_federated, principal_in
from a2a_gateway.analysis.request_space import NOT_VARIED, RequestSpace, RequestVariant, is_like
from a2a_gateway.analysis.rule_index import RuleIndex, RuleSet
from a2a_gateway.analysis.what_if import ResolvedQuestion, applies
from a2a_gateway.audit.records import Step
from a2a_gateway.policy.vocabulary import ACT_ON_BEHALF, GET_AGENT_CARD, STORE, CedarAction, CedarEntity
from a2a_gateway.revision.revision import ACTIONS, Revision

_MOST_QUESTIONS = 4000  # About one caller, action and resource. Their number doubles with each thing that varies.
_NOBODY = DecisionSummary("deny", "there is no such caller")

When = tuple[RequestVariant, ...]
Rulings = tuple[DecisionSummary, ...]
"""One for each revision."""
Table = dict[When, Rulings]
Circumstances = tuple[tuple[RequestVariant, ...], ...]
"""The alternatives to a plain call, for each thing that varies."""
Resources = Callable[[list[str]], list[CedarEntity]]
"""Gives those to ask about, for a caller's projects."""


class Access(msgspec.Struct):
    principal: str
    resource: Annotated[str, Meta(description="A name with * covers its matches that have no closer row.")]
    actions: list[str]
    when: Annotated[list[str], Meta(description="The circumstances. The row is an exception to rows that have fewer.")]
    outcome: Outcome
    rules: list[str]
    before: Annotated[Outcome | None, Meta(description="The earlier outcome. Only a comparison has it.")] = None


class AccessReport(msgspec.Struct):
    revision: str
    access: list[Access]
    not_varied: Annotated[
        list[str], Meta(description="Rules that may lack rows: they read the time, the delegation depth or too much.")
    ]


class _Caller(NamedTuple):
    """The caller that is being asked about."""

    question: Question
    who: CedarEntity
    auth_context: Callable[[RuleSet], Circumstances]


class _Finding(NamedTuple):
    """The answers about one action on a resource."""

    table: Table
    shown: Table
    """Those that need a row."""
    values: dict[When, Hashable]


_NOTHING = _Finding({}, {}, {})


class AccessAnalyzer:
    """The work of one report. Given two revisions, it lists only what differs."""

    def __init__(self, *revisions: Revision, progress: AnalysisProgress | None = None) -> None:
        self._revisions, self._now, self.census = revisions, clock.now(), RequestSpace(*revisions)
        self._progress, self._index = progress or AnalysisProgress(), RuleIndex(*revisions)
        self._indexed = [IndexedRevision(revision, self._index) for revision in revisions]
        self._tables: dict[Hashable, Table] = {}
        self._findings: dict[Hashable, dict[CedarAction, _Finding]] = {}
        self._not_varied: set[str] = set()
        self._logins_differ = any(_logins_of(each) != _logins_of(revisions[0]) for each in revisions[1:])

    def report(
        self,
        callers: Sequence[RequestVariant] | None = None,
        resources: Resources | None = None,
        actions: Sequence[CedarAction] = ACTIONS,
    ) -> AccessReport:
        @cache
        def candidates(*projects: str) -> list[tuple[CedarEntity, RuleSet]]:
            listed = (resources or self.census.resources)(list(projects))
            sets = zip(*(each.singling_out(listed) for each in self._indexed), strict=True)
            return [(resource, rules[0] | rules[-1]) for resource, rules in zip(listed, sets, strict=True)]

        self._findings.clear()  # They are about these actions.
        access: list[Access] = []
        by_likeness: dict[Hashable, list[Access]] = {}
        auth_context: dict[Hashable, Callable[[RuleSet], Circumstances]] = {}
        for caller in self._progress.through(self.census.callers() if callers is None else callers, "callers"):
            question = Question(action="", **dict(caller.fields))
            sides = [each.standpoint(self.census.widest(question)) for each in self._indexed]
            if not (principals := [side.principal for side in sides if side.principal]):
                continue
            who, projects = principals[0].entity, sorted({each.project for each in principals})
            rules = sides[0].rules | sides[-1].rules
            varied = self._auth_context(who, rules)
            key = (*(side.class_key() for side in sides), *projects, varied, self.census.is_actor(who) and who)
            if key not in by_likeness:
                distinct = [each for each, singling_out in candidates(*projects) if rules & singling_out]
                # Callers with the same circumstances under all their rules have the same under any of them.
                kind = who if is_federated(who) else (who.type, varied)
                under = auth_context.setdefault(kind, cache(partial(self._auth_context, who)))
                by_likeness[key] = self._rows(_Caller(question, who, under), sides, distinct, actions)
            access += (msgspec.structs.replace(row, principal=caller.words) for row in by_likeness[key])
        return AccessReport(self._revisions[-1].id, access, sorted(self._not_varied))

    def _auth_context(self, who: CedarEntity, rules: RuleSet) -> Circumstances:
        outlines = self._index.outlines(rules if is_federated(who) else rules & self._index.reading_anything)
        return tuple(map(tuple, self.census.auth_context(who, outlines)))

    def _rows(
        self, caller: _Caller, sides: list[PrincipalRules], resources: list[CedarEntity], actions: Sequence[CedarAction]
    ) -> list[Access]:
        rows: dict[tuple[Any, ...], Access] = {}
        patterns: list[tuple[CedarEntity, dict[CedarAction, _Finding]]] = []
        with_rows: list[CedarEntity] = []
        for resource in resources:
            raise_if_cancelled()
            here = [side.on(resource) for side in sides]
            is_under_a_row = any(is_like(resource, pattern) for pattern in with_rows)
            is_plain = not is_under_a_row and self._is_plain(caller.who, here, resource)
            findings = {} if is_plain else self._findings_on(caller, here, resource, actions)
            has_rows = any(each.shown for each in findings.values())
            if has_rows or is_under_a_row:
                wider = [found for pattern, found in patterns if is_like(resource, pattern)]
                for action, finding in findings.items():
                    above = [each.get(action, _NOTHING) for each in wider] or [_NOTHING]
                    if any(finding.values != each.values for each in above):
                        self._add_rows(rows, resource, action, finding, above)
            if WILDCARD in resource.id:
                patterns.append((resource, findings))
                with_rows += [resource] * has_rows
        return list(rows.values())

    def _is_plain(self, who: CedarEntity, sides: list[PrincipalRules], resource: CedarEntity) -> bool:
        """Whether it is known without asking that all is refused, or in a comparison that nothing changes."""
        if not (sides[0].rules | sides[-1].rules) & self._index.permits:
            return True
        if len(sides) == 1 or sides[0].rules != sides[1].rules:
            return False
        # These depend on others too: on those whom an actor acts for, and on a person's issuer and apps.
        may_act = self.census.is_actor(who) and sides[0].rules & self._index.delegating
        if may_act or (who.type == "User" and self._logins_differ):
            return False
        return sides[0].class_key(resource) == sides[1].class_key(resource)

    def _findings_on(
        self, caller: _Caller, sides: list[PrincipalRules], resource: CedarEntity, actions: Sequence[CedarAction]
    ) -> dict[CedarAction, _Finding]:
        who, varied = caller.who, caller.auth_context(sides[0].rules | sides[-1].rules)
        kinds = who.type, resource.type, resource == STORE, self.census.is_actor(who) and (who, resource)
        if (key := (*(side.class_key(resource) for side in sides), varied, kinds)) not in self._findings:
            self._findings[key] = {}
            for action in (each for each in actions if self._is_asked(who, each, resource)):
                table = self._table(caller, [side.doing(action) for side in sides], action, resource)
                shown = self._exceptions(table)
                self._findings[key][action] = _Finding(table, shown, _values(shown))
        return self._findings[key]

    def _add_rows(
        self,
        rows: dict[tuple[Any, ...], Access],
        resource: CedarEntity,
        action: CedarAction,
        finding: _Finding,
        wider: list[_Finding],
    ) -> None:
        shown = finding.shown
        if any(each.shown for each in wider) and () not in shown:  # Otherwise a wider row would seem to hold for it.
            shown = {(): finding.table.get((), (_NOBODY,) * len(self._revisions))} | shown
        for when, summaries in shown.items():
            last, before = summaries[-1], summaries[0].outcome if len(summaries) > 1 else None
            blank = Access("", str(resource), [], [each.words for each in when], last.outcome, [], before)
            row = rows.setdefault((resource, when, last.outcome, before), blank)
            row.actions.append(action.name)
            row.rules = sorted({*row.rules, *(last.rules or summaries[0].rules)})

    def _is_asked(self, who: CedarEntity, action: CedarAction, resource: CedarEntity) -> bool:
        if not applies(action, resource):
            return False
        if who.type == "Anonymous":
            return action.open_to_anonymous
        if action is GET_AGENT_CARD:  # Public cards are read as Anonymous. The store's also opens lists, and MCP.
            return resource == STORE
        return action is not ACT_ON_BEHALF or self.census.is_actor(who)

    def _table(self, caller: _Caller, sides: list[PrincipalRules], action: CedarAction, resource: CedarEntity) -> Table:
        if not any(class_key := [side.class_key(resource) for side in sides]):
            return {}
        question, who, rules = caller.question, caller.who, sides[0].rules | sides[-1].rules
        auth_context = caller.auth_context(rules)
        if action is ACT_ON_BEHALF:
            if not rules & self._index.delegating:
                return {}
            question = Question(principal=WILDCARD, action="", through=(Step(client=who.id),))
            auth_context += (tuple(self.census.subjects),)
        by_name = action.only_by_name or bool(rules & self._index.testing_the_action)
        parties = action is ACT_ON_BEHALF and (who, resource)
        key = (*class_key, action.scope, action.group, by_name and action, parties, auth_context)
        if key not in self._tables:
            whens, is_whole = _whens(auth_context)
            if len(set(class_key)) == len(sides) or not is_whole:
                outlines = self._index.outlines(rules & self._index.reading_anything if is_whole else rules)
                self._not_varied.update(each.name for each in outlines if each.reads & NOT_VARIED or not is_whole)
            question = msgspec.structs.replace(question, action=action.name)
            self._tables[key] = {when: self._ask(question, when, action, resource) for when in whens}
        return self._tables[key]

    def _ask(self, question: Question, when: When, action: CedarAction, resource: CedarEntity) -> Rulings:
        raise_if_cancelled()
        fields = {name: value for variant in when for name, value in variant.fields}
        fields["issuer_groups"] = tuple(name for each in when for name in dict(each.fields).get("issuer_groups", ()))
        if question.through:  # What varies is the actor's.
            own = {name: fields.pop(name) for name in Step.__struct_fields__[2:] if name in fields}
            fields["through"] = (msgspec.structs.replace(question.through[0], **own),)
        question, summaries = msgspec.structs.replace(question, **fields), []
        for revision in self._revisions:
            try:
                principal = principal_in(revision, question, resource)
            except PolicyQueryError:
                summaries.append(_NOBODY)
            else:
                summaries.append(ResolvedQuestion(revision, principal, action, resource, self._now).summary())
        return tuple(summaries)

    def _exceptions(self, table: Table) -> Table:
        """Only the rows that a reader would not infer from the most specific of those before."""
        kept: Table = {}
        for when, summaries in table.items():
            raise_if_cancelled()
            subsets = [fewer for size in range(len(when)) for fewer in itertools.combinations(when, size)]
            wider = [set(fewer) for fewer in subsets if fewer in kept]
            closest = [fewer for fewer in subsets if fewer in kept and not any(set(fewer) < each for each in wider)]
            if ({_value(kept[fewer]) for fewer in closest} or {None}) != {_value(summaries)}:
                kept[when] = summaries
        return kept


def _logins_of(revision: Revision) -> list[object]:
    """The entries that say how people log in."""
    apps = {name: each.entry for name, each in revision.clients.items() if each.entry.redirect_uris}
    return [apps, {name: each.entry for name, each in revision.issuers.items()}]


def _values(table: Table) -> dict[When, Hashable]:
    return {when: _value(summaries) for when, summaries in table.items()}


def _value(summaries: Rulings) -> Hashable:
    """None for what needs no saying: a refusal, or in a comparison no change."""
    outcomes = tuple(each.outcome for each in summaries)
    is_plain = outcomes == ("deny",) if len(outcomes) == 1 else outcomes[0] == outcomes[1]
    return None if is_plain else outcomes


def _whens(auth_context: Circumstances) -> tuple[list[When], bool]:
    """The combinations, the simplest first, and whether they are all."""
    whens: list[When] = []
    for size in range(len(auth_context) + 1):
        more = (when for chosen in itertools.combinations(auth_context, size) for when in itertools.product(*chosen))
        whens += itertools.islice(more, None if size < 2 else _MOST_QUESTIONS)
        if len(whens) > _MOST_QUESTIONS and size >= 2:
            return whens, False
    return whens, True
