"""This module makes one attempt to post one event to a caller's webhook."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.egress import AddressRefused, webhook_rule
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import HttpFailure, describe_error
from a2a_gateway.upstream.push.configs import Webhook

TOKEN_HEADER = "X-A2A-Notification-Token"  # noqa: S105
_PERMANENT_STATUSES = frozenset({400, 410, 413, 415, 422})


@dataclass(frozen=True)
class DeliveryFailure:
    """A delivery failure says why a webhook did not accept an event, and whether a retry is pointless."""

    cause: str
    is_final: bool


async def post_event(
    webhook: Webhook,
    body: bytes,
    headers: dict[str, str],
    private_networks: Iterable[str],
    limits: Limits,
    proxy: OutboundProxy | None,
) -> DeliveryFailure | None:
    headers, auth = dict(headers), webhook.authentication
    if webhook.token:
        headers[TOKEN_HEADER] = webhook.token
    if auth and auth.credentials:
        headers["Authorization"] = f"{auth.scheme or 'Bearer'} {auth.credentials}"
    rule = webhook_rule(webhook.url, private_networks)
    try:
        # The client is new, because a pooled connection would have been checked under another client's rule.
        async with (
            asyncio.timeout(limits.webhook_seconds),
            HttpClient(limits, proxy and proxy.for_webhook(webhook.url), rule) as client,
        ):
            with await client.request("POST", webhook.url, headers, body, is_encoded=True) as response:
                status = response.status
    except (HttpFailure, TimeoutError) as error:
        is_refused = isinstance(error.__cause__, AddressRefused)
        return DeliveryFailure(describe_error(error), is_final=is_refused)
    if 200 <= status < 300:
        return None
    return DeliveryFailure(
        f"the webhook answered HTTP {status}", is_final=status < 400 or status in _PERMANENT_STATUSES
    )
