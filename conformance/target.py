"""These models validate the target file. target.example.toml explains each key."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    JsonValue,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from conformance.errors import SetupError
from conformance.files import read_text

Role = Literal[
    "first",
    "second",
    "denied",
    "reader",
    "keyed",
    "slow",
    "capped",
    "expendable",
    "exposed",
    "actor",
    "lesser_actor",
    "admin",
    "checker",
    "outsider",
]
AgentName = Literal["echo", "cards", "changing", "tls", "relay", "relay2", "stranger", "vault", "bound", "guarded"]
ServerName = Literal["tools", "ruled", "web", "accounts"]
Permission = Literal["change", "stop"]
Command = Literal[
    "audit",
    "logs",
    "files",
    "checkpoint",
    "prove",
    "lock",
    "unlock",
    "deny",
    "permit",
    "break_policy",
    "mend_policy",
    "approve_card",
    "refresh_card",
    "grant",
    "clear_taint",
    "kill",
    "start",
    "break_log",
    "mend_log",
    "damage_state",
    "mend_state",
]


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not (is_url and url.isascii() and url.isprintable() and " " not in url) or "@" in parts.netloc or parts.query:
        raise ValueError("not an http or https URL in ASCII, without a user or a query")
    return url


def _relative_to_target_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _file_or_url(place: object, info: ValidationInfo) -> Path | str:
    if not isinstance(place, str | Path):
        raise ValueError("not a file's name or a URL")
    if isinstance(place, str) and "://" in place:
        return _checked_url(place)
    return _relative_to_target_file(Path(place), info)


def _checked_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or name.lower() in _RESERVED_HEADERS:
        raise ValueError("not the name of a header that can be set")
    return name


def _checked_key_header(header: str) -> str:
    if not (found := re.fullmatch(r"([^:]+)(: [A-Za-z-]{1,20})?", header)):
        raise ValueError('give a name and perhaps a scheme, such as "X-API-Key" or "Authorization: Bearer", and no key')
    _checked_header_name(found[1])
    return header


def _checked_header_value(value: object) -> object:
    if isinstance(value, str) and value and value.isascii() and value.isprintable() and value == value.strip():
        return value
    if isinstance(value, dict) and len(value) == 1 and value.keys() < {"env", "file"}:
        return value
    raise ValueError('give one line of ASCII, or for a secret { env = "VARIABLE" } or { file = "FILE" }')


_CREDENTIALS = ("secret_env", "secret_file", "key_file", "token_env", "api_key_env", "api_key_file", "certificate")
_RESERVED_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
Url = Annotated[str, AfterValidator(_checked_url)]
File = Annotated[Path, Field(strict=False), AfterValidator(_relative_to_target_file)]
Seconds = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(gt=0)]


class TomlTable(BaseModel):
    """A TOML table is the base of each model here. It refuses unknown keys and converts no types."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class SecretSource(TomlTable):
    """A secret source names the environment variable or the file that holds a header's value."""

    env: str | None = None
    file: File | None = None


class ClientSettings(TomlTable):
    """The client settings give the credential of one test client, under [clients]."""

    id: str = ""
    secret_env: str | None = None
    secret_file: File | None = None
    key_file: File | None = None
    kid: str | None = None
    token_env: str | None = None
    api_key_env: str | None = None
    api_key_file: File | None = None
    header: Annotated[str, AfterValidator(_checked_key_header)] = "Authorization: Bearer"
    certificate: File | None = None
    certificate_key: File | None = None
    scope: str | None = None
    method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if sum(getattr(self, name) is not None for name in _CREDENTIALS) != 1:
            raise ValueError(f"set one of {', '.join(_CREDENTIALS[:-1])} and {_CREDENTIALS[-1]}")
        if self.logs_in and not self.id:
            raise ValueError("set id, the client's name at the token endpoint")
        if "header" in self.model_fields_set and not self.has_api_key:
            raise ValueError("header goes with api_key_env or api_key_file")
        if self.certificate_key and not self.certificate:
            raise ValueError("certificate_key goes with certificate")
        return self

    @property
    def logs_in(self) -> bool:
        """Whether the client gets its tokens from the token endpoint."""
        return any(each is not None for each in (self.secret_env, self.secret_file, self.key_file))

    @property
    def has_api_key(self) -> bool:
        return self.api_key_env is not None or self.api_key_file is not None


