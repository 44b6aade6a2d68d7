"""This module reads the address of a card's gRPC interface, for `agent add` to propose as the entry's `grpc_url`.

Calls go only to the `grpc_url` in trust.toml. A card's own text never reaches grpcio, which would also take a Unix
socket or a name server from it.
"""

import re
from urllib.parse import urlsplit

from a2a_gateway.cards import CardError
from a2a_gateway.config.urls import bracketed, checked_url, host_of, is_loopback, is_wildcard, origin

_ADDRESS = re.compile(r"(?:(https?|grpcs?)://|dns:///)?([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?/?", re.IGNORECASE | re.ASCII)


class GrpcUrlNeeded(CardError):
    """This error means that an agent is to be called over gRPC, and its entry does not say where."""

    def __init__(self, message: str, proposed: str | None) -> None:
        super().__init__(message)
        self.proposed = proposed
        """The URL that the card gives, if it is on the registered host and no less secure than the registered URL."""


def grpc_url_in(address: str, registered_url: str) -> str | None:
    """Return a gRPC address as an http or https origin, or None if it is not a host and a port.

    `host:port` and `grpc://` say nothing of TLS, so they get the scheme of the registered URL.
    """
    if (found := _ADDRESS.fullmatch(address.strip())) is None:
        return None
    named = (found[1] or "").lower()
    scheme = {"http": "http", "https": "https", "grpcs": "https"}.get(named) or urlsplit(registered_url).scheme
    try:
        return origin(checked_url(f"{scheme}://{found[2]}{found[3] or ''}"))
    except ValueError:
        return None


def proposed_grpc_url(address: str, registered_url: str) -> str | None:
    """Return where to call an agent whose card has this address, or None if only an admin can say."""
    if (url := grpc_url_in(address, registered_url)) is None:
        return None
    parts, host, registered_host = urlsplit(url), host_of(url), host_of(registered_url)
    is_same_host = host == registered_host or is_wildcard(host) or (is_loopback(host) and is_loopback(registered_host))
    is_downgrade = (parts.scheme, urlsplit(registered_url).scheme) == ("http", "https")
    port = f":{parts.port}" if parts.port else ""
    return f"{parts.scheme}://{bracketed(registered_host)}{port}" if is_same_host and not is_downgrade else None
