"""Requests to the URLs that a tool server names for its OAuth. They come from a stranger, so each is checked."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.addresses import is_public, may_host_an_agent
from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.config.trust import AccountSettings, ToolServerEntry
from a2a_gateway.config.urls import checked_url, is_cleartext, origin
from a2a_gateway.net.egress import AddressRule, webhook_rule
from a2a_gateway.net.http import FORM_TYPE, HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, describe_error
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials

T = TypeVar("T")

_MAX_REPLY_BYTES = 64 * KIB
_MAX_URL_CHARACTERS = 2048


class AccountReply(NamedTuple):
    """An account reply is the status, the headers and the body of one response."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def read(self, kind: type[T]) -> T | None:
        """Return the body as `kind`, or None. The decoder's error is dropped, as it could quote a token."""
        try:
            return msgspec.json.decode(self.body, type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None


@dataclass(frozen=True)
class AccountHttp:
    """The account HTTP client sends bounded requests for one tool server, and follows no redirect."""

    entry: ToolServerEntry
    home: Path
    limits: Limits
    proxy: OutboundProxy | None

    @property
    def url(self) -> str:
        return self.entry.url or ""

    @property
    def settings(self) -> AccountSettings:
        return self.entry.accounts or AccountSettings()

    def checked(self, url: str) -> str:
        """Return a URL that the gateway or a browser may be sent to. Raises CredentialError."""
        try:
            is_usable = len(checked_url(url)) <= _MAX_URL_CHARACTERS and "#" not in url
        except ValueError:
            is_usable = False
        if not is_usable:
            raise CredentialError(f"it names {quoted(url, 200)}, which is not a usable URL")
        if is_cleartext(url) and origin(url) != origin(self.url):
            raise CredentialError(f"it names {quoted(url, 200)}, which is not https")
        return url

    def rule_for(self, url: str) -> AddressRule:
        """Return the address rule. Only the origin that the admin wrote may be on any private network."""
        if origin(url) == origin(self.url):
            return may_host_an_agent
        is_listed = webhook_rule(self.url, self.settings.private_networks)
        return lambda address: is_public(address) or is_listed(address)

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        *,
        json: object = None,
        form: Mapping[str, str] | None = None,
    ) -> AccountReply:
        """Send one request. The body of an event stream is not read. Raises CredentialError."""
        rule, sent = self.rule_for(self.checked(url)), {"Accept": "application/json", **(headers or {})}
        body = b""
        if form is not None:
            body, sent = urlencode(form).encode(), sent | FORM_TYPE
        elif json is not None:
            body, sent = msgspec.json.encode(json), sent | {"Content-Type": "application/json"}
        proxy = self.proxy.for_client_document(url) if self.proxy and origin(url) != origin(self.url) else self.proxy
        try:
            async with asyncio.timeout(self.limits.connect_seconds), HttpClient(self.limits, proxy, rule) as http:
                tls = UpstreamCredentials(self.entry, self.home, http, self.limits).tls(with_system_roots=True)
                with await http.request(method, url, sent, body, tls) as reply:
                    is_stream = reply.content_type == "text/event-stream"
                    content = b"" if is_stream else await reply.read(_MAX_REPLY_BYTES, uses_budget=False)
                    return AccountReply(reply.status, reply.headers, content)
        except BodyTooLarge:
            raise CredentialError(f"the answer of {quoted(url, 200)} is over {_MAX_REPLY_BYTES} bytes") from None
        except (HttpFailure, TimeoutError) as error:
            raise CredentialError(f"cannot reach {quoted(url, 200)}: {describe_error(error)}") from None
