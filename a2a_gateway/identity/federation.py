"""Federation: verifying the access tokens and ID tokens that an external identity provider signs."""

import hashlib
import hmac
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec

from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.trust_callers import IssuerEntry
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, GroupClaimCoverage
from a2a_gateway.identity.tokens import UNBOUND, TokenBinding, VerifiedToken, invalid_token, not_valid
from a2a_gateway.jose.jws import CLOCK_SKEW_SECONDS, SignatureError, verify_jwt
from a2a_gateway.jose.keys import PublicKey

_ACCESS_TYPES = ("jwt", "at+jwt", "application/at+jwt")
_SVID_TYPES = ("JWT", "JOSE")  # JWT-SVID §2.3
_OTHER_ISS = {"https://accounts.google.com": "accounts.google.com"}  # OpenID Connect Core §15.6.2
_ID_TOKEN_CLAIMS = ("nonce", "at_hash", "c_hash", "events")
_MAX_GROUPS = 200  # As many as Entra ID sends. Mapped groups are kept first.
_MAX_SUBJECT_CHARACTERS = 255  # OpenID Connect Core §2
_MAX_SPIFFE_ID_CHARACTERS = 2048  # SPIFFE-ID §2.3
_SPIFFE_ID = re.compile(r"(spiffe://[a-z0-9._-]+)(?:/(?!\.\.?(?:/|\Z))[A-Za-z0-9._-]+)+")  # SPIFFE-ID §2
_SEPARATORS = re.compile(r"""[\s,;"'\[\]]+""")
_Time = Annotated[float, msgspec.Meta(ge=0, le=2**53)]


class _FederatedClaims(msgspec.Struct):
    aud: str | list[str]
    exp: _Time
    iss: str = ""
    iat: _Time = 0
    nbf: _Time = 0
    cnf: TokenBinding = UNBOUND

    @property
    def audiences(self) -> list[str]:
        return [self.aud] if isinstance(self.aud, str) else self.aud


