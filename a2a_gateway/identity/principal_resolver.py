"""Resolving an authenticated identity to a principal, with the groups, project and scopes that it has now."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from a2a_gateway._lib.cache import LruCache
from a2a_gateway.config.app_ids import app_lock_names
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.config.trust_callers import LOCAL_ISSUER, CallerEntry, CallerLimits, UserEntry
from a2a_gateway.identity.clients import RegisteredClient, app_entry
from a2a_gateway.identity.federation import FederatedIssuer, derived_id
from a2a_gateway.identity.principal import BEARER, AuthenticatedParty, CallerIdentity, DelegatedActor, Principal
from a2a_gateway.identity.tokens import EXTERNAL_CACHE_SIZE, TOKEN_CACHE_SIZE, no_longer_valid
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity


@dataclass(frozen=True)
class ClientCardStatus:
    """The verification status of the Agent Card that a client is bound to."""

    problem: str | None = None
    signer: str = ""
    signer_names: tuple[str, ...] = ()
    provider: str = ""


CardLookup = Callable[[RegisteredClient], ClientCardStatus]
_PrincipalCache = LruCache[tuple[CallerIdentity, int | None], Principal]


@dataclass(frozen=True)
class _ResolvedParty:
    """A subject, client or actor, joined with its entry in trust.toml."""

    entity: CedarEntity
    uid: str
    entry: CallerEntry
    scopes: Sequence[str]
    limits: CallerLimits
    lock_names: frozenset[str]
    card_problem: str | None = None
    legacy_rest: str | None = None
    issuer_groups: Sequence[str] = ()
    unknown_groups: frozenset[str] = frozenset()


class PrincipalResolver:
    """The principal resolver maps a token's identity to its principal under one revision of trust.toml."""

    def __init__(
        self,
        clients: Mapping[str, RegisteredClient],
        users: Mapping[str, UserEntry],
        issuers: Mapping[str, FederatedIssuer],
        agents: Mapping[str, AgentEntry],
    ) -> None:
        self._clients = {client.entry.uid: client for client in clients.values()}
        self._users = {entry.uid: (name, entry) for name, entry in users.items()}
        self._issuers = {issuer.entry.uid: issuer for issuer in issuers.values()}
        self._agents = {entry.uid: (name, entry) for name, entry in agents.items()}
        self._local: _PrincipalCache = LruCache(TOKEN_CACHE_SIZE)
        self._external: _PrincipalCache = LruCache(EXTERNAL_CACHE_SIZE)

    def clients_in(self, identity: CallerIdentity) -> Iterator[tuple[AuthenticatedParty, RegisteredClient]]:
        for party in (identity.subject, identity.client, *identity.actors):
            if party and party.uid in self._clients:
                yield party, self._clients[party.uid]

    def fixed_principal(self, identity: CallerIdentity, expires_at: int | None) -> Principal | None:
        """Return the identity's principal if it was resolved before, and cannot change under this revision."""
        principal = (self._external if identity.subject.outsider else self._local).get((identity, expires_at))
        return principal if principal and principal.is_fixed else None

    def resolve(self, identity: CallerIdentity, card_of: CardLookup, expires_at: int | None = None) -> Principal:
        """Return the identity's principal. Raises Refusal if any of its parties is no longer in trust.toml."""
        resolved = self._external if identity.subject.outsider else self._local
        if principal := resolved.get((identity, expires_at)):
            return principal
        principal = self._resolve(identity, card_of, expires_at)
        if any(client.card for _, client in self.clients_in(identity)):  # Its status can change within a revision.
            return principal
        return resolved.put((identity, expires_at), principal)

    def _resolve(self, identity: CallerIdentity, card_of: CardLookup, expires_at: int | None) -> Principal:
        subject = self._party(identity.subject, card_of)
        consented = [self._party(identity.client, card_of)] if identity.client else []
        actors = [self._actor(party, card_of) for party in identity.actors]
        members = [subject, *consented, *actors]
        holder, proofs = members[-1], [party.proof for party in (identity.subject, *identity.actors)]
        first_holder = members[len(consented)]
        auth_context = AuthContext(
            identity.subject.auth_method,
            # A permission that needs a bound token is not passed on in an unbound token.
            BEARER if BEARER in proofs else identity.subject.proof,
            first_holder.entity.id if first_holder.entity.type == "Client" else "",
            len(actors),
        )
        chain = (
            DelegatedActor(entity, AuthContext(party.auth_method, party.proof, entity.id, depth), party.toward)
            for depth, (entity, party) in enumerate(zip([a.entity for a in actors], identity.actors, strict=True), 1)
        )
        token_names = frozenset(f"token:{token_id}" for token_id in identity.lineage)
        return Principal(
            entity=subject.entity,
            identity=identity,
            auth_context=auth_context,
            scopes=frozenset(identity.scopes).intersection(*(member.scopes for member in members)),
            project=str(subject.entity.attributes["project"]),
            uid=derived_id(subject.uid, holder.uid) if actors else subject.uid,
            subject_uid=subject.uid,
            consented_client=consented[0].entity.id if consented else None,
            actors=tuple(chain),
            members=tuple((member.uid, str(member.entity)) for member in (subject, *actors)),
            issuer_groups=subject.issuer_groups,
            unknown_groups=subject.unknown_groups,
            card_signer=str(holder.entity.attributes.get("card_signer", "")) or None,
            limits=holder.limits,
            quota=subject.entry.quota,
            write_rate=subject.entry.write_rate,
            lock_names=token_names.union(*(member.lock_names for member in members)),
            card_problem=next((member.card_problem for member in members if member.card_problem), None),
            expires_at=expires_at,
            legacy_rest=holder.legacy_rest,
            # Locks on the groups that a user may be in are checked only for a principal that is not fixed.
            is_fixed=not subject.unknown_groups and self._is_fixed(identity),
        )

    def _is_fixed(self, identity: CallerIdentity) -> bool:
        return not identity.actors and not any(
            client.card
            or client.keys_urls
            or (party.credential and not client.has_credential(party.credential, math.inf))
            for party, client in self.clients_in(identity)
        )

    def _actor(self, party: AuthenticatedParty, card_of: CardLookup) -> _ResolvedParty:
        member = self._party(party, card_of)
        name, entry = self._agents.get(party.agent, ("", None))
        if entry is None or entry.client != member.entity.id:
            raise no_longer_valid(f"client {member.entity.id} is no longer that of the agent that was called")
        return replace(member, lock_names=member.lock_names | {f"agent:{name}", f"agent:{entry.uid}"})

    def _party(self, party: AuthenticatedParty, card_of: CardLookup) -> _ResolvedParty:
        if party.outsider:
            return self._federated_user(party)
        if party.app:
            return _app(party)
        if party.uid in self._users:
            name, user = self._users[party.uid]
            entity = _entity("User", f"{LOCAL_ISSUER}/{name}", user.groups, project=user.project, issuer=LOCAL_ISSUER)
            names = _lock_names(entity, user.uid, party.keys)
            return _ResolvedParty(entity, user.uid, user, user.scopes, CallerLimits(), names)
        if party.uid not in self._clients:
            raise no_longer_valid(f"its client or user was removed (uid {party.uid})")
        client = self._clients[party.uid]
        entry, card = client.entry, card_of(client) if client.card else ClientCardStatus()
        facts = {name: text for name, text in (("card_signer", card.signer), ("card_provider", card.provider)) if text}
        entity = _entity("Client", client.name, entry.groups, project=entry.project, **facts)
        names = _lock_names(entity, entry.uid, (*party.keys, *card.signer_names)).union(client.lock_names)
        problem = card.problem and f"the card of client {client.name}: {card.problem}"
        return _ResolvedParty(entity, entry.uid, entry, entry.scopes, entry, names, problem, entry.legacy_rest)

    def _federated_user(self, party: AuthenticatedParty) -> _ResolvedParty:
        issuer = self._issuers.get(party.uid)
        if issuer is None or issuer.namespace != party.credential or not issuer.accepts_method(party.auth_method):
            raise no_longer_valid("its issuer was removed or changed")
        entry = issuer.entry
        project = entry.projects.get(party.project) if entry.project_claim else entry.project
        if project is None:
            raise no_longer_valid(f"its project is not among the projects of issuer {issuer.name}")
        groups = issuer.groups_of(party)
        entity = _entity("User", f"{issuer.name}/{party.outsider}", groups, project=project, issuer=issuer.name)
        uid = issuer.uid_of(party.outsider)
        scopes = [scope for scope in entry.scopes if party.scopes is None or scope in party.scopes]
        user = _ResolvedParty(entity, uid, entry, scopes, entry, _lock_names(entity, uid, party.keys))
        unknown = frozenset(() if issuer.knows_groups_of(party) else entry.groups.values()).difference(groups)
        return replace(user, issuer_groups=issuer.mapped_groups_of(party), unknown_groups=unknown)


def _app(party: AuthenticatedParty) -> _ResolvedParty:
    """Return a self-registered app. It is only ever the client that a user acts through, and never a principal."""
    entry, names = app_entry(party.uid), app_lock_names(party.app).union(f"key:{key}" for key in party.keys)
    return _ResolvedParty(
        CedarEntity("Client", party.app, {"project": ""}), party.uid, entry, entry.scopes, entry, names
    )


def _entity(entity_type: str, name: str, groups: list[str], **attributes: str) -> CedarEntity:
    return CedarEntity(entity_type, name, attributes, tuple(CedarEntity("Group", group) for group in groups))


def _lock_names(entity: CedarEntity, uid: str, keys: tuple[str, ...]) -> frozenset[str]:
    """Return a party's lock names. They include name and uid, so neither renaming nor re-adding escapes a lock."""
    kind = entity.type.lower()
    groups = (f"group:{group.id}" for group in entity.parents)
    return frozenset({f"{kind}:{entity.id}", f"{kind}:{uid}", *groups, *(f"key:{key}" for key in keys)})
