"""These functions build the local gateway's gateway.toml and trust.toml, and the target file that describes it."""

import hashlib
import secrets
from pathlib import Path
from typing import Any, get_args

from conformance.mocks.keys import KeyFolder, write_private
from conformance.mocks.servers import PREFIX, MockServers
from conformance.protocol.json_values import Json
from conformance.target import AgentName, AuditSettings, BrowserSettings, Role, ServerName

AUDIENCE = "urn:conformance:gateway"
# The resolver turns this name into 127.0.0.1 without a DNS query.
_RESOLVING_HOST = "0x7f000001"
_BROWSER = BrowserSettings(app=f"{PREFIX}app", other_app=f"{PREFIX}other-app")
_WEB_ORIGIN = "https://app.conformance.invalid"
_SIGNER = "conformance"
_REFRESH_SECONDS = 0.15

# Each name in [stated] maps to a name in [limits], the gateway's default, and a value that keeps a run short.
_LIMITS = {
    "token_seconds": ("access_token_seconds", 600, 600),
    "code_seconds": ("code_seconds", 60, 4),
    "card_refresh_seconds": ("card_refresh_seconds", 300, _REFRESH_SECONDS),
    "key_refresh_seconds": ("card_refresh_seconds", 300, _REFRESH_SECONDS),
    # This is longer than a check waits for a bad card to be refused, so the card's age cannot cause that refusal.
    "card_max_age_seconds": ("card_max_age_seconds", 86_400, 7),
    "tool_refresh_seconds": ("tool_refresh_seconds", 1, _REFRESH_SECONDS),
    "fetch_seconds": ("connect_seconds", 10, 2),
    "silence_seconds": ("upstream_silence_seconds", 300, 2),
    "stream_seconds": ("stream_seconds", 3600, 8),
    "unfinished_task_seconds": ("unfinished_task_seconds", 3600, 4),
    "approval_seconds": ("approval_seconds", 300, 3),
    "input_seconds": ("input_seconds", 300, 2),
    "message_bytes": ("message_bytes", 16_777_216, 2_000_000),
    "card_bytes": ("card_bytes", 524_288, 524_288),
    "open_streams": ("open_streams", 256, 4),
    "unfinished_tasks": ("unfinished_tasks", 1000, 16),
    "delegation_depth": ("delegation_depth", 4, 4),
}
_DEFAULT_INPUT_TURNS, _SHORT_INPUT_TURNS = 20, 3


def stated(*, default_limits: bool) -> Json:
    """Return the target file's [stated]."""
    limits = {name: default if default_limits else short for name, (_, default, short) in _LIMITS.items()}
    return limits | {"input_turns": _DEFAULT_INPUT_TURNS if default_limits else _SHORT_INPUT_TURNS}


def settings(port: int, grpc_port: int | None, mocks: MockServers, *, strict: bool, default_limits: bool) -> Json:
    """Return gateway.toml: the defaults, except for TLS, gRPC, the limits, the suite's addresses and `strict`."""
    limits = {name: short for name, _, short in _LIMITS.values()}
    limits |= {"failed_logins_per_minute": 10_000, "sign_ins_per_minute": 10_000}
    tls = {"cert_file": "keys/tls-chain.pem", "key_file": "keys/tls-key.pem"}
    server = {"port": port, "cors_origins": [_WEB_ORIGIN]} | ({"grpc_port": grpc_port} if grpc_port else {})
    documents = {"private_networks": ["127.0.0.1/32"], "ca_file": str(mocks.keys.folder / "ca.pem")}
    tables = {"server": server, "tls": tls, "client_documents": documents} | (
        {} if default_limits else {"limits": limits}
    )
    return tables | ({"oauth": {"strict": True}} if strict else {})


def target(
    port: int, grpc_port: int | None, mock_ports: list[int], command: list[str], *, default_limits: bool
) -> Json:
    """Return the target file."""
    url = f"https://127.0.0.1:{port}"
    route = f"{url}/agents/{{name}}/"
    clients: Json = {role: {"id": PREFIX + role, "secret_file": f"keys/{role}.secret"} for role in get_args(Role)}
    clients["keyed"] = {"id": f"{PREFIX}keyed", "key_file": "keys/keyed.key"}
    mocks = {"ports": mock_ports, "keys": "keys", "route": route, "webhook": True, "resolving_host": _RESOLVING_HOST}
    commands = {
        "audit": ["audit", "export"],
        "checkpoint": ["audit", "checkpoint"],
        "prove": ["audit", "prove", "{id}"],
        "lock": ["lock", "add", "client:{client}", "--reason", "a check"],
        "unlock": ["lock", "remove", "client:{client}"],
        "approve_card": ["agent", "approve", "{agent}"],
        "clear_taint": ["taint", "clear", "{client}"],
        "grant": ["approval", "grant", "{id}"],
    }
    if default_limits:
        commands["refresh_card"] = ["agent", "diff", "{agent}"]
    return {
        "url": route.format(name=f"{PREFIX}echo"),
        "origins": [f"https://127.0.0.1:{grpc_port}"] if grpc_port else [],
        "ca_file": "keys/ca.pem",
        "allow": ["change", "stop"],
        "mcp_url": f"{url}/mcp",
        "memory_url": route.format(name="store"),
        "admin_api_url": f"{url}/admin/v1",
        "admin_urls": [
            *(f"{url}/admin/v1/{path}" for path in ("status", "audit", "locks")),
            f"{url}/metrics",
            f"{url}/console/",
        ],
        "approval_url": f"{url}/admin/v1/approvals/grant",
        "approval_field": "approvalId",
        "audit": AuditSettings().model_dump(exclude_none=True),
        "origin_label": "urn:a2a-gateway:origin:v1",
        "web_origin": _WEB_ORIGIN,
        "clients": clients,
        "stated": stated(default_limits=default_limits),
        "mocks": mocks
        | {"agents": list(get_args(AgentName)), "tool_servers": list(get_args(ServerName))}
        | {"tool_name": "{server}__{tool}", "agent_tool": "ask_{agent}", "unlisted_address": "127.0.0.2"},
        "issuer": {"audience": AUDIENCE, "claims": {"scope": "read write", "groups": ["agents"]}},
        "browser": {"app": _BROWSER.app, "other_app": _BROWSER.other_app},
        "enrollment": {"admin_url": f"{url}/admin/v1/enrollments", "group": "agents", "signer_prefix": f"{_SIGNER}--"},
        "direct": {
            "url": f"http://127.0.0.1:{mock_ports[0]}/agents/guarded/",
            "through": route.format(name=f"{PREFIX}guarded"),
        },
        "operator": {name: [*command, *arguments] for name, arguments in commands.items()},
    }


