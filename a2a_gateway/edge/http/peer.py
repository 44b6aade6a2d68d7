"""The address and TLS certificate of a request's sender, from the connection or from a trusted proxy's headers."""

import ipaddress
import re
from contextlib import suppress

from starlette.requests import Request

from a2a_gateway._lib import clock
from a2a_gateway.config.addresses import address_from
from a2a_gateway.config.settings import Settings
from a2a_gateway.edge.http.request import CLIENT_CERTIFICATE, HEADER_INDEX
from a2a_gateway.jose.certificates import ClientCertificate, certificate_from_text
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.state.dpop import ProofOfPossession

# Some proxies add the caller's port, and then put an IPv6 address in brackets.
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")


class PeerResolver:
    """The peer resolver finds a request's client address and certificate.

    It trusts headers only from listed proxies.
    """

    def __init__(self, settings: Settings) -> None:
        self._server, self._public_url = settings.server, settings.public_url
        self._proxies = [ipaddress.ip_network(network) for network in settings.server.proxy_addresses]

    def address(self, request: Request) -> str:
        """Return the client's address, for the audit log and for counting failed authentications. It grants nothing."""
        if (header := self._server.address_header) and self._is_proxy(request):
            # The proxy appends the last address. The caller could have written the earlier ones.
            last = ",".join(request.headers.getlist(header)).rpartition(",")[2].strip()
            found = _WITH_PORT.fullmatch(last)
            with suppress(ValueError):
                return str(address_from(found[1] or found[2] if found else last))
        client: tuple[str, int] | None = request.scope["client"]
        return client[0] if client else "unknown"

    def evidence(self, request: Request) -> ProofOfPossession:
        """Return the request's DPoP proofs and its current client certificate."""
        scope = request.scope
        # The proxy's own certificate is never used, since all of its callers would share it.
        is_proxy = self._proxies and self._is_proxy(request)
        certificate = self._forwarded_certificate(request) if is_proxy else scope.get(CLIENT_CERTIFICATE)
        thumbprint = certificate.thumbprint if certificate and certificate.is_current(clock.system()) else None
        url = self._public_url + scope["raw_path"].decode("latin-1")
        return ProofOfPossession(request.method, url, scope[HEADER_INDEX].get("dpop", []), thumbprint)

    def _forwarded_certificate(self, request: Request) -> ClientCertificate | None:
        values = request.headers.getlist(self._server.client_cert_header or "")
        with suppress(KeyFormatError):
            return certificate_from_text(values[0]) if len(values) == 1 else None
        return None

    def _is_proxy(self, request: Request) -> bool:
        if not (self._proxies and request.client):
            return False
        address = address_from(request.client.host)
        return any(address in network for network in self._proxies)
