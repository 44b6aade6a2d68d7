"""gateway.toml, which is read once, at start."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from a2a_gateway.config.fields import HTTP_TOKEN, matching
from a2a_gateway.config.limits import MIB, Limits
from a2a_gateway.config.toml_file import InvalidSetting, TomlSection
from a2a_gateway.config.urls import bracketed, checked_url, is_cleartext, is_loopback, origin
from a2a_gateway.config.webhooks import checked_network

LogFormat = Literal["text", "json"]

DAY = 86_400
DEFAULT_PORT = 8480
# Each address that means "all interfaces", and where this machine reaches such a listener.
WILDCARD_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # noqa: S104
_OWN_PATHS = ("admin", "agents", "console", "healthz", "mcp", "metrics", "oauth", "push", "readyz")


def _period(default: float, description: str) -> Any:
    return Field(default=default, gt=0, description=description)


def _public_url(url: str) -> str:
    parts = urlsplit(checked_url(url))
    prefix = parts.path.rstrip("/")
    if parts.query or parts.fragment or not url.isascii() or not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix):
        raise InvalidSetting(
            "the public URL must be ASCII: an origin, and at most a plain path", f'write "{origin(url)}"'
        )
    # Otherwise a path with the prefix could not be told from one that a proxy has taken it off.
    if prefix and prefix.split("/")[1] in _OWN_PATHS:
        raise InvalidSetting(
            "the path starts like one of the gateway's own", f'use another, such as "{origin(url)}/a2a"'
        )
    if is_cleartext(url):
        raise InvalidSetting("tokens would cross the network unencrypted", "use an https URL")
    return origin(url) + prefix


_Header = Annotated[str, AfterValidator(matching(HTTP_TOKEN, "not a header's name", 'write it like "Client-Cert"'))]


class ServerSettings(TomlSection):
    host: str = Field(default="127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(default=DEFAULT_PORT, ge=1, le=65535, description="The port to listen on.")
    public_url: Annotated[str, AfterValidator(_public_url)] | None = Field(
        default=None,
        description="Where callers and agents reach it, with any path prefix; the token issuer. Default: the listener.",
    )
    tls_proxy: bool = Field(default=False, description="Declares that a proxy in front of the gateway ends TLS.")
    proxy_addresses: list[Annotated[str, AfterValidator(checked_network)]] = Field(
        default=[], description="That proxy's addresses, as CIDR. The next two headers count only from these."
    )
    client_cert_header: _Header | None = Field(default=None, description="Where it puts the caller's certificate.")
    address_header: _Header | None = Field(default=None, description="Where it appends the caller's address.")

    @model_validator(mode="after")
    def _names_its_proxy(self) -> Self:
        if (self.client_cert_header or self.address_header) and not (self.proxy_addresses and self.tls_proxy):
            raise InvalidSetting(
                "anyone could write that header", "declare the proxy, with tls_proxy and proxy_addresses"
            )
        return self


class TlsSettings(TomlSection):
    cert_file: str = Field(description="The PEM certificate chain, absolute or relative to the home.")
    key_file: str = Field(description="Its unencrypted PEM private key.")
    client_ca_file: str | None = Field(
        default=None, description="Asks callers for a certificate, which must be among these or issued by one."
    )


class OAuthSettings(TomlSection):
    strict: bool = Field(
        default=False,
        description="Even its own tokens end a stream at expiry, and an assertion's `aud` is never a list.",
    )


class StoreSettings(TomlSection):
    memory_bytes: int = Field(default=512 * MIB, ge=128 * MIB, description="The memory that DuckDB may use.")
    queue_bytes: int = Field(
        default=64 * MIB,
        gt=0,
        description="Rows waiting to reach DuckDB, beyond which new calls get 503. A caller with a quarter waits.",
    )
    reserve_bytes: int = Field(
        default=128 * MIB,
        ge=0,
        description="The admin's room on the disk beyond a purge's, at most a sixteenth of the disk; 0: no reserve.",
    )
    segment_bytes: int = Field(default=16 * MIB, gt=0, description="The size at which a new journal file is begun.")
    lock_wait_seconds: float = Field(default=5, ge=0, description="How long to wait for a store that is in use.")
    checkpoint_seconds: float = _period(60, "The longest time between DuckDB checkpoints.")
    checkpoint_commits: int = Field(default=50, gt=0, description="The most DuckDB commits between checkpoints.")
    snapshot_seconds: float = _period(
        3600, "The time between snapshots, while the store changes; more for a large store."
    )
    snapshots_kept: int = Field(default=2, gt=0, description="The journal is kept back to the oldest of these.")
    retry_seconds: float = _period(DAY, "How long a write's retry returns the first result.")
    ownership_seconds: float = _period(90 * DAY, "How long a task or context stays its owner's without being used.")
    retention_seconds: float = _period(3600, "The time between looks for rows to drop or archive.")


class AuditSettings(TomlSection):
    checkpoint_seconds: float = _period(10, "The longest time before a record is under a signed checkpoint.")
    archive_after_seconds: float = _period(30 * DAY, "The age at which records may move to Parquet files.")
    archive_after_records: int = Field(
        default=500_000, gt=0, description="With more than this in the database, younger ones move too."
    )
    reserve_bytes: int = Field(
        default=1024 * MIB, ge=0, description="Free disk below which anonymous requests are only counted, in memory."
    )


class SearchSettings(TomlSection):
    model: str | None = Field(
        default=None, min_length=1, description="An ONNX embedding model's hub name or folder; needs `embeddings`."
    )
    revision: str | None = Field(default=None, min_length=1, description="The commit or tag of a model from the hub.")
    min_similarity: float = Field(
        default=0.3, ge=0, le=1, description="The cosine below which the model finds a passage unrelated."
    )


class LogSettings(TomlSection):
    format: LogFormat = Field(default="text", description='"text", or "json" for one object a line.')
    calls: bool | None = Field(default=None, description="Logs a line for each call. Default: only with JSON.")

    @property
    def logs_calls(self) -> bool:
        return self.format == "json" if self.calls is None else self.calls


class OtelSettings(TomlSection):
    enabled: bool = Field(default=False, description="Sends spans over OTLP/HTTP. It needs the extra `otel`.")
    endpoint: Annotated[str, AfterValidator(checked_url)] | None = Field(
        default=None, description="The collector; `/v1/traces` is added if it has no path. Default: from `OTEL_*`."
    )


class Settings(TomlSection):
    server: ServerSettings = ServerSettings()
    tls: TlsSettings | None = None
    oauth: OAuthSettings = OAuthSettings()
    limits: Limits = Limits()
    store: StoreSettings = StoreSettings()
    audit: AuditSettings = AuditSettings()
    search: SearchSettings = SearchSettings()
    log: LogSettings = LogSettings()
    otel: OtelSettings = OtelSettings()

    @property
    def public_url(self) -> str:
        scheme = "https" if self.tls else "http"
        return self.server.public_url or origin(f"{scheme}://{bracketed(self.server.host)}:{self.server.port}")

    @property
    def takes_certificates(self) -> bool:
        return bool(self.server.client_cert_header or (self.tls and self.tls.client_ca_file))

    @model_validator(mode="after")
    def _never_in_the_clear(self) -> Self:
        server = self.server
        if not (is_loopback(server.host) or self.tls or server.tls_proxy):
            raise InvalidSetting(
                "an address other than loopback needs TLS",
                "add [tls] with cert_file and key_file, or set tls_proxy = true if a proxy in front ends TLS",
                key=("server", "host"),
            )
        unknowable = server.public_url is None and (server.tls_proxy or server.host in WILDCARD_HOSTS)
        if unknowable or ((self.tls or server.tls_proxy) and not self.public_url.startswith("https:")):
            raise InvalidSetting(
                "the gateway must be told the https URL at which callers reach it",
                'set public_url = "https://gateway.example.com"',
                key=("server", "public_url"),
            )
        return self