class OAuthSettings(TomlTable):
    """The OAuth settings, under [oauth], say how to request tokens from the target."""

    issuer: Url | None = None
    token_endpoint: Url | None = None
    parameters: dict[str, str] = {}
    read_scope: str = "read"
    write_scope: str = "write"
    admin_scope: str = "admin"


class StatedLimits(TomlTable):
    """The stated limits, under [stated], are the limits and delays that the deployment promises."""

    revocation_seconds: Seconds = 1
    token_seconds: Seconds = 3600
    code_seconds: Seconds | None = None
    card_refresh_seconds: Seconds | None = None
    card_max_age_seconds: Seconds | None = None
    key_refresh_seconds: Seconds | None = None
    tool_refresh_seconds: Seconds | None = None
    fetch_seconds: Seconds | None = None
    silence_seconds: Seconds | None = None
    stream_seconds: Seconds | None = None
    unfinished_task_seconds: Seconds | None = None
    approval_seconds: Seconds | None = None
    input_seconds: Seconds | None = None
    message_bytes: Count | None = None
    card_bytes: Count | None = None
    open_streams: Count | None = None
    unfinished_tasks: Count | None = None
    input_turns: Count | None = None
    delegation_depth: Count | None = None


class MockSettings(TomlTable):
    """The mock settings, under [mocks], say where the mocks listen and which of them are registered with the target."""

    listen: str = "127.0.0.1"
    host: str = "127.0.0.1"
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Field(min_length=3, max_length=3)]
    keys: File
    route: Url | None = None
    agents: list[AgentName] = []
    tool_servers: list[ServerName] = []
    tool_name: str = "{server}.{tool}"
    rules_for: list[Literal["tools", "prompts", "resources"]] = ["tools", "prompts", "resources"]
    agent_tool: str | None = None
    webhook: bool = False
    resolving_host: str | None = None
    unlisted_address: IPvAnyAddress | None = None

    @model_validator(mode="after")
    def _has_a_route(self) -> Self:
        if self.agents and "{name}" not in (self.route or ""):
            raise ValueError('set route to where the target serves these agents, with "{name}" in it')
        return self


class IssuerSettings(TomlTable):
    """The issuer settings, under [issuer], give the audience and claims of the mock issuers' tokens."""

    audience: str
    claims: dict[str, Any] = {}


class BrowserSettings(TomlTable):
    """The browser settings, under [browser], describe two public apps and the pages of the authorization code flow."""

    app: str
    other_app: str
    app_name: str = ""
    redirect_uri: str = "https://app.conformance.invalid/callback"
    links: list[str] = []
    allow_button: str = "Allow"


class EnrollmentSettings(TomlTable):
    """The enrollment settings, under [enrollment], say how an admin answers a partner's request."""

    admin_url: Url
    group: str
    signer_prefix: str = ""


class DirectSettings(TomlTable):
    """The direct settings, under [direct], give an agent's own URL and its URL at the gateway."""

    url: Url
    through: Url


class AuditSettings(TomlTable):
    """The audit settings, under [audit], say how to find a call's audit record and the fields in it."""

    decision_header: str = "Decision-Id"
    key: str | None = None
    principal: str = "principal"
    actors: str = "actors"
    action: str = "action"
    resource: str = "resource"
    rule: str = "rules"
    policy_version: str = "revision"


