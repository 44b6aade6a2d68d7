"""`who-can` and `what-can`."""

from a2a_gateway.analysis.access_report import AccessAnalyzer, AccessReport
from a2a_gateway.analysis.entity_names import (
    STORE_TYPES,
    PolicyQueryError,
    action_named,
    caller_named,
    parse_entity,
    require_known,
    resource_for,
    resource_named,
)
from a2a_gateway.analysis.progress import AnalysisProgress
from a2a_gateway.analysis.question import Question, principal_in
from a2a_gateway.analysis.request_space import in_project
from a2a_gateway.analysis.what_if import applies
from a2a_gateway.config.trust_callers import ClientEntry, UserEntry
from a2a_gateway.policy.vocabulary import STORE, CedarEntity
from a2a_gateway.revision.revision import ACTIONS, Revision


def who_can(
    revision: Revision, resource: str, action: str | None = None, progress: AnalysisProgress | None = None
) -> AccessReport:
    """The store, or a tool server, stands for all that is in it. A collection without a project is each caller's."""
    actions = [action_named(action)] if action else ACTIONS
    if action and actions[0].resource_type in STORE_TYPES and resource != STORE.id and not parse_entity(resource):
        resource = f"{actions[0].resource_type}:{resource}"
    wanted = (
        resource_named(revision, resource) if resource else require_known(revision, resource_for(actions[0], "", ""))
    )
    analyzer = AccessAnalyzer(revision, progress=progress)

    def resources(projects: list[str]) -> list[CedarEntity]:
        if wanted.type in STORE_TYPES:
            return [wanted if "/" in wanted.id else CedarEntity(wanted.type, f"{projects[0]}/{wanted.id}")]
        if wanted.type == "ToolServer":
            everything = analyzer.census.resources([])
            return [each for each in everything if each.type == "Tool" and each.id.startswith(f"{wanted.id}.")]
        inside = analyzer.census.resources(projects) if wanted == STORE else []
        return [wanted, *(each for each in inside if each.type in STORE_TYPES)]

    if not any(applies(each, one) for each in actions for one in resources(["default"])):
        raise PolicyQueryError(f"{action} is not an action on {wanted}.")
    return analyzer.report(resources=resources, actions=actions)


def what_can(revision: Revision, principal: str, progress: AnalysisProgress | None = None) -> AccessReport:
    """A group's member is asked about in each project that the group has members in."""
    who, analyzer = caller_named(revision, principal), AccessAnalyzer(revision, progress=progress)
    principal_in(revision, Question(principal=str(who), action=""))
    if who.type != "Group":
        return analyzer.report(analyzer.census.per_project(who))
    entries: list[ClientEntry | UserEntry] = [
        *(each.entry for each in revision.clients.values()),
        *revision.users.values(),
    ]
    projects = {entry.project for entry in entries if who.id in entry.groups}
    for issuer in (each.entry for each in revision.issuers.values() if who.id in each.entry.groups.values()):
        projects.update(issuer.projects.values() or [issuer.project])
    return analyzer.report([in_project(who, project) for project in sorted(projects)])
