"""Rules that are valid, and probably not what was meant."""

from collections.abc import Iterator

from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import Problem
from a2a_gateway.gate.analysis.names import IN_THE_STORE, absence
from a2a_gateway.gate.revision import Revision
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.vocabulary import Entity
from a2a_gateway.text import printable


def warnings_of(revision: Revision) -> list[Problem]:
    found = [each for outline in revision.policy.outlines.values() for each in _unknown_names(revision, outline)]
    is_marked = (
        revision.sensitive_collections
        or any(agent.entry.sensitive for agent in revision.agents.values())
        or any(server.entry.sensitive for server in revision.tool_servers.values())
    )
    if is_marked and not revision.policy.knows_taint:
        message = "something is marked sensitive, and no rule speaks of context.tainted, so nothing is held"
        found.append(Problem(TRUST_FILE, message, fix="put back the starter policy's rule on tainted callers"))
    return found


def _unknown_names(revision: Revision, outline: Outline) -> Iterator[Problem]:
    for entity in sorted(outline.entities, key=str):
        if lack := absence(revision, entity):
            fix = f'did you mean "{lack[1]}"?' if lack[1] else _how_to_add(entity)
            yield outline.rule.problem(f"there is {lack[0]}", printable(fix), near=f'"{entity.id}"')
        elif entity.type in IN_THE_STORE and "/" not in entity.id:
            fix = f"write {Entity(entity.type, f'default/{entity.id}')}, or test resource.name"
            yield outline.rule.problem(f"{entity} lacks its project", printable(fix), near=f'"{entity.id}"')


def _how_to_add(entity: Entity) -> str:
    if entity.type == "Group":
        return "a group exists once a client or user is in it, or an issuer maps to it"
    return "remove it from the rule, which would apply to whatever is given that name"