@dataclass(frozen=True)
class FederatedIssuer:
    """An external identity provider from trust.toml, with its pinned keys. It verifies tokens and maps their claims."""

    name: str
    entry: IssuerEntry
    keys: tuple[PublicKey, ...] = ()

    @cached_property
    def namespace(self) -> str:
        """The id within which user names are unique. With another URL or subject claim, a name means another user."""
        return derived_id(self.entry.uid, self.entry.url, *self.entry.subject_claims)

    def uid_of(self, user_name: str) -> str:
        return derived_id(self.namespace, user_name)

    def accepts_method(self, auth_method: str) -> bool:
        return bool(self.entry.sign_in if auth_method == "oidc" else self.entry.audience)

    def groups_of(self, party: AuthenticatedParty) -> list[str]:
        """Return the user's Cedar groups."""
        return sorted({self.entry.groups[name] for name in self.mapped_groups_of(party)})

    def mapped_groups_of(self, party: AuthenticatedParty) -> list[str]:
        """Return the user's mapped groups, by the issuer's names for them."""
        return sorted(self._mapped_by_id[group] for group in party.groups if group in self._mapped_by_id)

    def knows_groups_of(self, party: AuthenticatedParty) -> bool:
        """Return whether the user's token listed every group of theirs that the current entry maps."""
        entry, coverage = self.entry, party.group_claims
        if coverage is None:  # A stored grant or push config may have only the groups themselves.
            return bool(party.groups) or entry.omits_empty_groups
        known = {*coverage.whole, *(coverage.absent if entry.omits_empty_groups else ())}
        return known.issuperset(entry.group_claims) and coverage.mapping in ("", self._mapping_digest)

    def group_ids_for(self, mapped_to: Collection[str], names: Collection[str]) -> tuple[str, ...]:
        """Return the ids of the issuer's groups that are in `names`, or that map to a Cedar group in `mapped_to`."""
        return tuple(self._group_id(name) for name, to in self.entry.groups.items() if to in mapped_to or name in names)

    @cached_property
    def _mapped_by_id(self) -> dict[str, str]:
        return {self._group_id(name): name for name in self.entry.groups}

    @cached_property
    def _mapping_digest(self) -> str:
        return derived_id(*sorted(self.entry.groups))

    def _group_id(self, name: str) -> str:
        """Return a group's id. It is short, since unmapped groups are kept too: they may be mapped and locked later."""
        return derived_id(self.namespace, name)[:20]

    def read_access_token(self, text: str, keys: Sequence[PublicKey], audience: str) -> tuple[VerifiedToken, PublicKey]:
        """Verify an access token for the entry's audience, and return it with the key that signed it.

        The result has the gateway's own `audience` in place of the entry's.
        """
        header, payload, claims, signer = self._verify(text, keys)
        if self.entry.audience not in claims.audiences:
            raise invalid_token("The access token is for another resource.", f"wrong audience for issuer {self.name}")
        if not (header.get("typ", "JWT") in _SVID_TYPES if self.entry.is_spiffe else _is_access_token(header, payload)):
            raise not_valid(f"issuer {self.name} signed it, but not as an access token")
        party = msgspec.structs.replace(self._party(payload, signer, "outside_token"), expires_at=int(claims.exp))
        identity = CallerIdentity(
            subject=claims.cnf.apply_to(party),
            scopes=tuple(sorted(self._scopes_in(payload) or self.entry.default_scopes)),
            # The id leaves out the signature, which anyone can rewrite into another that verifies.
            lineage=(derived_id(text.rpartition(".")[0]),),
        )
        return VerifiedToken(identity, audience, max(claims.iat, claims.nbf), int(claims.exp), claims.cnf), signer

    def read_id_token(
        self, text: str, keys: Sequence[PublicKey], client_id: str, nonce: str, now: float
    ) -> AuthenticatedParty:
        """Verify an ID token, as in OpenID Connect Core §3.1.3.7, and return its user."""
        _, payload, claims, signer = self._verify(text, keys)
        holder = payload.get("azp", client_id if len(claims.audiences) == 1 else None)
        if client_id not in claims.audiences or holder != client_id:
            raise not_valid("the ID token is for another client")
        if now >= claims.exp + CLOCK_SKEW_SECONDS or max(claims.iat, claims.nbf) > now + CLOCK_SKEW_SECONDS:
            raise not_valid("the ID token has expired, or is not valid yet")
        if not hmac.compare_digest(str(payload.get("nonce")).encode(), nonce.encode()):
            raise not_valid("the ID token is from another sign-in")
        scopes = tuple(sorted(self._scopes_in(payload))) or None
        return msgspec.structs.replace(self._party(payload, signer, "oidc"), scopes=scopes)

    def scopes_for(self, names: Iterable[str]) -> set[str]:
        """Return the gateway's scopes for the issuer's. A name that is not mapped stands for itself."""
        return {scope for name in names for scope in self.entry.mapped_scopes.get(name, [name]) if scope in SCOPES}

    def _scopes_in(self, payload: Mapping[str, Any]) -> set[str]:
        values = (value for claim in self.entry.scope_claims for value in _values(payload, claim))
        return self.scopes_for(word for value in values for word in value.split())

    def _verify(
        self, text: str, keys: Sequence[PublicKey]
    ) -> tuple[Mapping[str, Any], dict[str, Any], _FederatedClaims, PublicKey]:
        try:
            header, payload, signer = verify_jwt(text, keys)
        except SignatureError:
            raise not_valid(f"not signed by a key of issuer {self.name}") from None
        if header["alg"] not in self.entry.accepted_algorithms:
            raise not_valid(f"{header['alg']} is not among the algorithms of issuer {self.name}")
        try:
            claims = msgspec.convert(payload, _FederatedClaims)
        except msgspec.ValidationError:
            raise not_valid("its iss, aud, exp, iat, nbf or cnf is missing or malformed") from None
        if self.entry.is_spiffe:  # A JWT-SVID needs no iss. A trust domain vouches only for its own workloads.
            is_its_own = trust_domain_of(payload) == self.entry.url
        else:
            is_its_own = claims.iss in (self.entry.url, _OTHER_ISS.get(self.entry.url))
        if not is_its_own or ("cnf" in payload and claims.cnf == UNBOUND):
            raise not_valid("wrong issuer, or bound to nothing that the gateway can check")
        return header, payload, claims, signer

    def _party(self, payload: Mapping[str, Any], signer: PublicKey, auth_method: str) -> AuthenticatedParty:
        entry = self.entry
        name = next((value for claim in entry.subject_claims if (value := _claim(payload, claim)) is not None), None)
        longest = _MAX_SPIFFE_ID_CHARACTERS if entry.is_spiffe else _MAX_SUBJECT_CHARACTERS
        if not (isinstance(name, str) and 0 < len(name) <= longest and name.isprintable()):
            raise not_valid(f"it has no name in {' or '.join(entry.subject_claims)}")
        if entry.groups and any(_is_distributed(payload, claim) for claim in entry.group_claims):
            raise not_valid("its groups did not fit into it")
        groups = {value for claim in entry.group_claims for value in _values(payload, claim)}
        if len(groups.intersection(entry.groups)) > _MAX_GROUPS:
            raise not_valid(f"it is in more than {_MAX_GROUPS} groups that are mapped")
        projects = [value for value in _values(payload, entry.project_claim or "") if value in entry.projects]
        if entry.project_claim and len({entry.projects[value] for value in projects}) != 1:
            raise not_valid(f"its claim {entry.project_claim} does not map to one project")
        kept_groups = sorted(groups, key=lambda group: (group not in entry.groups, group))[:_MAX_GROUPS]
        return AuthenticatedParty(
            uid=entry.uid,
            auth_method=auth_method,
            credential=self.namespace,
            keys=signer.names,
            outsider=name,
            groups=tuple(map(self._group_id, kept_groups)),
            project=projects[0] if projects else "",
            group_claims=self._group_claims(payload, is_cut=len(groups) > _MAX_GROUPS),
        )

    def _group_claims(self, payload: Mapping[str, Any], *, is_cut: bool) -> GroupClaimCoverage:
        """Return how completely the token lists its groups. `is_cut` says that some unmapped groups were dropped."""
        sent = {
            claim: _claim(payload, claim) for claim in self.entry.group_claims if not _is_distributed(payload, claim)
        }
        may_be_lists = any(isinstance(value, str) and _SEPARATORS.search(value) for value in sent.values())
        return GroupClaimCoverage(
            whole=tuple(claim for claim, value in sent.items() if self._is_readable(value)),
            absent=tuple(claim for claim, value in sent.items() if value is None),
            mapping=self._mapping_digest if is_cut or may_be_lists else "",
        )

    def _is_readable(self, groups: object) -> bool:
        """Return whether a groups claim can be read without doubt.

        A string is one group's name, unless it looks like a list that contains a mapped group. A mapped name in another
        case is doubtful too, since the mapping may have a typo.
        """
        mapped = self.entry.groups
        if isinstance(groups, str):
            words = _words(groups.casefold())
            return groups in mapped or not any(_words(name.casefold()) in words for name in mapped)
        if not (isinstance(groups, list | dict) and all(isinstance(each, str) for each in groups)):
            return False
        others = {name.casefold() for name in mapped.keys() - groups}
        return others.isdisjoint(each.casefold() for each in groups if each not in mapped)


