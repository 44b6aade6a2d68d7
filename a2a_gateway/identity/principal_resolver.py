"""From what a login established to a principal, with today's groups, project and scopes."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway._lib.cache import LruCache
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.config.trust_callers import LOCAL_ISSUER, CallerEntry, CallerLimits, UserEntry
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.principal import BEARER, AuthenticatedParty, CallerIdentity, DelegatedActor, Principal
from a2a_gateway.identity.tokens import TOKEN_CACHE_SIZE, no_longer_valid
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity


@dataclass(frozen=True)
class ClientCardStatus:
    """What is known of the card that a client is bound to."""

    problem: str | None = None
    signer: str = ""
    signer_names: tuple[str, ...] = ()
    provider: str = ""


@dataclass(frozen=True)
class _ResolvedParty:
    entity: CedarEntity
    uid: str
    entry: CallerEntry
    scopes: frozenset[str]
    allowances: CallerLimits
    lock_names: frozenset[str]
    card_problem: str | None = None
    issuer_groups: Sequence[str] = ()
    unknown_groups: frozenset[str] = frozenset()
    legacy_rest: str | None = None


class PrincipalResolver:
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
        self._resolved: LruCache[tuple[CallerIdentity, int | None], Principal] = LruCache(TOKEN_CACHE_SIZE)

    def clients_in(self, identity: CallerIdentity) -> Iterator[tuple[AuthenticatedParty, RegisteredClient]]:
        for party in (identity.subject, identity.client, *identity.actors):
            if party and party.uid in self._clients:
                yield party, self._clients[party.uid]

    def resolve(
        self,
        identity: CallerIdentity,
        card_of: Callable[[RegisteredClient], ClientCardStatus],
        expires_at: int | None = None,
    ) -> Principal:
        """Raises Refusal if anyone in it is no longer in trust.toml."""
        if principal := self._resolved.get((identity, expires_at)):
            return principal
        principal = self._resolve(identity, card_of, expires_at)
        # Of all that it is made from, only a card's standing can change within a revision.
        has_card = any(client.card for _, client in self.clients_in(identity))
        if identity.subject.outsider:  # Its token chooses its size, and is verified anew at each call anyway.
            return principal
        return principal if has_card else self._resolved.put((identity, expires_at), principal)

    def _resolve(
        self, identity: CallerIdentity, card_of: Callable[[RegisteredClient], ClientCardStatus], expires_at: int | None
    ) -> Principal:
        subject = self._member(identity.subject, card_of)
        consented = [self._member(identity.client, card_of)] if identity.client else []
        actors = [self._actor(party, card_of) for party in identity.actors]
        members = [subject, *consented, *actors]
        holder, proofs = members[-1], [party.proof for party in (identity.subject, *identity.actors)]
        first_holder = members[len(consented)]
        auth_context = AuthContext(
            identity.subject.auth_method,
            # A right that needs a bound token is not passed on in an unbound one.
            BEARER if BEARER in proofs else identity.subject.proof,
            first_holder.entity.id if first_holder.entity.type == "Client" else "",
            len(actors),
        )
        chain = (
            DelegatedActor(
                actor.entity, AuthContext(party.auth_method, party.proof, actor.entity.id, depth), party.toward
            )
            for depth, (actor, party) in enumerate(zip(actors, identity.actors, strict=True), 1)
        )
        token_names = frozenset(f"token:{token_id}" for token_id in identity.lineage)
        return Principal(
            entity=subject.entity,
            identity=identity,
            auth_context=auth_context,
            scopes=frozenset(identity.scopes).intersection(*(member.scopes for member in members)),
            project=str(subject.entity.attributes["project"]),
            uid=_derived_uid(subject.uid, holder.uid) if actors else subject.uid,
            subject_uid=subject.uid,
            consented_client=consented[0].entity.id if consented else None,
            actors=tuple(chain),
            members=tuple((member.uid, str(member.entity)) for member in (subject, *actors)),
            issuer_groups=subject.issuer_groups,
            unknown_groups=subject.unknown_groups,
            card_signer=str(holder.entity.attributes.get("card_signer", "")) or None,
            allowances=holder.allowances,
            quota=subject.entry.quota,
            write_rate=subject.entry.write_rate,
            lock_names=token_names.union(*(member.lock_names for member in members)),
            card_problem=next((member.card_problem for member in members if member.card_problem), None),
            expires_at=expires_at,
            legacy_rest=holder.legacy_rest,
        )

    def _actor(
        self, party: AuthenticatedParty, card_of: Callable[[RegisteredClient], ClientCardStatus]
    ) -> _ResolvedParty:
        member = self._member(party, card_of)
        name, entry = self._agents.get(party.agent, ("", None))
        if entry is None or entry.client != member.entity.id:
            raise no_longer_valid(f"client {member.entity.id} is no longer that of the agent that was called")
        return replace(member, lock_names=member.lock_names | {f"agent:{name}", f"agent:{entry.uid}"})

    def _member(
        self, party: AuthenticatedParty, card_of: Callable[[RegisteredClient], ClientCardStatus]
    ) -> _ResolvedParty:
        if party.outsider:
            return self._outsider(party)
        if party.uid in self._users:
            name, user = self._users[party.uid]
            entity = _entity("User", f"{LOCAL_ISSUER}/{name}", user.groups, project=user.project, issuer=LOCAL_ISSUER)
            return _ResolvedParty(
                entity, user.uid, user, frozenset(user.scopes), _DEFAULTS, _lock_names(entity, user.uid, party.keys)
            )
        if party.uid not in self._clients:
            raise no_longer_valid(f"its client or user was removed (uid {party.uid})")
        client = self._clients[party.uid]
        entry, card = client.entry, card_of(client) if client.card else ClientCardStatus()
        facts = {name: text for name, text in (("card_signer", card.signer), ("card_provider", card.provider)) if text}
        entity = _entity("Client", client.name, entry.groups, project=entry.project, **facts)
        names = _lock_names(entity, entry.uid, (*party.keys, *card.signer_names))
        problem = card.problem and f"the card of client {client.name}: {card.problem}"
        return _ResolvedParty(
            entity, entry.uid, entry, frozenset(entry.scopes), entry, names, problem, legacy_rest=entry.legacy_rest
        )

    def _outsider(self, party: AuthenticatedParty) -> _ResolvedParty:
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
        return _ResolvedParty(
            entity,
            uid,
            entry,
            frozenset(scope for scope in entry.scopes if party.scopes is None or scope in party.scopes),
            entry,
            _lock_names(entity, uid, party.keys),
            None,
            issuer.mapped_groups_of(party),
            frozenset() if issuer.knows_groups_of(party) else frozenset(entry.groups.values()).difference(groups),
        )


_DEFAULTS = CallerLimits()


def _entity(entity_type: str, name: str, groups: list[str], **attributes: str) -> CedarEntity:
    return CedarEntity(entity_type, name, attributes, tuple(CedarEntity("Group", group) for group in groups))


def _lock_names(entity: CedarEntity, uid: str, keys: tuple[str, ...]) -> frozenset[str]:
    """By name and by uid, so that neither renaming nor adding again gets round a lock."""
    kind = entity.type.lower()
    groups = (f"group:{group.id}" for group in entity.parents)
    return frozenset({f"{kind}:{entity.id}", f"{kind}:{uid}", *groups, *(f"key:{key}" for key in keys)})


def _derived_uid(*parts: str) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]
