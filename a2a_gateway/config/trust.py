"""policy/trust.toml: who exists."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from a2a_gateway.config.toml_file import Mistake, Section
from a2a_gateway.config.urls import checked_url, is_exposed
from a2a_gateway.config.webhooks import checked_network, checked_pattern

TRUST_FILE = "policy/trust.toml"
STORE_AGENT = "store"
# The store's skills are named PREFIX.VERB, as tools will be named SERVER.TOOL.
RESERVED_NAMES = frozenset({STORE_AGENT, "records", "leases", "memory", "tools", "context", "work", "workers"})
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

Scope = Literal["read", "write", "admin", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
OnChange = Literal["hold", "block", "accept"]

HTTP_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"  # noqa: S105
_OWN_HEADERS = r"host|accept|connection|transfer-encoding|content-.*|(x-)?a2a-(version|extensions)"


def _matching(pattern: str | re.Pattern[str], message: str, fix: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise Mistake(message, fix)
        return value

    return check


checked_name = _matching(
    NAME_PATTERN, "not a valid name", 'use up to 64 ASCII letters, digits, "-" and "_", a letter or digit first'
)


def checked_entry_name(name: str) -> str:
    if checked_name(name).lower() in RESERVED_NAMES:
        raise Mistake("this name is reserved for the store", "choose another name")
    return name


_checked_uid = _matching(r"[0-9a-f]{32}", "not a uid", "use 32 random hex digits: openssl rand -hex 16")
_checked_digest = _matching(
    r"sha256:[0-9a-f]{64}", 'not "sha256:" and 64 hex digits', "let the `add` command write this value"
)
_checked_file_name = _matching(
    r"[^./\\][^/\\]*", "not a plain file name", "put the file in keys/trusted/ and give its name alone"
)

Name = Annotated[str, AfterValidator(checked_name)]
EntryName = Annotated[str, AfterValidator(checked_entry_name)]
Uid = Annotated[str, AfterValidator(_checked_uid)]
Digest = Annotated[str, AfterValidator(_checked_digest)]
Url = Annotated[str, AfterValidator(checked_url)]


class ClientEntry(Section):
    uid: Uid = Field(description="The identity that tokens and stored state use. Never reuse one.")
    groups: list[Name] = Field(default=[], description="The Cedar groups that the client is in.")
    project: Name = Field(default="default", description="The project whose records the client reaches.")
    scopes: list[Scope] = Field(default=["read", "write"], min_length=1, description="The most that its tokens get.")
    rate: float | None = Field(default=None, ge=0, description="Calls a second, in bursts of twice that; 0: no limit.")
    secret_hash: Digest | None = Field(default=None, description="The SHA-256 of its generated secret.")
    public_keys: list[dict[str, str]] | None = Field(
        default=None, min_length=1, description="Its public JWKs, for `private_key_jwt`."
    )
    accept_token_endpoint_audience: bool = Field(
        default=False, description="Also accept assertions addressed to the token endpoint instead of the issuer."
    )
    webhooks: list[Annotated[str, AfterValidator(checked_pattern)]] = Field(
        default=[], description="The URLs at or below which it may get push notifications. A host may start with `*.`."
    )
    webhook_networks: list[Annotated[str, AfterValidator(checked_network)]] = Field(
        default=[], description="Private networks, as CIDR, that its webhooks' names may resolve to."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.secret_hash is None) == (self.public_keys is None):
            raise Mistake("a client has one kind of credential", "set either secret_hash or public_keys")
        if any(map(is_exposed, self.webhooks)) and not self.webhook_networks:
            fix = "use https, or name the private network that it is on in webhook_networks (--webhook-network)"
            raise Mistake("events would cross the network unencrypted", fix, key=("webhooks",))
        return self


class _Secret(Section):
    env: str | None = Field(default=None, description="The gateway's environment variable that holds the secret.")
    file: str | None = Field(default=None, description="Or the file that does, absolute or relative to the home.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise Mistake("a secret comes from one place, and never from this file", "set either env or file")
        return self


def _checked_header(name: str) -> str:
    if not re.fullmatch(HTTP_TOKEN, name) or re.fullmatch(_OWN_HEADERS, name, re.IGNORECASE):
        raise Mistake("not a header that can carry a credential", 'use a name such as "Authorization" or "X-API-Key"')
    return name


class HeaderLogin(_Secret):
    name: Annotated[str, AfterValidator(_checked_header)] = Field(description="The header that carries the secret.")
    prefix: str = Field(default="", pattern=r"^[ -~]*$", description='Text to put before it, such as `"Bearer "`.')


class OAuthLogin(_Secret):
    token_url: Url = Field(description="The token endpoint, for the client credentials grant.")
    client_id: str = Field(min_length=1, description="The gateway's name there.")
    parameters: dict[str, str] = Field(default={}, description="More for the form: `scope`, `resource`, `audience`.")
    method: Literal["client_secret_basic", "client_secret_post"] = Field(
        default="client_secret_basic", description="How the secret is sent; the other is `client_secret_post`."
    )


class AgentEntry(Section):
    uid: Uid = Field(description="The identity that stored state uses. Never reuse one.")
    url: Url = Field(description="The agent's base URL, or its card's.")
    keys: Annotated[str, AfterValidator(_checked_file_name)] | None = Field(
        default=None, description="The file in keys/trusted/ with the keys that may sign this agent's card."
    )
    keys_url: Url | None = Field(default=None, description="A JWKS with such keys, fetched with the card.")
    revoked_keys: list[str] = Field(default=[], description="Keys that no longer count, by `kid` or thumbprint.")
    vouched_digest: Digest | None = Field(default=None, description="The digest of an unsigned card to admit.")
    first_digest: Digest | None = Field(
        default=None, description="The content digest of the card that `agent add` saw. Another first card needs approval."
    )
    on_change: OnChange = Field(default="hold", description="For a changed, signed card: `hold`, `block` or `accept`.")
    call_url: Url | None = Field(default=None, description="Where calls go, in place of the URL in the card.")
    allow_http: bool = Field(default=False, description="Permit plain HTTP to an address other than loopback.")
    header: HeaderLogin | None = Field(default=None, description="Log in with a header, not the minted token.")
    oauth: OAuthLogin | None = Field(default=None, description="Or with a token from another authorization server.")
    ca_file: str | None = Field(default=None, description="PEM certificates, the only ones trusted for this agent.")
    cert_file: str | None = Field(default=None, description="The PEM chain that the gateway shows it, for mutual TLS.")
    key_file: str | None = Field(default=None, description="That chain's unencrypted key, if it is not in that file.")
    legacy_rest: Literal["python-sdk", "proto"] = Field(
        default="python-sdk", description="How it writes 0.3 over HTTP+JSON, if it speaks nothing else; or `proto`."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.keys is None and self.keys_url is None) == (self.vouched_digest is None):
            raise Mistake("an agent's card is trusted in one way", "set either keys or vouched_digest, or keys_url")
        if self.header and self.oauth:
            raise Mistake("the gateway logs in to an agent in one way", "set either header or oauth")
        if self.key_file and not self.cert_file:
            raise Mistake("a key needs its certificate", "set cert_file", key=("key_file",))
        token_url = self.oauth.token_url if self.oauth else None
        links = {"url": self.url, "call_url": self.call_url, "keys_url": self.keys_url, "oauth": token_url}
        for key, url in links.items():
            if url and is_exposed(url) and not self.allow_http:
                raise Mistake(
                    "calls would cross the network unencrypted",
                    "use https, or set allow_http = true (--allow-http) if something else encrypts that hop",
                    key=(key,),
                )
        if (self.ca_file or self.cert_file) and not (self.call_url or self.url).lower().startswith("https:"):
            raise Mistake("certificates play no part in plain HTTP", "use an https URL", key=("url",))
        return self


class CollectionEntry(Section):
    json_schema: str | dict[str, Any] = Field(
        alias="schema", description="A JSON Schema for its values: a table, or a string of JSON."
    )


def _checked_collection(name: str) -> str:
    project, slash, collection = name.partition("/")
    if not (slash and collection and (project == "*" or NAME_PATTERN.fullmatch(project))):
        raise Mistake("not PROJECT/NAME", 'write [collections."default/NAME"], or "*/NAME" for every project')
    return name


class Trust(Section):
    clients: dict[EntryName, ClientEntry] = {}
    agents: dict[EntryName, AgentEntry] = {}
    collections: dict[Annotated[str, AfterValidator(_checked_collection)], CollectionEntry] = {}

    @model_validator(mode="after")
    def _distinct_uids(self) -> Self:
        holders: dict[str, str] = {}
        for kind, entries in (("clients", self.clients), ("agents", self.agents)):
            for name, entry in entries.items():
                if entry.uid in holders:
                    raise Mistake(
                        f"{holders[entry.uid]} has the same uid",
                        "give a copied entry its own: openssl rand -hex 16",
                        key=(kind, name, "uid"),
                    )
                holders[entry.uid] = f"{kind}.{name}"
        return self
