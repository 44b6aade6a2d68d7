"""A bare agent on a2a-sdk, with no gateway in front of it."""

import secrets

from tests.scorecard.deployment import BEARER, PROGRAMS

TITLE, PACKAGE, ENVIRONMENT = "A bare a2a-sdk agent", "a2a-sdk", "scorecard/sdk"


def set_up(deployment):
    url, keys = f"{deployment.url}/", {role: secrets.token_urlsafe(32) for role in ("first", "second")}
    echo = deployment.mocks.agents["echo"]
    interfaces = [{"url": url, "protocolBinding": each, "protocolVersion": "1.0"} for each in ("JSONRPC", "HTTP+JSON")]
    security = {"securitySchemes": BEARER, "securityRequirements": [{"schemes": {"bearer": {}}}]}
    card = echo.card | {"supportedInterfaces": interfaces} | security
    settings = {"card": card, "keys": keys, "signing_key": echo.key.pem.decode(), "kid": echo.key.kid}
    variables = {"SETTINGS": str(deployment.write_json("agent.json", settings))}
    deployment.start_uvicorn("sdk_agent:app", variables, "/.well-known/agent-card.json", "--app-dir", PROGRAMS)
    deployment.write_target(keys, url=url, card_keys="keys/echo.jwks.json", mocks=deployment.mock_table)
