"""These errors say why an outbound request failed, and whether it can have arrived."""

import os
import re
import socket
import ssl

from a2a_gateway.config.outbound_proxy import OutboundProxyError


class HttpFailure(Exception):
    """An HTTP failure ended a request that may have arrived. Its text may name an address, but quotes no peer."""


class RequestNotSent(HttpFailure):
    """This failure came before the server could get any byte of the request."""


class UpstreamSilent(HttpFailure):
    """This failure means that a server sent nothing for `upstream_silence_seconds`."""

    def __init__(self) -> None:
        super().__init__("timed out")


class ConnectionEnded(HttpFailure):
    """This failure means that the server closed or reset the connection too early."""

    def __init__(self) -> None:
        super().__init__(*broken("it was closed before the end of the response").args)


class BodyTooLarge(Exception):
    """This error means that a response's body is over its size limit."""


def broken(how: str) -> HttpFailure:
    return HttpFailure(f"the connection broke or did not speak HTTP ({how})")


def not_connected(host: str, port: int, error: OSError | ValueError) -> RequestNotSent:
    if isinstance(error, TimeoutError):
        return RequestNotSent("timed out")
    text = f"cannot connect to {host}:{port}: {_why_not_connected(error)}"
    if isinstance(error, socket.gaierror) and {"HTTPS_PROXY", "https_proxy"} & os.environ.keys():
        text += "; $HTTPS_PROXY is not used, so to go through a proxy set [outbound_proxy] in gateway.toml"
    return RequestNotSent(text)


def describe_error(error: HttpFailure | TimeoutError) -> str:
    """Describe for admins why a request failed, which may also be the time limit around it."""
    return "timed out" if isinstance(error, TimeoutError) else str(error)


def _why_not_connected(error: OSError | ValueError) -> str:
    if isinstance(error, OutboundProxyError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({(error.reason or 'no reason given').lower().replace('_', ' ')})"
    if isinstance(error, socket.gaierror) or not isinstance(error, OSError):  # IDNA cannot encode every name.
        return "its name was not found"
    # asyncio puts the address in place of the system's words, and lists the errors of a name with several addresses.
    if found := re.search(r"\[Errno (\d+)\] Connect call failed", str(error)):
        return os.strerror(int(found[1])).lower()
    return error.strerror or str(error) or "it closed the connection"
