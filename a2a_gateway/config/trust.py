"""policy/trust.toml: who exists."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from a2a_gateway.config.fields import (
    HTTP_TOKEN,
    NAME_PATTERN,
    Digest,
    EntryName,
    FileName,
    Name,
    SecretMethod,
    SecretSource,
    Uid,
    Url,
    matching,
    require_encrypted,
)
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import MIB
from a2a_gateway.config.toml_file import InvalidSetting, TomlSection
from a2a_gateway.config.trust_callers import LOCAL_ISSUER, ClientEntry, IssuerEntry, UserEntry

TRUST_FILE = "policy/trust.toml"
InputKind = Literal["sampling", "elicitation", "roots"]
OnChange = Literal["hold", "block", "accept"]

_OWN_HEADERS = r"host|accept|connection|transfer-encoding|content-.*|(x-)?a2a-(version|extensions)"


def _checked_header(name: str) -> str:
    if not re.fullmatch(HTTP_TOKEN, name) or re.fullmatch(_OWN_HEADERS, name, re.IGNORECASE):
        raise InvalidSetting(
            "not a header that can carry a credential", 'use a name such as "Authorization" or "X-API-Key"'
        )
    return name


def _as_list(tables: object) -> object:
    return [tables] if isinstance(tables, dict) else tables


class HeaderCredential(SecretSource):
    name: Annotated[str, AfterValidator(_checked_header)] = Field(description="The header that carries the secret.")
    prefix: str = Field(default="", pattern=r"^[ -~]*$", description='Text to put before it, such as `"Bearer "`.')


class OAuthCredential(SecretSource):
    token_url: Url = Field(description="The token endpoint, for the client credentials grant.")
    client_id: str = Field(min_length=1, description="The gateway's name there.")
    parameters: dict[str, str] = Field(default={}, description="More for the form: `scope`, `resource`, `audience`.")
    method: SecretMethod = Field(
        default="client_secret_basic", description="How the secret is sent; the other is `client_secret_post`."
    )


class UpstreamEntry(TomlSection):
    """What agents and tool servers have in common."""

    uid: Uid = Field(description="The identity that stored state uses. Never reuse one.")
    untrusted: bool = Field(default=False, description="Whoever is handed its content is tainted.")
    guard: Checks | None = Field(default=None, description="What is to differ from `[guard]`.")
    allow_http: bool = Field(default=False, description="Permit plain HTTP to an address other than loopback.")
    header: Annotated[list[HeaderCredential], BeforeValidator(_as_list)] = Field(
        default=[], description="Log in with a header, or a list of them, and not with the minted token."
    )
    oauth: OAuthCredential | None = Field(
        default=None, description="Or with a token from another authorization server."
    )
    ca_file: str | None = Field(default=None, description="PEM certificates, the only ones trusted for it.")
    cert_file: str | None = Field(default=None, description="The PEM chain that the gateway shows it, for mutual TLS.")
    key_file: str | None = Field(default=None, description="That chain's unencrypted key, if it is not in that file.")

    @property
    def secrets(self) -> list[SecretSource]:
        return [self.oauth] if self.oauth else [*self.header]

    def _check_login(self, links: dict[str, str | None], called: str) -> None:
        if len({header.name.lower() for header in self.header}) < len(self.header):
            raise InvalidSetting("a header is named twice", "keep one of the two", key=("header",))
        if self.header and self.oauth:
            raise InvalidSetting("the gateway logs in to it in one way", "set either header or oauth")
        if self.key_file and not self.cert_file:
            raise InvalidSetting("a key needs its certificate", "set cert_file", key=("key_file",))
        require_encrypted(links | {"oauth": self.oauth.token_url if self.oauth else None}, allow_http=self.allow_http)
        if (self.ca_file or self.cert_file) and not called.lower().startswith("https:"):
            raise InvalidSetting("certificates play no part in plain HTTP", "use an https URL", key=("url",))


class AgentEntry(UpstreamEntry):
    sensitive: bool = Field(
        default=False, description="A tainted caller needs approval to call it, whatever the rules permit."
    )
    url: Url = Field(description="The agent's base URL, or its card's.")
    keys: FileName | None = Field(
        default=None, description="The file in keys/trusted/ with the keys that may sign this agent's card."
    )
    keys_url: Url | None = Field(default=None, description="A JWKS with such keys, fetched with the card.")
    revoked_keys: list[str] = Field(default=[], description="Keys that no longer count, by `kid` or thumbprint.")
    vouched_digest: Digest | None = Field(default=None, description="The digest of an unsigned card to admit.")
    first_digest: Digest | None = Field(
        default=None,
        description="The content digest of the card that `agent add` saw. Another first card needs approval.",
    )
    on_change: OnChange = Field(default="hold", description="For a changed, signed card: `hold`, `block` or `accept`.")
    call_url: Url | None = Field(default=None, description="Where calls go, in place of the URL in the card.")
    client: Name | None = Field(
        default=None, description="The client that it logs in as, which may exchange the tokens minted for it."
    )
    legacy_rest: Literal["python-sdk", "proto"] | None = Field(
        default=None, description="How it writes a file's bytes in 0.3 over HTTP+JSON: `python-sdk` or `proto`."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.keys is None and self.keys_url is None) == (self.vouched_digest is None):
            raise InvalidSetting(
                "an agent's card is trusted in one way", "set either keys or vouched_digest, or keys_url"
            )
        if self.client and (self.header or self.oauth):
            message = "with header or oauth, the agent gets no minted token to exchange"
            raise InvalidSetting(message, "remove one of the two", key=("client",))
        self._check_login(
            {"url": self.url, "call_url": self.call_url, "keys_url": self.keys_url}, self.call_url or self.url
        )
        return self


class ToolServerEntry(UpstreamEntry):
    url: Url | None = Field(default=None, description="Its streamable HTTP endpoint.")
    command: list[str] | None = Field(
        default=None, min_length=1, description="Or a program, by its absolute path, and its arguments."
    )
    folder: str = Field(default="/", description="Where the program runs. `tool add` sets its own working directory.")
    sha256: dict[str, Digest] = Field(
        default={}, description="Files that must not change: that program, and any others."
    )
    env: dict[str, str] = Field(
        default={}, description="The program's environment, which otherwise has only a plain PATH, HOME and TMPDIR."
    )
    pass_env: list[str] = Field(default=[], description="The gateway's variables that it gets too, for secrets.")
    allow: list[str] = Field(default=[], description="Absolute paths that it may read and write, besides its own.")
    allow_read: list[str] = Field(default=[], description="Likewise, those that it may only read.")
    sandbox: bool = Field(default=True, description="Without it, the program can read the gateway's keys.")
    shared: bool = Field(default=False, description="All callers have one process and one writable folder.")
    sensitive: bool | list[str] = Field(
        default=False, description="As for an agent; or the tools that are, each as TOOL or SERVER.TOOL."
    )
    asks: list[InputKind] = Field(
        default=[], description="What it may ask callers for: `sampling`, `elicitation`, `roots`."
    )
    first_digest: Digest | None = Field(
        default=None, description="Of the tools that `tool add` saw, which need no other approval."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise InvalidSetting("a tool server is reached in one way", "set either url or command")
        if self.command:
            if not all(path.startswith("/") for path in self.sha256) or self.command[0] not in self.sha256:
                raise InvalidSetting(
                    "the program is not pinned", "give its absolute path, and its digest under sha256", key=("command",)
                )
            if self.header or self.oauth:
                raise InvalidSetting("a program has no login", "give it its secret through pass_env")
            for key, paths in (("allow", self.allow), ("allow_read", self.allow_read)):
                if not all(path.startswith("/") for path in paths):
                    raise InvalidSetting("not an absolute path", 'write it like "/srv/files"', key=(key,))
            if self.allow_read and not self.sandbox:
                raise InvalidSetting(
                    "without a sandbox nothing is read-only", "remove one of the two", key=("allow_read",)
                )
            texts = (self.folder, *self.command, *self.sha256, *self.env.values(), *self.allow, *self.allow_read)
            if any("\0" in text for text in texts) or not all(
                re.fullmatch(r"\w+", name) for name in (*self.env, *self.pass_env)
            ):
                raise InvalidSetting("no program can be started with this", "use plain names for variables, and no NUL")
        elif any((self.sha256, self.env, self.pass_env, self.allow, self.allow_read, self.shared, not self.sandbox)):
            raise InvalidSetting(
                "sha256, env, pass_env, allow, allow_read, sandbox and shared are for a command", "remove them"
            )
        self._check_login({"url": self.url}, self.url or "")
        return self


class CollectionEntry(TomlSection):
    sensitive: bool = Field(default=False, description="As for an agent.")
    guard: Checks | None = Field(default=None, description="What is to differ from `[guard]`, for its values.")
    json_schema: str | dict[str, Any] | None = Field(
        default=None, alias="schema", description="A JSON Schema for its values: a table, or a string of JSON."
    )


_PLACE = rf"(?s)(\*|{NAME_PATTERN.pattern})/.+"
_checked_collection = matching(
    _PLACE, "not PROJECT/NAME", 'write [collections."default/NAME"], or "*/NAME" for every project'
)
_checked_memory = matching(_PLACE, "not PROJECT/NAME", 'write "default/main", or "*/main" for every project')
MemoryPlace = Annotated[str, AfterValidator(_checked_memory)]


class MemoryEntry(TomlSection):
    description: str = Field(default="", description="What the project is. A brief begins with it.")
    rules: list[str] = Field(default=[], description="The working rules, which no agent can change.")
    shared_with: list[MemoryPlace] = Field(
        default=[], description="The memories that see its knowledge and lessons, as PROJECT/NAME; either may be `*`."
    )
    knowledge_bytes: int | None = Field(default=None, gt=0, le=MIB, description="In place of the limit of this name.")
    sensitive: bool = Field(default=False, description="As for an agent.")


class ProjectEntry(TomlSection):
    """A project that is declared, so that rules and entries may name it while no caller is in it."""


class TrustConfig(TomlSection):
    guard: Checks = Checks()
    clients: dict[EntryName, ClientEntry] = {}
    users: dict[Name, UserEntry] = {}
    issuers: dict[Name, IssuerEntry] = {}
    agents: dict[EntryName, AgentEntry] = {}
    tools: dict[EntryName, ToolServerEntry] = {}
    collections: dict[Annotated[str, AfterValidator(_checked_collection)], CollectionEntry] = {}
    memories: dict[MemoryPlace, MemoryEntry] = {}
    projects: dict[Name, ProjectEntry] = {}

    @model_validator(mode="after")
    def _shares_by_name(self) -> Self:
        for name, entry in self.memories.items():
            if entry.shared_with and name.startswith("*/"):
                message, key = "only one project's memory can be shared", ("memories", name, "shared_with")
                raise InvalidSetting(message, "name its project in place of *", key=key)
            if name.endswith("/*"):
                raise InvalidSetting("a memory is declared by its name", 'write "default/main"', key=("memories", name))
        return self

    @model_validator(mode="after")
    def _distinct_uids(self) -> Self:
        holders: dict[str, str] = {}
        for kind in ("clients", "users", "issuers", "agents", "tools"):
            for name, entry in getattr(self, kind).items():
                if entry.uid in holders:
                    raise InvalidSetting(
                        f"{holders[entry.uid]} has the same uid",
                        "give a copied entry its own: openssl rand -hex 16",
                        key=(kind, name, "uid"),
                    )
                holders[entry.uid] = f"{kind}.{name}"
        return self

    @model_validator(mode="after")
    def _distinct_issuers(self) -> Self:
        names: dict[str, str] = {}
        for name, entry in self.issuers.items():
            if name == LOCAL_ISSUER:
                raise InvalidSetting("this name is reserved for [users]", "choose another name", key=("issuers", name))
            if (first := names.setdefault(entry.url, name)) != name:
                raise InvalidSetting(
                    f"issuers.{first} has the same url", "keep one of them", key=("issuers", name, "url")
                )
        return self
