"""LiteLLM's proxy, in front of the suite's mocks.

Its database needs Prisma's engines, which no package registry has. The keys therefore come from its `custom_auth` hook.
"""

import hashlib
import secrets
import shutil

from tests.benchmarks.proxy.contestants import LITELLM_OFFLINE
from tests.scorecard.deployment import AGENTS, PROGRAMS

TITLE, PACKAGE, ENVIRONMENT = "LiteLLM", "litellm", "litellm"
_SERVER = "conformance_tools"  # LiteLLM allows no hyphen in a server's name.
_CREDENTIALS = ("aws_access_key", "aws_secret_key", "github_token", "slack_token")
_FILTERED = ("pre_call", "post_call", "pre_mcp_call")
_FILTER = {
    "guardrail": "litellm_content_filter",
    "default_on": True,
    "patterns": [{"pattern_type": "prebuilt", "pattern_name": name, "action": "BLOCK"} for name in _CREDENTIALS],
}


def set_up(deployment):
    url, mocks = deployment.url, deployment.mocks
    agents, tools = [mocks.agents[name] for name in AGENTS], mocks.tools["tools"]
    keys = {role: f"sk-{secrets.token_hex(24)}" for role in ("first", "second", "exposed", "denied", "slow", "admin")}
    permitted = {
        "object_permission_id": "permitted",
        "agents": [hashlib.sha256(agent.name.encode()).hexdigest() for agent in agents],
        "mcp_servers": [_SERVER],
        "mcp_tool_permissions": {_SERVER: [each["name"] for each in tools.definitions if each["name"] != "wipe"]},
    }
    rights = {
        **{role: {"object_permission": permitted} for role in ("first", "second", "exposed")},
        "denied": {},
        "slow": {"object_permission": permitted, "rpm_limit": 5},
        "admin": {"user_role": "proxy_admin"},
    }
    records = [
        {"api_key": key, "user_id": role, "user_role": "internal_user"} | rights[role] for role, key in keys.items()
    ]
    deployment.write_json("virtual-keys.json", records)
    shutil.copy(PROGRAMS / "litellm_keys.py", deployment.folder)
    config = {
        "agents": [{"agent_name": agent.name, "agent_card_params": _card(agent, url)} for agent in agents],
        "mcp_servers": {_SERVER: {"url": tools.url, "transport": "http"}},
        "guardrails": [{"guardrail_name": mode, "litellm_params": _FILTER | {"mode": mode}} for mode in _FILTERED],
        "general_settings": {
            "master_key": keys["admin"],
            "custom_auth": "litellm_keys.look_up",
            "custom_auth_run_common_checks": True,
            "agent_access_default_deny": True,
            "require_key_mcp_access_defined": True,
        },
        "litellm_settings": {"enable_post_custom_auth_checks": True},
    }
    variables = LITELLM_OFFLINE | {
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_SALT_KEY": f"sk-{secrets.token_hex(24)}",
        "PROXY_BASE_URL": url,
        "LITELLM_CORS_ORIGINS": url,
        "DISABLE_ADMIN_UI": "True",
        "NO_DOCS": "True",
    }
    arguments = [
        "--config",
        deployment.write_json("litellm.yaml", config),
        "--host",
        "127.0.0.1",
        "--port",
        deployment.port,
    ]
    arguments += ["--ssl_certfile_path", deployment.certificate, "--ssl_keyfile_path", deployment.certificate]
    deployment.start("litellm", arguments, variables, "/health/liveliness")
    route = f"{url}/a2a/{{name}}"
    behind = {"route": route, "agents": AGENTS, "tool_servers": ["tools"], "tool_name": f"{_SERVER}-{{tool}}"}
    behind["rules_for"] = ["tools"]  # Its other permissions are for whole servers.
    deployment.write_target(
        keys,
        url=route.format(name=agents[0].name),
        mcp_url=f"{url}/mcp/",
        admin_urls=[f"{url}/get/config/callbacks"],
        mocks=deployment.mock_table | behind,
    )


def _card(agent, url):
    """The card as LiteLLM's API for agents would store it. A card in the config file is served as it is written."""
    return agent.card | {
        "url": agent.url,
        "protocolVersion": "1.0",
        "capabilities": {"streaming": True},
        "supportedInterfaces": [
            {"url": f"{url}/a2a/{agent.name}", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "securitySchemes": {"LiteLLMKey": {"type": "http", "scheme": "bearer"}},
        "security": [{"LiteLLMKey": []}],
    }
