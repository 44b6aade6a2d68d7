"""The store skills to list for a caller."""

import re

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE, AccessRequest, store_entity
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.catalog import SKILLS

_NAME_IN_A_RULE = re.compile(r'(?:(?:Collection|Lease|Memory|WorkItem)::"[^"/]*/|\.name\s*(?:==|like)\s*")([^"\\]*)"')


async def permitted_skills(revision: Revision, principal: Principal) -> set[str]:
    """Return the skills that the principal may use on some resource. This is for listings, and grants nothing.

    Policy is asked about each name in the principal's rules, and about a name that is in none.
    """
    key = principal.uid, principal.identity, principal.request_context
    if (skills := revision.skills_cache.get(key)) is None:
        skills = revision.skills_cache[key] = await _decide_skills(revision, principal)
    return skills


async def _decide_skills(revision: Revision, principal: Principal) -> set[str]:
    await let_others_run()
    parties = [principal.entity, *(actor.entity for actor in principal.actors)]
    rules = (
        each.rule for each in revision.policy.outlines.values() if any(each.covers("principal", p) for p in parties)
    )
    names = {"", *(name.replace("*", "") for rule in rules for name in _NAME_IN_A_RULE.findall(rule.text))}
    permitted: set[str] = set()
    for name in names:
        await let_others_run()
        for skill in (SKILLS[each] for each in SKILLS.keys() - permitted):
            kind = skill.action.resource_type
            resource = STORE if kind == STORE.type else store_entity(kind, principal.project, name)
            if revision.permits_if_approved(principal, AccessRequest(skill.action, resource)):
                permitted.add(skill.name)
    return permitted
