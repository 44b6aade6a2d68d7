"""Sends a capture to the store agent, over A2A."""

import uuid
from typing import Any

import httpx
import msgspec

from a2a_gateway.admin_client import describe_refusal, json_of, not_a_gateway, unreachable
from a2a_gateway.errors import GatewayError
from a2a_gateway.protocol.operations import VERSION

_TIMEOUT_SECONDS = 120


async def send_capture(http: httpx.AsyncClient, url: str, given: dict[str, Any]) -> dict[str, int]:
    """Call work.capture, and return its event and revision. `http` authenticates, and is closed afterwards."""
    part = {"data": {"skill": "work.capture", "input": given}}
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [part]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    try:
        async with http:
            # This request fetches a DPoP nonce. A refusal would give one too, but would leave an audit record.
            await http.get(f"{url}/.well-known/oauth-authorization-server", timeout=_TIMEOUT_SECONDS)
            headers = {"A2A-Version": VERSION}
            response = await http.post(f"{url}/agents/store/", json=call, headers=headers, timeout=_TIMEOUT_SECONDS)
    except httpx.HTTPError as error:
        raise unreachable(url, error) from None
    body = json_of(response)
    try:
        if refusal := body.get("error"):
            raise GatewayError(describe_refusal(refusal, response.headers["Decision-Id"]))
        recorded = body["result"]["message"]["parts"][0]["data"]
        return {name: msgspec.convert(recorded[name], int, strict=False) for name in ("event", "revision")}
    except (LookupError, TypeError, msgspec.ValidationError):
        raise not_a_gateway(response) from None