def trust(mocks: MockServers, home: Path, *, default_limits: bool) -> Json:
    """Return the tables to add to trust.toml, and write the key and secret files that they name."""
    tables: dict[str, dict[str, Json]] = {
        "clients": _clients(mocks),
        "issuers": _issuers(mocks, home),
        "agents": _agents(mocks, home),
    }
    named = {
        table: {PREFIX + name: {"uid": secrets.token_hex(16)} | entry for name, entry in entries.items()}
        for table, entries in tables.items()
    }
    (home / "keys/trusted/signer.jwks.json").write_bytes((mocks.keys.folder / "signer.jwks.json").read_bytes())
    signer = {"uid": secrets.token_hex(16), "keys": "signer.jwks.json", "groups": ["agents"]}
    guard = {} if default_limits else {"guard": {"input_turns": _SHORT_INPUT_TURNS}}
    return guard | {"signers": {_SIGNER: signer}} | named


def account_server(mocks: MockServers) -> Json:
    """Return the entry of the tool server that takes people's accounts. The checks connect its listing account."""
    login = {"issuer": mocks.accounts.issuer, "client_id": f"{PREFIX}gateway"}
    return {"uid": secrets.token_hex(16), "url": mocks.accounts.url, "accounts": login}


def _clients(mocks: MockServers) -> dict[str, Json]:
    hooks = [mocks.hook_url, f"https://{_RESOLVING_HOST}:{mocks.settings.ports[2]}/"]
    special: dict[str, Json] = {
        "denied": {"groups": []},
        "outsider": {"project": "elsewhere"},
        "reader": {"scopes": ["read"]},
        "slow": {"rate": 2},
        "actor": {"groups": ["agents", "actors"]},
        "lesser_actor": {"groups": ["agents", "actors"]},
        "admin": {"groups": ["admins"], "scopes": ["admin", "metrics"]},
        # This client is an admin too, so only the rule against self-approval stops it from granting its own call.
        "exposed": {"groups": ["agents", "admins"], "scopes": ["read", "write", "admin"]},
    }
    clients = {
        role: {"groups": ["agents"], "webhooks": hooks} | _credential(role, mocks.keys) | special.get(role, {})
        for role in get_args(Role)
    }
    app = {"public": True, "redirect_uris": [_BROWSER.redirect_uri]}
    return clients | {name.removeprefix(PREFIX): app for name in (_BROWSER.app, _BROWSER.other_app)}


def _credential(role: str, keys: KeyFolder) -> Json:
    if role == "keyed":
        return {"public_keys": [keys.key(role).bare_jwk]}
    write_private(keys.folder / f"{role}.secret", secret := secrets.token_urlsafe(32).encode())
    return {"secret_hash": f"sha256:{hashlib.sha256(secret).hexdigest()}"}


def _issuers(mocks: MockServers, home: Path) -> dict[str, Json]:
    write_private(home / "keys/sign-in.secret", secrets.token_hex(16).encode())
    a, b = ({"url": each.url, "audience": AUDIENCE, "groups": {"agents": "agents"}} for each in mocks.issuers)
    sign_in = {"client_id": "conformance-sign-in", "file": "keys/sign-in.secret"}
    # Its users may have the admin scope, so only the limit on apps keeps that scope from an app.
    return {"a": a | {"sign_in": sign_in, "scopes": ["read", "write", "admin"]}, "b": b}


def _agents(mocks: MockServers, home: Path) -> dict[str, Json]:
    special: dict[str, dict[str, Any]] = {
        "tls": {"ca_file": str(mocks.keys.folder / "ca.pem")},
        "relay": {"client": f"{PREFIX}actor"},
        "relay2": {"client": f"{PREFIX}lesser_actor"},
        "stranger": {"untrusted": True},
        "vault": {"sensitive": True},
    }
    agents: dict[str, Json] = {}
    for name, mock in mocks.agents.items():
        (home / "keys/trusted" / (file := f"{name}.jwks.json")).write_bytes((mocks.keys.folder / file).read_bytes())
        keys = {"keys_url": f"{mock.url}jwks.json"} if name == "cards" else {"keys": file}
        agents[name] = {"url": mock.url} | keys | special.get(name, {})
    return agents
