"""The rule for "this caller may use that"."""

from dataclasses import dataclass

import msgspec

from a2a_gateway.config.callers import LOCAL_ISSUER
from a2a_gateway.gate.analysis.answers import applies, reports_of
from a2a_gateway.gate.analysis.judging import together
from a2a_gateway.gate.analysis.names import IN_THE_STORE, BadQuestion, resource_named
from a2a_gateway.gate.analysis.question import ANYONE, Question, principal_in
from a2a_gateway.gate.analysis.recorded import ruling_on
from a2a_gateway.gate.analysis.wording import OUTCOMES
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
    trials: list[Question]
    """The calls that it should let through."""

    @property
    def text(self) -> str:
        return permit(self.name, self.holder, self.action, self.resource, self.condition)

    def hindrance(self, revision: Revision) -> str | None:
        """What still stands in its way: for a group, in the way of every client and user in it."""
        members = [Entity("Client", n) for n, each in revision.clients.items() if self.holder.id in each.entry.groups]
        members += [
            Entity("User", f"{LOCAL_ISSUER}/{n}") for n, each in revision.users.items() if self.holder.id in each.groups
        ]
        found = []
        for who in (members if self.holder.type == "Group" else []) or [self.holder]:
            for trial in self.trials:
                asked = (
                    trial if who == self.holder else msgspec.structs.replace(trial, principal=str(who), project=None)
                )
                if (ruling := ruling_on(revision, (asked,))).outcome != "allow":
                    places = "".join(f" ({each.file}:{each.line})" for each in reports_of(revision, ruling.rules))
                    found.append(f"{trial.action} by {who} is still {OUTCOMES[ruling.outcome]}: {ruling.why}{places}")
                    break
            else:
                return None
        return found[0]

    def remainder(self, revision: Revision) -> str | None:
        """What other rules still permit of it."""
        left = {
            trial.action: ruling for trial in self.trials if (ruling := ruling_on(revision, (trial,))).outcome != "deny"
        }
        rules = ", ".join(together(list(left.values())).rules) if left else ""
        return f"{self.holder} may still {', '.join(left)} on {self.trials[0].resource}, by {rules}" if left else None


def grant_of(revision: Revision, holder: Entity, what: str, *, read_only: bool) -> Grant:
    if holder.type == "Anonymous":
        raise BadQuestion("Without a token only public cards can be read, whatever a rule says.")
    principal_in(revision, Question(principal=str(holder), action=""))
    is_metrics = what == _METRICS and what not in (*revision.agents, *revision.tool_servers)
    target = GATEWAY if is_metrics else resource_named(revision, what)
    action = 'action in Action::"read"' if read_only else "action"
    resource, condition = f"resource == {literal(target)}", ""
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
    fitting = [
        each for each in ACTIONS if applies(each, tried_on) and not (each is GET_AGENT_CARD or each.only_by_name)
    ]
    tried = [only] if only else [each for each in fitting if each.group == "read" or not read_only]
    if not tried:
        raise BadQuestion(f"No action only reads a {target.type}.")
    return Grant(
        name_of_grant(holder.id, _METRICS if is_metrics else target.id, read_only=read_only),
        holder,
        f"action == Action::{string(only.name)}" if only else action,
        resource,
        condition,
        [Question(principal=str(holder), action=each.name, resource=str(tried_on), project=project) for each in tried],
    )


def name_of_grant(who: str, what: str, *, read_only: bool) -> str:
    return rule_name(who, "may read" if read_only or what == _METRICS else "may use", what)
