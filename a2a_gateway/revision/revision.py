"""One revision of declared state: who exists, and what policy permits them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from cachetools import LRUCache, TTLCache

from a2a_gateway._lib import clock
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.config.trust import TrustConfig
from a2a_gateway.config.trust_callers import UserEntry
from a2a_gateway.errors import ConfigError, Problem, Reason, Refusal
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.principal import DPOP, MTLS, AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.identity.principal_resolver import ClientCardStatus, PrincipalResolver
from a2a_gateway.policy.engine import PolicyDecision, PolicyEngine
from a2a_gateway.policy.name_folding import fold
from a2a_gateway.policy.vocabulary import (
    ACT_ON_BEHALF,
    APPLY_POLICY,
    BUILT_IN_ACTIONS,
    GATEWAY,
    STORE,
    AccessRequest,
    CedarEntity,
    agent_entity,
)
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.json_schemas import CollectionSchemas
from a2a_gateway.skills.memory.config import MemoryConfigs
from a2a_gateway.skills.skill import ResourcePermissions
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer

ACTIONS = (*BUILT_IN_ACTIONS, *(skill.action for skill in SKILLS.values()))


@dataclass(frozen=True)
class Revision:
    id: str
    files: PolicyFiles
    clients: Mapping[str, RegisteredClient]
    users: Mapping[str, UserEntry]
    issuers: Mapping[str, FederatedIssuer]
    agents: Mapping[str, RegisteredAgent]
    tool_servers: Mapping[str, RegisteredToolServer]
    schemas: CollectionSchemas
    policy: PolicyEngine
    checks: Checks
    sensitive_collections: frozenset[str]
    memories: MemoryConfigs
    trust: TrustConfig
    collection_checks: Mapping[str, Checks]
    """The guard's checks for the values of each collection that has its own, by PROJECT/NAME or */NAME."""

    @cached_property
    def roster(self) -> PrincipalResolver:
        return PrincipalResolver(
            self.clients, self.users, self.issuers, {name: each.entry for name, each in self.agents.items()}
        )

    @cached_property
    def agents_by_uid(self) -> Mapping[str, RegisteredAgent]:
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
    def skills_cache(self) -> TTLCache[Hashable, set[str]]:
        """The store skills that each recent caller may use. Entries expire, because a rule may read the time."""
        return TTLCache(maxsize=1024, ttl=60)

    @cached_property
    def permissions_cache(self) -> LRUCache[Hashable, list[ResourcePermissions]]:
        """The permissions that recent briefs and compiled contexts listed for their callers."""
        return LRUCache(maxsize=1024)

    @cached_property
    def sensitive(self) -> Mapping[str, frozenset[str]]:
        """What is marked so in the store, by its type."""
        return {"Collection": self.sensitive_collections, "Memory": self.memories.sensitive}

    @cached_property
    def _folded_sensitive(self) -> Mapping[str, frozenset[str]]:
        return {kind: frozenset(map(fold, names)) for kind, names in self.sensitive.items()}

    def agent_entity(self, name: str) -> CedarEntity:
        """A name that no agent has is put to policy like any other, so a refusal does not show which exist."""
        if name == STORE_AGENT:
            return STORE
        return self.agents[name].entity if name in self.agents else agent_entity(name, signed=False)

    def delegations(self, principal: Principal) -> list[AccessRequest]:
        """Each step of a chain must be permitted at each call, so taking one away ends what came after it."""
        return [
            AccessRequest(ACT_ON_BEHALF, self.agent_entity(each.toward), n) for n, each in enumerate(principal.actors)
        ]

    def decide(
        self, principal: Principal, access_request: AccessRequest, at: float | None = None
    ) -> PolicyDecision | None:
        """None if the principal lacks the scope, in which case policy is not asked.

        A delegated call must be permitted to the subject and to the last actor. Earlier actors add no right.
        """
        now, access_request = clock.now() if at is None else at, self.with_sensitivity(access_request)
        if access_request.actor is not None:
            actor = principal.actors[access_request.actor]
            decision = self.policy.decide(
                actor.entity,
                access_request,
                replace(actor.auth_context, subject=principal.entity),
                now,
                principal.request_context,
            )
            return replace(decision, actor=str(actor.entity))
        if access_request.action.scope not in principal.scopes:
            return None
        decision = self.policy.decide(
            principal.entity, access_request, principal.auth_context, now, principal.request_context
        )
        if not (decision.allowed and principal.actors):
            return decision
        actor = principal.actors[-1]
        own = self.policy.decide(actor.entity, access_request, actor.auth_context, now, principal.request_context)
        return replace(own, rules=own.rules + decision.rules * own.allowed, actor=str(actor.entity))

    def permits(self, principal: Principal, access_request: AccessRequest) -> bool:
        decision = self.decide(principal, access_request)
        return decision is not None and decision.allowed

    def permits_if_approved(self, principal: Principal, access_request: AccessRequest) -> bool:
        """For lists of what a caller may call."""
        return self.permits(principal, access_request) or (
            self.policy.knows_approvals and self.permits(principal.given(approved=True), access_request)
        )

    def with_sensitivity(self, access_request: AccessRequest) -> AccessRequest:
        resource = access_request.resource
        with_sensitivity = self._folded_sensitive.get(resource.type)
        if not with_sensitivity or with_sensitivity.isdisjoint(
            map(fold, (resource.id, f"*/{resource.attributes['name']}"))
        ):
            return access_request
        return replace(
            access_request, resource=replace(resource, attributes={**resource.attributes, "sensitive": True})
        )

    def require(self, principal: Principal, access_requests: Iterable[AccessRequest]) -> list[str]:
        """Raises Refusal, or returns the rules that permit it all."""
        rules: set[str] = set()
        for access_request in (*access_requests, *self.delegations(principal)):
            if not ((decision := self.decide(principal, access_request)) and decision.allowed):
                raise refusal_of(access_request, decision)
            rules.update(decision.rules)
        return sorted(rules)

    def has_an_admin(self, locked_names: Set[str] = frozenset()) -> bool:
        """Whether a client could apply the next revision. People, and clients with cards, depend on others."""
        return any(self.administers(login) and not login.lock_names & locked_names for login in self.admin_principals())

    def administers(self, principal: Principal) -> bool:
        return self.permits(principal, AccessRequest(APPLY_POLICY, GATEWAY))

    def admin_principals(self) -> Iterator[Principal]:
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
                    party = AuthenticatedParty(
                        uid=entry.uid, auth_method=client.auth_methods(0)[0], proof=proof, keys=keys
                    )
                    yield self.roster.resolve(
                        CallerIdentity(subject=party, scopes=("admin",)), lambda _: ClientCardStatus()
                    )

    def require_an_admin(self, locked_names: Set[str] = frozenset()) -> None:
        if not self.has_an_admin(locked_names):
            fix = 'keep a client with the scope "admin" and no lock, that a rule permits ApplyPolicy on the Gateway'
            raise ConfigError(Problem("policy", "this revision would shut out the last admin", fix=fix))


def refusal_of(access_request: AccessRequest, decision: PolicyDecision | None) -> Refusal:
    scope, what = access_request.action.scope, f"{access_request.action.name} on {access_request.resource}"
    if decision is None:
        return Refusal(Reason.INSUFFICIENT_SCOPE, f'{what} needs the scope "{scope}".', metadata={"scope": scope})
    cause = "a rule failed" if decision.failed else "forbidden" if decision.rules else "no rule permits it"
    if decision.actor:
        what, cause = f"{what} to the actor {decision.actor}", f"{cause}, for the actor {decision.actor}"
    return Refusal(Reason.POLICY_DENIED, f"Policy does not permit {what}.", cause=cause)
