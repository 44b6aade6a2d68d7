"""The rule for "this caller may use that"."""

from dataclasses import dataclass

from a2a_gateway.gate.analysis.answers import Asked, applies
from a2a_gateway.gate.analysis.judging import Ruling
from a2a_gateway.gate.analysis.names import IN_THE_STORE, BadQuestion, resource_named
from a2a_gateway.gate.analysis.question import ANYONE, Question, principal_in
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.policy.drafting import literal, permit, rule_name, string
from a2a_gateway.policy.vocabulary import CALL_TOOL, GATEWAY, GET_AGENT_CARD, READ_METRICS, STORE, Entity

_METRICS = "metrics"


@dataclass
class Grant:
    name: str
    holder: Entity
    action: str
    resource: str
    condition: str
    trial: Question
    """A call that it should let through."""

    @property
    def text(self) -> str:
        return permit(self.name, self.holder, self.action, self.resource, self.condition)

    @property
    def example(self) -> str:
        return f"{self.trial.action} on {self.trial.resource}"

    def tried_under(self, revision: Revision) -> Ruling:
        return Asked.of(revision, self.trial).ruling()


def grant_of(revision: Revision, holder: Entity, what: str, *, read_only: bool) -> Grant:
    if holder.type == "Anonymous":
        raise BadQuestion("Without a token only public cards can be read, whatever a rule says.")
    principal_in(revision, Question(principal=str(holder), action=""))
    is_metrics = what == _METRICS and what not in (*revision.agents, *revision.tool_servers)
    target = GATEWAY if is_metrics else resource_named(revision, what)
    action, resource, condition = (
        'action in Action::"read"' if read_only else "action",
        f"resource == {literal(target)}",
        "",
    )
    tried_on, only, project = target, None, None
    if is_metrics:
        only = READ_METRICS
    elif target == GATEWAY:
        raise BadQuestion('To make an admin, put it in the group "admins" and give it the scope "admin".')
    elif ANYONE in target.id or target.id.endswith((".", "/")) or not target.id:
        raise BadQuestion("A grant takes a whole name, and no pattern. For all, name the tool server or the store.")
    elif target.type in ("Tool", "ToolServer"):
        if read_only:
            raise BadQuestion("A tool's own word that it only reads counts for nothing. Grant such tools by name.")
        only = CALL_TOOL  # And not the actions that let a tool ask things of its caller.
        if target.type == "ToolServer":
            resource, tried_on = f"resource in {literal(target)}", Entity("Tool", f"{target.id}.{ANYONE}")
    elif target == STORE:
        resource, tried_on = f"resource in {literal(STORE)}", Entity("Collection", ANYONE)
    elif target.type in IN_THE_STORE and "/" not in target.id:  # Each caller reaches only its own project's.
        resource, condition = f"resource is {target.type}", f"resource.name == {string(target.id)}"
    elif target.type in IN_THE_STORE and holder.type == "Group":
        project = target.id.partition("/")[0]
    fitting = [each for each in ACTIONS if applies(each, tried_on) and each is not GET_AGENT_CARD]
    tried = only or next((each for each in fitting if each.group == ("read" if read_only else "write")), None)
    if tried is None:
        raise BadQuestion(f"No action only reads a {target.type}.")
    return Grant(
        rule_name(
            holder.id, "may read" if read_only or is_metrics else "may use", _METRICS if is_metrics else target.id
        ),
        holder,
        f"action == Action::{string(only.name)}" if only else action,
        resource,
        condition,
        Question(principal=str(holder), action=tried.name, resource=str(tried_on), project=project),
    )