class Target(TomlTable):
    """The target is the deployment under test, as the target file describes it."""

    url: Url = ""
    """The agent's URL. It is empty if the target is only an MCP server."""
    card: Annotated[Path | str | None, BeforeValidator(_file_or_url)] = None
    headers: dict[
        Annotated[str, AfterValidator(_checked_header_name)],
        Annotated[str | SecretSource, BeforeValidator(_checked_header_value)],
    ] = {}
    certificate: File | None = None
    certificate_key: File | None = None
    origins: list[Url] = []
    ca_file: File | None = None
    card_keys: File | None = None
    message: str = "This is a conformance check. Reply with one word."
    allow: list[Permission] = []
    mcp_url: Url | None = None
    mcp_tool: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    mcp_arguments: dict[str, JsonValue] = {}
    memory_url: Url | None = None
    admin_api_url: Url | None = None
    admin_urls: list[Url] = []
    approval_url: Url | None = None
    approval_field: str = "approvalId"
    origin_label: str = ""
    web_origin: Url | None = None
    oauth: OAuthSettings = OAuthSettings()
    clients: dict[Role, ClientSettings] = {}
    stated: StatedLimits = StatedLimits()
    mocks: MockSettings | None = None
    issuer: IssuerSettings | None = None
    browser: BrowserSettings | None = None
    enrollment: EnrollmentSettings | None = None
    direct: DirectSettings | None = None
    audit: AuditSettings = AuditSettings()
    operator: dict[Command, Annotated[list[str], Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        if not (self.url or self.mcp_url):
            raise ValueError("set url, or mcp_url for a target that is only an MCP server")
        if not self.url and self.card:
            raise ValueError("card goes with url")
        if (self.mcp_tool and not self.mcp_url) or (self.mcp_arguments and not self.mcp_tool):
            raise ValueError("mcp_arguments goes with mcp_tool, and that with mcp_url")
        if self.certificate_key and not self.certificate:
            raise ValueError("certificate_key goes with certificate")
        taken = {each.header.partition(":")[0].lower() for each in self.clients.values() if not each.certificate}
        for name in self.headers:
            # Every request has the fixed headers, so one that should lack a credential would have it.
            if name.lower() in (taken if self.clients else {"authorization"}):
                raise ValueError(f"headers.{name} is a client's credential: give it under [clients], as api_key_env")
        return self

    @model_validator(mode="after")
    def _has_its_listeners(self) -> Self:
        if (self.issuer and not self.mocks) or (self.browser and not self.issuer):
            raise ValueError("[browser] needs [issuer], and [issuer] needs [mocks], on whose ports it is served")
        return self

    @property
    def own_urls(self) -> list[str]:
        """The URLs of the target itself. API keys and fixed headers go only to their origins, and its interfaces'."""
        single = (
            self.url,
            self.mcp_url,
            self.memory_url,
            self.admin_api_url,
            self.approval_url,
            self.direct and self.direct.through,
        )
        nested = (self.mocks and self.mocks.route, self.enrollment and self.enrollment.admin_url)
        return [url for url in (*single, *nested, *self.admin_urls) if url and isinstance(url, str)]

    @property
    def named_urls(self) -> list[str]:
        """The URLs in the file. The suite connects only to their origins."""
        others = (self.card, self.oauth.issuer, self.oauth.token_endpoint, self.direct and self.direct.url)
        return [*self.own_urls, *(url for url in others if isinstance(url, str)), *self.origins]


def read_target(path: Path) -> Target:
    try:
        return target_from(tomllib.loads(read_text(path)), str(path), path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None


def target_from(document: dict[str, Any], source: str, folder: Path = Path()) -> Target:
    """Validate a parsed target file. Errors name `source`, and paths are relative to `folder`."""
    try:
        return Target.model_validate(document, context={"folder": folder})
    except ValidationError as error:
        # The messages omit the input, because a secret may have been pasted in the wrong place.
        mistakes = [_error_line(each["loc"], each["type"], each["msg"]) for each in error.errors(include_input=False)]
        raise SetupError("\n".join(f"{source}: {each}" for each in mistakes)) from None


def _error_line(place: tuple[int | str, ...], kind: str, message: str) -> str:
    """Return one validation error as a line of text, with a suggestion for a misspelt key."""
    keys = [str(key) for key in place if key != "[key]"]
    if kind == "extra_forbidden":
        known = {name for table in TomlTable.__subclasses__() for name in table.model_fields} - {keys[-1]}
        nearest = difflib.get_close_matches(keys[-1], known, 1)
        message = "no such key here" + "".join(f"; did you mean {each}?" for each in nearest)
    return ": ".join(filter(None, [".".join(keys), message.removeprefix("Value error, ")]))
