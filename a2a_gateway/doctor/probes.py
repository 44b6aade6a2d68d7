"""Probes of the upstreams in trust.toml: one bare request each, for reachability and the upstream's time."""

import asyncio
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.config.tls_files import TlsFileError, client_context
from a2a_gateway.config.trust import AgentEntry, TrustConfig, UpstreamEntry
from a2a_gateway.config.trust_callers import ClientEntry, IssuerEntry
from a2a_gateway.local_admin.grpc_probe import grpc_problem
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import HttpFailure, describe_error
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials

_Entry = UpstreamEntry | IssuerEntry | ClientEntry
_DATE_LAG_SECONDS = 2  # A Date is cut to the second, and servers renew theirs once a second.
_PROXY_ERRORS = (407, 502, 503, 504)


@dataclass(frozen=True)
class UpstreamProbe:
    """The result of one test request to an upstream."""

    subject: str
    url: str
    failure: str | None = None
    ahead: float | None = None
    """The upstream's smallest possible clock offset in seconds, negative if behind. None without a Date header."""


async def probe_all(trust: TrustConfig, home: Path, limits: Limits, proxy: OutboundProxy | None) -> list[UpstreamProbe]:
    async def probe(subject: str, url: str, entry: _Entry) -> UpstreamProbe:
        try:
            tls: ssl.SSLContext | None = None
            if isinstance(entry, UpstreamEntry):
                is_called = not isinstance(entry, AgentEntry) or url != entry.url or entry.serves_card_where_called
                tls = UpstreamCredentials(entry, home, session, limits).tls(with_system_roots=not is_called)
            elif isinstance(entry, IssuerEntry) and entry.ca_file:
                tls = client_context(home / entry.ca_file)
        except (CredentialError, TlsFileError):
            return UpstreamProbe(subject, url, "its TLS files cannot be used")
        try:
            sent_at = time.time()
            # OPTIONS does nothing, and no cache answers it with an old Date.
            async with asyncio.timeout(limits.connect_seconds):
                reply = await session.request("OPTIONS", url, {}, tls=tls)
            reply.close()
            failure = f"it answered HTTP {reply.status}" if reply.status in _PROXY_ERRORS else None
            return UpstreamProbe(subject, url, failure, _ahead(reply.headers.get("Date", ""), sent_at, time.time()))
        except (HttpFailure, TimeoutError) as error:
            return UpstreamProbe(subject, url, describe_error(error))

    async def probe_grpc(name: str, url: str, entry: AgentEntry) -> UpstreamProbe:
        return UpstreamProbe(f"agent {name}", url, await grpc_problem(url, entry, home, limits, proxy))

    async with HttpClient(limits, proxy) as session:
        return await asyncio.gather(
            *(probe(subject, url, entry) for subject, url, entry in _targets(trust) if url),
            *(probe_grpc(name, entry.grpc_url, entry) for name, entry in trust.agents.items() if entry.grpc_url),
        )


def _targets(trust: TrustConfig) -> Iterator[tuple[str, str | None, _Entry]]:
    for name, agent in trust.agents.items():
        yield from ((f"agent {name}", url, agent) for url in dict.fromkeys((agent.url, agent.call_url)))
    yield from ((f"tool server {name}", entry.url, entry) for name, entry in trust.tools.items())
    yield from ((f"client {name}", entry.card_url, entry) for name, entry in trust.clients.items())
    for name, issuer in trust.issuers.items():
        if issuer.sign_in or not issuer.keys:  # Otherwise its URL is only a name, which the gateway never calls.
            yield f"issuer {name}", issuer.keys_url or issuer.url, issuer


def _ahead(date: str, sent_at: float, received_at: float) -> float | None:
    try:
        if (parts := parsedate_tz(date)) is None:
            return None
        theirs = float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None
    return max(theirs - received_at, 0) + min(theirs + _DATE_LAG_SECONDS - sent_at, 0)
