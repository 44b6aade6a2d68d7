"""`who-can` and `what-can`."""

from a2a_gateway.config.callers import ClientEntry, UserEntry
from a2a_gateway.gate.analysis.access import AccessReport, Survey
from a2a_gateway.gate.analysis.answers import applies
from a2a_gateway.gate.analysis.census import in_project
from a2a_gateway.gate.analysis.names import (
    IN_THE_STORE,
    BadQuestion,
    action_named,
    caller_named,
    require_known,
    resource_for,
    resource_named,
    typed,
)
from a2a_gateway.gate.analysis.progress import Progress
from a2a_gateway.gate.analysis.question import Question, principal_in
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.policy.vocabulary import STORE, Entity


def who_can(
    revision: Revision, resource: str, action: str | None = None, progress: Progress | None = None
) -> AccessReport:
    """The store, or a tool server, stands for all that is in it. A collection without a project is each caller's."""
    actions = [action_named(action)] if action else ACTIONS
    if action and actions[0].resource_type in IN_THE_STORE and resource != STORE.id and not typed(resource):
        resource = f"{actions[0].resource_type}:{resource}"
    wanted = (
        resource_named(revision, resource) if resource else require_known(revision, resource_for(actions[0], "", ""))
    )
    survey = Survey(revision, progress=progress)

    def resources(projects: list[str]) -> list[Entity]:
        if wanted.type in IN_THE_STORE:
            return [wanted if "/" in wanted.id else Entity(wanted.type, f"{projects[0]}/{wanted.id}")]
        if wanted.type == "ToolServer":
            everything = survey.census.resources([])
            return [each for each in everything if each.type == "Tool" and each.id.startswith(f"{wanted.id}.")]
        inside = survey.census.resources(projects) if wanted == STORE else []
        return [wanted, *(each for each in inside if each.type in IN_THE_STORE)]

    if not any(applies(each, one) for each in actions for one in resources(["default"])):
        raise BadQuestion(f"{action} is not an action on {wanted}.")
    return survey.report(resources=resources, actions=actions)


def what_can(revision: Revision, principal: str, progress: Progress | None = None) -> AccessReport:
    """A group's member is asked about in each project that the group has members in."""
    who, survey = caller_named(revision, principal), Survey(revision, progress=progress)
    principal_in(revision, Question(principal=str(who), action=""))
    if who.type != "Group":
        return survey.report(survey.census.outsiders_like(who))
    entries: list[ClientEntry | UserEntry] = [
        *(each.entry for each in revision.clients.values()),
        *revision.users.values(),
    ]
    projects = {entry.project for entry in entries if who.id in entry.groups}
    for issuer in (each.entry for each in revision.issuers.values() if who.id in each.entry.groups.values()):
        projects.update(issuer.projects.values() or [issuer.project])
    return survey.report([in_project(who, project) for project in sorted(projects)])
