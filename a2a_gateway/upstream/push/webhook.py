"""One attempt to post one event to a caller's webhook."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

import aiohttp
from yarl import URL

from a2a_gateway.config.limits import Limits
from a2a_gateway.net.egress import AddressRefused, webhook_rule
from a2a_gateway.net.http import describe_error, new_session
from a2a_gateway.upstream.push.configs import Webhook

TOKEN_HEADER = "X-A2A-Notification-Token"  # noqa: S105
_NEVER_ACCEPTED = frozenset({400, 410, 413, 415, 422})


@dataclass(frozen=True)
class DeliveryFailure:
    cause: str
    is_final: bool


async def post_event(
    webhook: Webhook, body: bytes, headers: dict[str, str], private_networks: Iterable[str], limits: Limits
) -> DeliveryFailure | None:
    headers, login = dict(headers), webhook.authentication
    if webhook.token:
        headers[TOKEN_HEADER] = webhook.token
    if login and login.credentials:
        headers["Authorization"] = f"{login.scheme or 'Bearer'} {login.credentials}"
    try:
        # A session of its own: a pooled connection would have been checked under another client's rule.
        async with (
            asyncio.timeout(limits.webhook_seconds),
            new_session(limits, webhook_rule(webhook.url, private_networks)) as session,
            session.post(URL(webhook.url, encoded=True), data=body, headers=headers, allow_redirects=False) as response,
        ):
            status = response.status
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return DeliveryFailure(
            describe_error(error), is_final=isinstance(getattr(error, "os_error", None), AddressRefused)
        )
    if 200 <= status < 300:
        return None
    return DeliveryFailure(f"the webhook answered HTTP {status}", is_final=status < 400 or status in _NEVER_ACCEPTED)
