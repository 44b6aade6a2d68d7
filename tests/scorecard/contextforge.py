"""IBM's ContextForge, in front of the suite's mocks, set up by the production checklist of its manual."""

import json
import secrets

from cryptography.hazmat.primitives import serialization

from conformance.mocks.keys import write_private
from tests.scorecard.deployment import AGENTS, BEARER

TITLE, PACKAGE, ENVIRONMENT = "ContextForge", "mcp-contextforge-gateway", "scorecard/contextforge"
_DOMAIN = "scorecard.example.com"  # It is only a part of the users' names. No mail is sent.
_PERMISSIONS = ["a2a.invoke", "servers.use", "tools.read", "tools.execute", "prompts.read", "resources.read"]


def set_up(deployment):
    url, mocks, password = deployment.url, deployment.mocks, _new_password()
    deployment.start_uvicorn("mcpgateway.main:app", _settings(deployment, password), "/health")

    def call(method, path, token, **body):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = deployment.http.request(method, path, headers=headers, json=body or None)
        assert response.is_success, f"{path}: {response.text}"
        return response.json()

    def log_in(role, password):
        return call("POST", "/auth/email/login", "", email=f"{role}@{_DOMAIN}", password=password)["access_token"]

    admin = log_in("admin", password)
    team = call("POST", "/teams/", admin, name="conformance", visibility="private")["id"]
    caller = call("POST", "/rbac/roles", admin, name="caller", scope="team", permissions=_PERMISSIONS)["id"]
    keys = {"admin": admin}
    for role in ("first", "second", "exposed", "denied"):
        email, password = f"{role}@{_DOMAIN}", _new_password()
        call("POST", "/auth/email/admin/users", admin, email=email, password=password)
        scope = {} if role == "denied" else {"team_id": team}
        if scope:
            call("POST", f"/teams/{team}/members", admin, email=email, role="member")
            call("POST", f"/rbac/users/{email}/roles", admin, role_id=caller, scope="team", scope_id=team)
        made = call("POST", "/tokens", log_in(role, password), name=role, expires_in_days=1, **scope)
        keys[role] = made["access_token"]

    shared = {"team_id": team, "visibility": "team"}
    agents, tools = [mocks.agents[name] for name in AGENTS], mocks.tools["tools"]
    for agent in agents:
        described = {"name": agent.name, "endpoint_url": agent.url, "agent_type": "jsonrpc", "protocol_version": "1.0"}
        call("POST", "/a2a", admin, agent=described | shared, **shared)
    call("POST", "/gateways", admin, name=tools.name, url=tools.url, transport="STREAMABLEHTTP", **shared)
    offered = {"name": "conformance"} | shared
    for kind in ("tools", "prompts", "resources"):
        for each in call("GET", f"/{kind}", admin):
            if each.get("uri", each["name"]).endswith("wipe"):
                call("POST", f"/{kind}/{each['id']}/state?activate=false", admin)
        offered[f"associated_{kind}"] = [each["id"] for each in call("GET", f"/{kind}", admin)]
    server = call("POST", "/servers", admin, server=offered, **shared)["id"]

    # ContextForge serves no card, so this one describes its JSON-RPC route.
    route = f"{url}/v1/a2a/{{name}}/jsonrpc"
    interface = {"url": route.format(name=agents[0].name), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    security = {"securitySchemes": BEARER, "securityRequirements": [{"schemes": {"bearer": {}}}]}
    card = agents[0].card | {"supportedInterfaces": [interface], "capabilities": {}} | security
    behind = {"route": route, "agents": AGENTS, "tool_servers": ["tools"], "tool_name": "{server}-{tool}"}
    deployment.write_target(
        keys,
        url=interface["url"],
        card=str(deployment.write_json("card.json", card)),
        mcp_url=f"{url}/servers/{server}/mcp",
        admin_urls=[f"{url}/auth/email/admin/users", f"{url}/auth/email/admin/events", f"{url}/metrics"],
        mocks=deployment.mock_table | behind,
    )


def _new_password():
    return f"{secrets.token_urlsafe(24)}-aZ7!"


def _settings(deployment, password):
    key, public_file = deployment.mocks.keys.key("contextforge", "RS256"), deployment.folder / "public.pem"
    public = serialization.load_pem_private_key(key.pem, None).public_key()
    write_private(
        public_file, public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    on = [
        "AUTH_REQUIRED",
        "MCP_REQUIRE_AUTH",
        "REQUIRE_STRONG_SECRETS",
        "REQUIRE_USER_IN_DB",
        "SSRF_PROTECTION_ENABLED",
    ]
    on += ["SSRF_ALLOW_LOCALHOST"]  # The mocks are there.
    off = ["MCPGATEWAY_UI_ENABLED", "MCPGATEWAY_ADMIN_API_ENABLED", "MCPGATEWAY_BULK_IMPORT_ENABLED", "LLMCHAT_ENABLED"]
    off += ["PUBLIC_REGISTRATION_ENABLED", "MCPGATEWAY_CATALOG_ENABLED", "OTEL_ENABLE_OBSERVABILITY"]
    off += ["ADMIN_REQUIRE_PASSWORD_CHANGE_ON_BOOTSTRAP", "RATE_LIMITING_REDIS_ENABLED"]
    return {
        **dict.fromkeys(on, "true"),
        **dict.fromkeys(off, "false"),
        **{name: _new_password() * 2 for name in ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET")},
        **{name: _new_password() for name in ("BASIC_AUTH_PASSWORD", "DEFAULT_USER_PASSWORD")},
        "ENVIRONMENT": "production",
        "DATABASE_URL": f"sqlite:///{deployment.folder}/contextforge.db",
        "CACHE_TYPE": "memory",
        "PLATFORM_ADMIN_EMAIL": f"admin@{_DOMAIN}",
        "PLATFORM_ADMIN_PASSWORD": password,
        "JWT_ALGORITHM": "RS256",
        "JWT_PRIVATE_KEY_PATH": str(deployment.folder / "keys/contextforge.key"),
        "JWT_PUBLIC_KEY_PATH": str(public_file),
        "JWT_ISSUER": "scorecard",
        "JWT_AUDIENCE": "scorecard-api",
        "APP_DOMAIN": deployment.url,
        "MCP_ALLOWED_ORIGINS": json.dumps([deployment.url]),
        "MCP_ALLOWED_HOSTS": json.dumps([f"127.0.0.1:{deployment.port}"]),
        # A run sends more than the 100 requests a minute that these allow by default.
        "RATE_LIMIT_MEDIUM_RPM": "5000",
        "RATE_LIMIT_LOW_RPM": "5000",
    }
