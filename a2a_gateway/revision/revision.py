"""The policy revision, and the authorization decisions that it makes."""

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
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.vocabulary import (
    ACT_ON_BEHALF,
    APPLY_POLICY,
    BUILT_IN_ACTIONS,
    GATEWAY,
    STORE,
    AccessRequest,
    CedarEntity,
    agent_entity,
    served_entity,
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
    """One immutable version of the policy: the callers, agents and tool servers that exist, and the Cedar rules."""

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
    memories: MemoryConfigs
    trust: TrustConfig
    collection_checks: Mapping[str, Checks]
    """The guard's checks for the values of each collection that has its own, by PROJECT/NAME or */NAME."""

    @cached_property
    def resolver(self) -> PrincipalResolver:
        agents = {name: each.entry for name, each in self.agents.items()}
        return PrincipalResolver(self.clients, self.users, self.issuers, agents)

    @cached_property
    def agents_by_uid(self) -> Mapping[str, RegisteredAgent]:
        return {agent.entry.uid: agent for agent in self.agents.values()}

    @property
    def offers_sign_in(self) -> bool:
        """Whether the authorization code flow can succeed: there is an app, and a way for a user to sign in."""
        has_app = any(client.entry.redirect_uris for client in self.clients.values())
        return has_app and (bool(self.users) or any(issuer.entry.sign_in for issuer in self.issuers.values()))

    @cached_property
    def groups(self) -> frozenset[str]:
        """The names of all groups. A group exists if it has a member, or if an issuer maps to it."""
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
        """The names of the store's resources that trust.toml marks as sensitive, by their Cedar type."""
        collections = frozenset(name for name, entry in self.trust.collections.items() if entry.sensitive)
        return {"Collection": collections, "Memory": self.memories.sensitive}

    @cached_property
    def _folded_sensitive(self) -> Mapping[str, frozenset[str]]:
        return {kind: frozenset(map(fold_name, names)) for kind, names in self.sensitive.items()}

    def agent_entity(self, name: str) -> CedarEntity:
        """Return an agent's Cedar entity. An unknown name gets one too, so a refusal does not reveal which exist."""
        if name == STORE_AGENT:
            return STORE
        return self.agents[name].entity if name in self.agents else agent_entity(name, signed=False)

    def served_entity(self, entity_type: str, server: str, name: str = "") -> CedarEntity:
        """Return the Cedar entity of a server's Prompt, Resource or Log. An unknown server's gets one too."""
        sensitive = server in self.tool_servers and self.tool_servers[server].entry.sensitive is True
        return served_entity(entity_type, server, name, sensitive=sensitive)

    def delegations(self, principal: Principal) -> list[AccessRequest]:
        """Return an access request for each step of the principal's delegation chain.

        Every step must be permitted at every call, so removing one also ends the steps after it.
        """
        actors = enumerate(principal.actors)
        return [AccessRequest(ACT_ON_BEHALF, self.agent_entity(actor.toward), number) for number, actor in actors]

    def decide(self, principal: Principal, request: AccessRequest, at: float | None = None) -> PolicyDecision | None:
        """Decide one access request. Return None, without asking policy, if the principal lacks the scope.

        A delegated call must be permitted to both the subject and the last actor. Earlier actors add no permission.
        """
        now, request = clock.now() if at is None else at, self.with_sensitivity(request)
        if request.actor is not None:
            actor = principal.actors[request.actor]
            auth_context = replace(actor.auth_context, subject=principal.entity)
            decision = self.policy.decide(actor.entity, request, auth_context, now, principal.request_context)
            return replace(decision, actor=str(actor.entity))
        if request.action.scope not in principal.scopes:
            return None
        decision = self.policy.decide(principal.entity, request, principal.auth_context, now, principal.request_context)
        if not (decision.allowed and principal.actors):
            return decision
        actor = principal.actors[-1]
        own = self.policy.decide(actor.entity, request, actor.auth_context, now, principal.request_context)
        return replace(own, rules=own.rules + decision.rules * own.allowed, actor=str(actor.entity))

    def permits(self, principal: Principal, request: AccessRequest) -> bool:
        decision = self.decide(principal, request)
        return decision is not None and decision.allowed

    def permits_if_approved(self, principal: Principal, request: AccessRequest) -> bool:
        """Return whether the request is permitted now or after an approval. Listings for callers use this."""
        return self.permits(principal, request) or (
            self.policy.knows_approvals and self.permits(principal.given(approved=True), request)
        )

    def with_sensitivity(self, request: AccessRequest) -> AccessRequest:
        """Return the request, with `sensitive` set on its resource if trust.toml marks that in any spelling."""
        resource = request.resource
        names = self._folded_sensitive.get(resource.type)
        if not names or names.isdisjoint(map(fold_name, (resource.id, f"*/{resource.attributes['name']}"))):
            return request
        return replace(request, resource=replace(resource, attributes={**resource.attributes, "sensitive": True}))

    def require(self, principal: Principal, requests: Iterable[AccessRequest]) -> list[str]:
        """Return the rules that permit all the requests and the principal's delegations, or raise Refusal."""
        rules: set[str] = set()
        for request in (*requests, *self.delegations(principal)):
            if not ((decision := self.decide(principal, request)) and decision.allowed):
                raise refusal_of(request, decision)
            rules.update(decision.rules)
        return sorted(rules)

    def has_an_admin(self, locked_names: Set[str] = frozenset()) -> bool:
        """Return whether an unlocked client could apply the next revision.

        Users, and clients with cards, do not count, because they depend on others to authenticate.
        """
        unlocked = (admin for admin in self.admin_principals() if not admin.lock_names & locked_names)
        return any(self.permits(admin, AccessRequest(APPLY_POLICY, GATEWAY)) for admin in unlocked)

    def admin_principals(self) -> Iterator[Principal]:
        """Yield a principal for each way in which a client with the admin scope could authenticate.

        A credential that is being rotated out does not count.
        """
        for client in self.clients.values():
            entry = client.entry
            if "admin" in entry.scopes and not (entry.public or client.card):
                credentials = [key.names for key in client.current_keys]
                credentials += [(certificate,) for certificate in entry.certificates or ()]
                # The command line uses DPoP, as any client can.
                for keys, proof in product(credentials or [()], (DPOP, MTLS) if entry.certificates else (DPOP,)):
                    method = client.auth_methods(0)[0]
                    party = AuthenticatedParty(uid=entry.uid, auth_method=method, proof=proof, keys=keys)
                    identity = CallerIdentity(subject=party, scopes=("admin",))
                    yield self.resolver.resolve(identity, lambda _: ClientCardStatus())

    def require_an_admin(self, locked_names: Set[str] = frozenset()) -> None:
        if not self.has_an_admin(locked_names):
            fix = 'keep a client with the scope "admin" and no lock, that a rule permits ApplyPolicy on the Gateway'
            raise ConfigError(Problem("policy", "this revision would lock out the last admin", fix=fix))


def refusal_of(request: AccessRequest, decision: PolicyDecision | None) -> Refusal:
    """Return the refusal for a request that `Revision.decide` did not allow."""
    scope, what = request.action.scope, f"{request.action.name} on {request.resource}"
    if decision is None:
        return Refusal(Reason.INSUFFICIENT_SCOPE, f'{what} needs the scope "{scope}".', metadata={"scope": scope})
    cause = "a rule failed" if decision.failed else "forbidden" if decision.rules else "no rule permits it"
    if decision.actor:
        what, cause = f"{what} to the actor {decision.actor}", f"{cause}, for the actor {decision.actor}"
    return Refusal(Reason.POLICY_DENIED, f"Policy does not permit {what}.", cause=cause)
