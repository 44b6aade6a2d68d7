"""policy/trust.toml: who exists."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from a2a_gateway.config.toml_file import Mistake, Section
from a2a_gateway.config.urls import checked_url, is_exposed

TRUST_FILE = "policy/trust.toml"
STORE_AGENT = "store"
# The store's skills are named PREFIX.VERB, as tools will be named SERVER.TOOL.
RESERVED_NAMES = frozenset({STORE_AGENT, "records", "leases", "memory", "tools", "context", "work", "workers"})
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

Scope = Literal["read", "write", "admin", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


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

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        if (self.secret_hash is None) == (self.public_keys is None):
            raise Mistake("a client has one kind of credential", "set either secret_hash or public_keys")
        return self


class AgentEntry(Section):
    uid: Uid = Field(description="The identity that stored state uses. Never reuse one.")
    url: Url = Field(description="The agent's base URL, or its card's.")
    keys: Annotated[str, AfterValidator(_checked_file_name)] | None = Field(
        default=None, description="The file in keys/trusted/ with the keys that may sign this agent's card."
    )
    vouched_digest: Digest | None = Field(default=None, description="The digest of an unsigned card to admit.")
    call_url: Url | None = Field(default=None, description="Where calls go, in place of the URL in the card.")
    allow_http: bool = Field(default=False, description="Permit plain HTTP to an address other than loopback.")

    @model_validator(mode="after")
    def _one_ground_for_trust(self) -> Self:
        if (self.keys is None) == (self.vouched_digest is None):
            raise Mistake("an agent's card is trusted in one way", "set either keys or vouched_digest")
        for key, url in (("url", self.url), ("call_url", self.call_url)):
            if url and is_exposed(url) and not self.allow_http:
                raise Mistake(
                    "calls would cross the network unencrypted",
                    "use https, or set allow_http = true (--allow-http) if something else encrypts that hop",
                    key=(key,),
                )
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