def trust_domain_of(claims: Mapping[str, Any]) -> str:
    """Return the trust domain of a token whose subject is a workload's SPIFFE ID, or else an empty string."""
    found = isinstance(subject := claims.get("sub"), str) and _SPIFFE_ID.fullmatch(subject)
    return found[1] if found else ""


def _is_access_token(header: Mapping[str, Any], payload: Mapping[str, Any]) -> bool:
    """Tell an access token from the issuer's other JWTs, such as ID tokens and client assertions."""
    jwt_type = str(header.get("typ", "jwt")).lower()
    # Keycloak and Cognito say in a claim what a token is for.
    purpose, use = str(payload.get("typ", "bearer")).lower(), payload.get("token_use", "access")
    is_for_access = jwt_type in _ACCESS_TYPES and purpose in ("bearer", "dpop") and use == "access"
    is_declared = "typ" in payload or "token_use" in payload or "at+" in jwt_type
    is_id_token = not is_declared and any(name in payload for name in _ID_TOKEN_CLAIMS)
    is_assertion = payload.get("sub") == payload["iss"]
    return is_for_access and not is_id_token and not is_assertion


def _words(text: str) -> str:
    return _SEPARATORS.sub(" ", f" {text} ")


def _is_distributed(claims: Mapping[str, Any], name: str) -> bool:
    """Return whether the token only points to a claim (OpenID Connect Core §5.6.2), as Entra ID does for long lists."""
    is_named = any(f"{name}.".startswith(f"{each}.") for each in _values(claims, "_claim_names"))
    return is_named or f"{name}:src1" in claims or (name == "groups" and bool(claims.get("hasgroups")))


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """Return the claim of exactly that name, or else read the name's dots as a path into nested objects."""
    if name in claims:
        return claims[name]
    for cut in (at for at, character in enumerate(name) if character == "."):
        if isinstance(inner := claims.get(name[:cut]), dict):
            return _claim(inner, name[cut + 1 :])
    return None


def _values(claims: Mapping[str, Any], name: str) -> list[str]:
    value = _claim(claims, name)
    return [each for each in (value if isinstance(value, list | dict) else [value]) if isinstance(each, str)]


def derived_id(*parts: str) -> str:
    """Return a stable id that is a digest of `parts`."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]
