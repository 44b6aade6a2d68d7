"""One revision of declared state: who exists, and what policy permits them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from a2a_gateway import clock
from a2a_gateway.config.callers import UserEntry
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.config.trust import Trust
from a2a_gateway.errors import ConfigError, Problem, Reason, Refusal
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.outsiders import Issuer
from a2a_gateway.identity.principal import DPOP, MTLS, Identity, Party, Principal
from a2a_gateway.identity.roster import ClientCard, Roster
from a2a_gateway.policy.engine import Policy, Verdict
from a2a_gateway.policy.folding import fold
from a2a_gateway.policy.vocabulary import (
    ACT_ON_BEHALF,
    APPLY_POLICY,
    BUILT_IN_ACTIONS,
    GATEWAY,
    STORE,
    Demand,
    Entity,
    agent_entity,
)
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.memory.spaces import Memories
from a2a_gateway.skills.schemas import Schemas
from a2a_gateway.skills.skill import Right
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.tools.definitions import ToolServer

ACTIONS = (*BUILT_IN_ACTIONS, *(skill.action for skill in SKILLS.values()))


@dataclass(frozen=True)
class Revision:
    id: str
    files: PolicyFiles
    clients: Mapping[str, Client]
    users: Mapping[str, UserEntry]
    issuers: Mapping[str, Issuer]
    agents: Mapping[str, Agent]
    tool_servers: Mapping[str, ToolServer]
    schemas: Schemas
    policy: Policy
    checks: Checks
    sensitive_collections: frozenset[str]
    memories: Memories
    trust: Trust
    collection_checks: Mapping[str, Checks]
    """The guard's checks for the values of each collection that has its own, by PROJECT/NAME or */NAME."""

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.clients, self.users, self.issuers, {name: each.entry for name, each in self.agents.items()})

    @cached_property
    def agents_by_uid(self) -> Mapping[str, Agent]:
        return {agent.entry.uid: agent for agent in self.agents.values()}

    @cached_property
    def groups(self) -> frozenset[str]:
        """A group exists by having a member, or an issuer that maps to it."""
        return frozenset().union(
            *(client.entry.groups for client in self.clients.values()),
            *(user.groups for user in self.users.values()),
            *(issuer.entry.groups.values() for issuer in self.issuers.values()),
        )

    @cached_property
    def projects(self) -> frozenset[str]:
        issuers = [each.entry for each in self.issuers.values()]
        entries = [*(each.entry for each in self.clients.values()), *self.users.values(), *issuers]
        mapped = (each.projects.values() for each in issuers)
        return frozenset(entry.project for entry in entries).union(self.trust.projects, *mapped)

    @cached_property
    def checks_blocking_secrets(self) -> Checks:
        return self.checks.blocking_secrets

    @cached_property
    def skills_found(self) -> dict[Hashable, set[str]]:
        """What lists of the store's skills have lately shown. It goes with the revision."""
        return {}

    @cached_property
    def rights_found(self) -> dict[Hashable, list[Right]]:
        """Likewise, what briefs and packets have said of callers' rights."""
        return {}

    @cached_property
    def sensitive(self) -> Mapping[str, frozenset[str]]:
        """What is marked so in the store, by its type."""
        return {"Collection": self.sensitive_collections, "Memory": self.memories.sensitive}

    @cached_property
    def _folded_sensitive(self) -> Mapping[str, frozenset[str]]:
        return {kind: frozenset(map(fold, names)) for kind, names in self.sensitive.items()}

    def agent_entity(self, name: str) -> Entity:
        """A name that no agent has is put to policy like any other, so a refusal does not show which exist."""
        if name == STORE_AGENT:
            return STORE
        return self.agents[name].entity if name in self.agents else agent_entity(name, signed=False)

    def delegations(self, principal: Principal) -> list[Demand]:
        """Each step of a chain must be permitted at each call, so taking one away ends what came after it."""
        return [Demand(ACT_ON_BEHALF, self.agent_entity(each.toward), n) for n, each in enumerate(principal.actors)]

    def decide(self, principal: Principal, demand: Demand, at: float | None = None) -> Verdict | None:
        """None if the principal lacks the scope, in which case policy is not asked.

        A delegated call must be permitted to the subject and to the last actor. Earlier actors add no right.
        """
        now, demand = clock.now() if at is None else at, self.marked(demand)
        if demand.actor is not None:
            actor = principal.actors[demand.actor]
            verdict = self.policy.decide(
                actor.entity, demand, replace(actor.circumstances, subject=principal.entity), now, principal.situation
            )
            return replace(verdict, actor=str(actor.entity))
        if demand.action.scope not in principal.scopes:
            return None
        verdict = self.policy.decide(principal.entity, demand, principal.circumstances, now, principal.situation)
        if not (verdict.allowed and principal.actors):
            return verdict
        actor = principal.actors[-1]
        own = self.policy.decide(actor.entity, demand, actor.circumstances, now, principal.situation)
        return replace(own, rules=own.rules + verdict.rules * own.allowed, actor=str(actor.entity))

    def permits(self, principal: Principal, demand: Demand) -> bool:
        verdict = self.decide(principal, demand)
        return verdict is not None and verdict.allowed

    def permits_if_approved(self, principal: Principal, demand: Demand) -> bool:
        """For lists of what a caller may call."""
        return self.permits(principal, demand) or (
            self.policy.knows_approvals and self.permits(principal.given(approved=True), demand)
        )

    def marked(self, demand: Demand) -> Demand:
        resource = demand.resource
        marked = self._folded_sensitive.get(resource.type)
        if not marked or marked.isdisjoint(map(fold, (resource.id, f"*/{resource.attributes['name']}"))):
            return demand
        return replace(demand, resource=replace(resource, attributes={**resource.attributes, "sensitive": True}))

    def require(self, principal: Principal, demands: Iterable[Demand]) -> list[str]:
        """Raises Refusal, or returns the rules that permit it all."""
        rules: set[str] = set()
        for demand in (*demands, *self.delegations(principal)):
            if not ((verdict := self.decide(principal, demand)) and verdict.allowed):
                raise refusal_of(demand, verdict)
            rules.update(verdict.rules)
        return sorted(rules)

    def has_an_admin(self, locked_names: Set[str] = frozenset()) -> bool:
        """Whether a client could apply the next revision. People, and clients with cards, depend on others."""
        return any(self.administers(login) and not login.lock_names & locked_names for login in self.admin_logins())

    def administers(self, principal: Principal) -> bool:
        return self.permits(principal, Demand(APPLY_POLICY, GATEWAY))

    def admin_logins(self) -> Iterator[Principal]:
        """Each way in which a client with the scope could log in, by a credential that is not on its way out."""
        for client in self.clients.values():
            entry = client.entry
            if "admin" in entry.scopes and not (entry.public or client.card):
                credentials = [
                    *(key.names for key in client.current_keys),
                    *((each,) for each in entry.certificates or ()),
                ]
                for keys, proof in product(credentials or [()], (DPOP, MTLS) if entry.certificates else (DPOP,)):
                    # The command line uses DPoP, as any client can.
                    party = Party(uid=entry.uid, auth_method=client.auth_methods(0)[0], proof=proof, keys=keys)
                    yield self.roster.resolve(Identity(subject=party, scopes=("admin",)), lambda _: ClientCard())

    def require_an_admin(self, locked_names: Set[str] = frozenset()) -> None:
        if not self.has_an_admin(locked_names):
            fix = 'keep a client with the scope "admin" and no lock, that a rule permits ApplyPolicy on the Gateway'
            raise ConfigError(Problem("policy", "this revision would shut out the last admin", fix=fix))


def refusal_of(demand: Demand, verdict: Verdict | None) -> Refusal:
    scope, what = demand.action.scope, f"{demand.action.name} on {demand.resource}"
    if verdict is None:
        return Refusal(Reason.INSUFFICIENT_SCOPE, f'{what} needs the scope "{scope}".', metadata={"scope": scope})
    cause = "a rule failed" if verdict.failed else "forbidden" if verdict.rules else "no rule permits it"
    if verdict.actor:
        what, cause = f"{what} to the actor {verdict.actor}", f"{cause}, for the actor {verdict.actor}"
    return Refusal(Reason.POLICY_DENIED, f"Policy does not permit {what}.", cause=cause)
