"""This module writes the head of an outbound request, as far as it is the same for each request to a URL."""

import ipaddress
import re

import msgspec
from yarl import URL

from a2a_gateway import __version__
from a2a_gateway.config.addresses import address_from
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.egress import AddressRule
from a2a_gateway.net.http_errors import RequestNotSent

USER_AGENT = f"a2a-gateway/{__version__}"

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VISIBLE = re.compile(r"[!-~]+")
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})


class RequestHead(msgspec.Struct, frozen=True):
    """A request head is the place that a request goes to, and its first lines with a `%s` for each header's value."""

    host: str
    port: int
    is_tls: bool
    is_forwarded: bool
    """Whether the outbound proxy gets the request itself, and not a tunnel."""
    template: str


def write_head(
    proxy: OutboundProxy | None, rule: AddressRule, method: str, url: str, is_encoded: bool, *names: str
) -> RequestHead:
    """Return the head of a request with these headers. Raises RequestNotSent."""
    try:
        parts = URL(url, encoded=is_encoded)
        host, port, authority, target = parts.raw_host, parts.port, parts.host_port_subcomponent, parts.raw_path_qs
    except ValueError:
        raise RequestNotSent("its URL is not valid") from None
    if not (host and port and parts.scheme in ("http", "https") and _VISIBLE.fullmatch(f"{authority}{target}")):
        raise RequestNotSent("its URL is not valid")
    given = {name.lower() for name in names}
    if given & _FRAMING_HEADERS or not all(map(_TOKEN.fullmatch, (method, *names))):
        raise RequestNotSent("its method or the name of a header is not allowed")
    defaults = {"Host": authority, "User-Agent": USER_AGENT, "Accept": "*/*", "Accept-Encoding": "gzip, deflate"}
    is_tls = parts.scheme == "https"
    # Many proxies tunnel only to port 443, so they get plain HTTP as a request wherever that keeps the rule.
    if is_forwarded := proxy is not None and not is_tls and _may_name(proxy, rule, host):
        target = f"http://{authority}{target}"
        defaults["Cache-Control"] = "no-cache"  # A stored key set could still list a key that was withdrawn.
    lines = [f"{method} {target} HTTP/1.1\r\n"]
    lines += [f"{name}: {value}\r\n" for name, value in defaults.items() if name.lower() not in given]
    template = "".join(lines).replace("%", "%%") + "".join(f"{name.replace('%', '%%')}: %s\r\n" for name in names)
    return RequestHead(host, port, is_tls, is_forwarded, template)


def _may_name(proxy: OutboundProxy, rule: AddressRule, host: str) -> bool:
    """Return whether the proxy may be given the URL's host as it is written."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return proxy.resolves(host)
    return rule(address_from(host)) and not proxy.bypasses(host)
