"""The entries of trust.toml for those who call: clients, people, and the providers that vouch for others."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from a2a_gateway.config.fields import (
    Digest,
    FileName,
    Name,
    Scope,
    SecretMethod,
    SecretSource,
    Uid,
    Url,
    matching,
    require_encrypted,
)
from a2a_gateway.config.redirects import checked_redirect_uri
from a2a_gateway.config.sizes import Size
from a2a_gateway.config.toml_file import InvalidSetting, TomlSection
from a2a_gateway.config.urls import is_cleartext
from a2a_gateway.config.webhooks import checked_network, checked_pattern
from a2a_gateway.jose.keys import ALGORITHMS

LOCAL_ISSUER = "local"
CREDENTIAL_KEYS = ("secret_hash", "public_keys", "certificates")

_checked_thumbprint = matching(r"[A-Za-z0-9_-]{43}", "not an x5t#S256 thumbprint", "let `client add --cert` write it")
_checked_algorithm = matching("|".join(ALGORITHMS), "not a supported algorithm", f"use {', '.join(ALGORITHMS)}")
Scopes = Annotated[list[Scope], Field(min_length=1)]


class CallerEntry(TomlSection):
    uid: Uid = Field(description="The identity that tokens and stored state use. Never reuse one.")
    project: Name = Field(default="default", description="The project whose records it reaches.")
    scopes: Scopes = Field(default=["read", "write"], description="The most that its tokens get.")
    quota: Size | None = Field(
        default=None, description='Its live values in the store, as bytes or like "10 GiB"; 0: no limit.'
    )
    write_rate: Size | None = Field(default=None, description="The bytes that it may store a second; 0: no limit.")


class CallerLimits(TomlSection):
    rate: float | None = Field(default=None, ge=0, description="Calls a second, in bursts of twice that; 0: no limit.")
    unfinished_tasks: int | None = Field(
        default=None, gt=0, description="The most that it may have at one agent. Default: the limit of this name."
    )
    webhooks: list[Annotated[str, AfterValidator(checked_pattern)]] = Field(
        default=[], description="The URLs at or below which it may get push notifications. A host may start with `*.`."
    )
    webhook_networks: list[Annotated[str, AfterValidator(checked_network)]] = Field(
        default=[], description="Private networks, as CIDR, that its webhooks' names may resolve to."
    )

    @model_validator(mode="after")
    def _webhooks_are_encrypted(self) -> Self:
        if any(map(is_cleartext, self.webhooks)) and not self.webhook_networks:
            fix = "use https, or name the private network that it is on in webhook_networks (--webhook-network)"
            raise InvalidSetting("events would cross the network unencrypted", fix, key=("webhooks",))
        return self


class ClientCredential(TomlSection):
    secret_hash: Digest | None = Field(default=None, description="The SHA-256 of its generated secret.")
    public_keys: list[dict[str, str]] | None = Field(
        default=None, min_length=1, description="Its public JWKs, for `private_key_jwt`."
    )
    certificates: list[Annotated[str, AfterValidator(_checked_thumbprint)]] | None = Field(
        default=None, min_length=1, description="The thumbprints of its TLS certificates."
    )

    @property
    def kinds(self) -> list[str]:
        return [key for key in CREDENTIAL_KEYS if getattr(self, key)]


class PreviousCredential(ClientCredential):
    until: AwareDatetime = Field(description="When it stops working, with the tokens that it got.")


class ClientEntry(CallerLimits, ClientCredential, CallerEntry):
    groups: list[Name] = Field(default=[], description="The Cedar groups that the client is in.")
    previous: PreviousCredential | None = Field(default=None, description="What `client rotate` replaced.")
    accept_token_endpoint_audience: bool = Field(
        default=False, description="Also accept assertions addressed to the token endpoint instead of the issuer."
    )
    legacy_rest: Literal["python-sdk", "proto"] | None = Field(
        default=None, description="How it writes a file's bytes in 0.3 over HTTP+JSON: `python-sdk` or `proto`."
    )
    public: bool = Field(default=False, description="It has no credential, and acts only for people who sign in.")
    redirect_uris: list[Annotated[str, AfterValidator(checked_redirect_uri)]] = Field(
        default=[], description="Where a person's browser may bring it a code."
    )
    card: FileName | None = Field(default=None, description="The file in policy/cards/ with its signed Agent Card.")
    card_url: Url | None = Field(default=None, description="Or that card's URL, or its agent's.")
    card_keys: FileName | None = Field(
        default=None, description="The file in keys/trusted/ with the keys that may sign that card."
    )
    card_name: str | None = Field(default=None, description="The `name` that the card must have.")
    allow_http: bool = Field(default=False, description="Permit plain HTTP for a `card_url` beyond loopback.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.kinds) + self.public != 1:
            fix = "set either secret_hash or public_keys or certificates, or else public = true"
            raise InvalidSetting("a client has one kind of credential", fix)
        if self.public and not self.redirect_uris:
            raise InvalidSetting(
                "a public client gets tokens only through a browser", "set redirect_uris (--redirect-uri)"
            )
        if self.public and (self.previous or self.card_keys):
            message = "anyone can use a public client's name, so it has no card and no earlier credential"
            raise InvalidSetting(message, "remove those, or give it a credential", key=("public",))
        if bool(self.card) + bool(self.card_url) != bool(self.card_keys) or (self.card_name and not self.card_keys):
            raise InvalidSetting(
                "a client has one card, and keys to verify it", "set card_keys, and either card or card_url"
            )
        require_encrypted({"card_url": self.card_url}, allow_http=self.allow_http)
        return self


class UserEntry(CallerEntry):
    groups: list[Name] = Field(default=[], description="The Cedar groups that the person is in.")


class OidcSignInSettings(SecretSource):
    client_id: str = Field(min_length=1, description="The gateway's client id at the provider.")
    method: SecretMethod = Field(
        default="client_secret_basic", description="How the secret is sent; the other is `client_secret_post`."
    )
    scope: str = Field(default="openid", description="What to ask for. Some providers give groups only for a scope.")
    own_callback: bool = Field(default=False, description="Have people sent back to `/oauth/callback/NAME`.")


class IssuerEntry(CallerLimits, CallerEntry):
    url: Url = Field(description="The `iss` of its tokens, letter for letter. Discovery starts from it.")
    audience: str | None = Field(
        default=None, min_length=1, description="The `aud` of its access tokens for the gateway. Unset: none is taken."
    )
    algorithms: list[Annotated[str, AfterValidator(_checked_algorithm)]] = Field(
        default=["RS256"], min_length=1, description="Those that it may sign with."
    )
    keys: FileName | None = Field(default=None, description="The file in keys/trusted/ with its keys.")
    keys_url: Url | None = Field(default=None, description="Or its JWKS. With neither, discovery finds that.")
    subject_claims: list[str] = Field(
        default=["sub"], min_length=1, description="The first of these that a token has names the caller, for good."
    )
    group_claims: list[str] = Field(default=["groups"], description="The claims that hold its groups or roles.")
    groups: dict[str, Name] = Field(default={}, description="The Cedar group for each of those. No other counts.")
    omits_empty_groups: bool = Field(
        default=False, description="It leaves a group claim out only when that is empty, so none means no groups."
    )
    project_claim: str | None = Field(default=None, description="A claim that chooses among `projects`.")
    projects: dict[str, Name] = Field(default={}, description="The project for each value. Any other is refused.")
    scope_claims: list[str] = Field(default=["scope", "scp"], description="The claims that hold a token's scopes.")
    default_scopes: list[Scope] = Field(default=[], description="For a token that has none of the gateway's scopes.")
    sign_in: OidcSignInSettings | None = Field(default=None, description="Lets people sign in through it.")
    allow_http: bool = Field(default=False, description="Permit plain HTTP to an address other than loopback.")
    ca_file: str | None = Field(default=None, description="PEM certificates, the only ones trusted for it.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.audience or self.sign_in):
            raise InvalidSetting("nothing of this issuer's would be accepted", "set audience, or sign_in, or both")
        if self.sign_in and self.sign_in.client_id == self.audience:
            fix = "register the gateway at the provider twice: as an API, and as an app for signing in"
            raise InvalidSetting("an ID token could pass for an access token", fix, key=("audience",))
        if self.keys and self.keys_url:
            raise InvalidSetting("an issuer's keys come from one place", "set either keys or keys_url")
        if bool(self.project_claim) != bool(self.projects):
            raise InvalidSetting(
                "a claim counts only through a mapping", "set both project_claim and projects, or neither"
            )
        require_encrypted({"url": self.url, "keys_url": self.keys_url}, allow_http=self.allow_http)
        return self
