"""Warnings about rules and entries that are valid but probably wrong, such as those that name something unknown."""

from collections.abc import Iterable, Iterator

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.text import closest_match, printable, quoted
from a2a_gateway.analysis.entity_names import STORE_TYPES, find_missing, with_attributes
from a2a_gateway.analysis.misspellings import declared_places, how_to_declare
from a2a_gateway.analysis.what_if_question import WILDCARD
from a2a_gateway.config.toml_file import problem_at
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import Problem
from a2a_gateway.policy.argument_forms import CASELESS_KINDS
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.rule_outline import RuleOutline
from a2a_gateway.policy.vocabulary import CALL_TOOL, CedarEntity
from a2a_gateway.revision.revision import Revision

_MAX_SUGGESTIONS = 20  # Each suggestion compares a name with every name of its kind, which is slow.


def warnings_of(revision: Revision) -> list[Problem]:
    found: list[Problem] = []
    for outline in revision.policy.outlines.values():
        raise_if_cancelled()
        found += _unknown_names(revision, outline, suggests=len(found) < _MAX_SUGGESTIONS)
        found += _open_patterns(revision, outline) if outline.arguments else ()
        if outline.arguments and (wider := _wider_permit(revision, outline, revision.policy.outlines.values())):
            message = f"this rule limits nothing, because {quoted(wider.name)} permits every value"
            found.append(outline.rule.problem(message, f"remove or narrow the rule at {wider.rule.place}", "arguments"))
    for table, place in declared_places(revision):
        if (project := place.partition("/")[0]) not in (WILDCARD, *revision.projects):
            message, fix = f"no caller is in the project {quoted(project)}", how_to_declare(project)
            found.append(problem_at(TRUST_FILE, revision.files[TRUST_FILE], (table, place), message, fix))
    return found


def limits_undone_by(revision: Revision, rule_text: str) -> list[RuleOutline]:
    """Return the permits on arguments that limit nothing beside the rule with this text."""
    grants = [each for each in revision.policy.outlines.values() if rule_text in each.rule.text]
    return [each for each in revision.policy.argument_outlines if _wider_permit(revision, each, grants)]


def _unknown_names(revision: Revision, outline: RuleOutline, *, suggests: bool) -> Iterator[Problem]:
    for entity in sorted(outline.entities, key=str):
        if missing := find_missing(revision, entity):
            if outline.effect == "forbid" and fold_name(entity.id).partition(".")[0] in map(fold_name, missing.known):
                continue
            near = suggests and closest_match(missing.name, missing.known)
            fix = f'did you mean "{near}"?' if near else _how_to_add(entity)
            yield outline.rule.problem(f"there is {missing.words}", printable(fix), near=f'"{entity.id}"')
        elif entity.type in STORE_TYPES and "/" not in entity.id:
            fix = f"write {CedarEntity(entity.type, f'default/{entity.id}')}, or test resource.name"
            yield outline.rule.problem(f"{entity} lacks its project", printable(fix), near=f'"{entity.id}"')


def _open_patterns(revision: Revision, outline: RuleOutline) -> Iterator[Problem]:
    """Yield a warning for each pattern such as "/docs*" or "*example.com", which also matches its neighbours."""
    kinds = {
        (entry.name, entry.kind)
        for tool, declared in revision.policy.arguments.items()
        if outline.covers("resource", with_attributes(revision, CedarEntity("Tool", tool)))
        for entry in declared.values()
    }
    for each in outline.argument_comparisons:
        for first, last in (parts for parts in each.patterns if len(parts) == 2):
            if (each.name, "path") in kinds and not last and first[-1:].isalnum():
                other, fix = f"{first}-private", f"{first}/*"
            elif kinds & {(each.name, kind) for kind in CASELESS_KINDS} and not first and last[:1].isalnum():
                other, fix = f"not-{last}", f"*.{last}"
            else:
                continue
            message = f"{quoted(f'{first}*{last}')} also matches {quoted(other)}"
            yield outline.rule.problem(message, f"write {quoted(fix)}, and test for the name itself with ==", "like")


def _wider_permit(revision: Revision, outline: RuleOutline, others: Iterable[RuleOutline]) -> RuleOutline | None:
    """Return a rule that gives the callers of a permit on arguments the same tools with every value."""
    who, what = outline.anchor("principal"), outline.anchor("resource")
    if outline.effect != "permit" or not (who and what):
        return None
    who, what = with_attributes(revision, who), with_attributes(revision, what)
    action = CedarEntity("Action", CALL_TOOL.name, parents=(CedarEntity("Action", CALL_TOOL.group),))
    for other in others:
        is_grant = other.effect == "permit" and not other.has_conditions and other.covers("action", action)
        if is_grant and other.covers("principal", who) and other.covers("resource", what):
            return other
    return None


def _how_to_add(entity: CedarEntity) -> str:
    if entity.type in ("Prompt", "Resource", "Log"):
        return "correct its name or its server's entry, or remove it from the rule"
    if entity.type == "Group":
        return "a group exists once a client or user is in it, or an issuer maps to it"
    return "remove it from the rule, which would apply to whatever is given that name"
