"""Reading an interface of a card as its author meant it: its binding, its protocol version and its URL."""

import re
from urllib.parse import urljoin, urlsplit

from a2a_gateway.config.urls import checked_url, is_loopback, is_wildcard, origin
from a2a_gateway.protocol.operations import LEGACY_VERSION, VERSION

WELL_KNOWN_PATH = "/.well-known/agent-card.json"
CARD_PATHS = (
    WELL_KNOWN_PATH,
    "/.well-known/agent.json",  # A2A before 0.3.
    "/agentCard/v1.0",  # Microsoft Foundry.
    "/agentCard/v0.3",
    "/v1/card",  # Vertex AI Agent Engine.
)
"""The paths below an agent's base URL at which its card may be."""

_BINDINGS = {
    "JSONRPC": re.compile(r"(HTTPS?)?JSONRPC(20?)?(HTTPS?)?"),
    "HTTP+JSON": re.compile(r"HTTPS?JSON(REST)?|(HTTPS?)?REST"),
    "GRPC": re.compile(r"GRPC"),
}
_MAJOR_VERSIONS = {"0": LEGACY_VERSION, "1": VERSION}


def binding_named(spelling: str) -> str:
    """Return the standard name of a binding, such as HTTP+JSON for "rest". An unknown name is returned as it is."""
    letters = re.sub(r"[\W_]", "", spelling).upper()
    return next((name for name, pattern in _BINDINGS.items() if pattern.fullmatch(letters)), spelling)


def version_named(spelling: str) -> str:
    """Return the version to speak to an agent that names this one: 0.3 for any 0.x, and 1.0 for any 1.x."""
    major = re.fullmatch(r"(?i)(?:a2a[ /-]?)?v?(\d)(?:\..*)?", spelling.strip())
    return _MAJOR_VERSIONS.get(major[1], spelling) if major else spelling


def base_path(card_url: str) -> str | None:
    """Return the path of the agent whose card is at this URL, or None if the card's place does not tell."""
    path = urlsplit(card_url).path
    suffix = next((each for each in CARD_PATHS if path.endswith(each)), None)
    if suffix is None and path.endswith(".json"):
        return "" if path.count("/") == 1 else None
    return path.removesuffix(suffix or "").rstrip("/")


def resolve_url(url: str, card_url: str) -> str:
    """Return an interface's URL as seen from where the card was fetched. It is unchanged, or on the card's origin.

    An agent often knows only its own socket, and not the container, proxy or TLS terminator in front of it.
    """
    served, base = urlsplit(card_url), base_path(card_url)
    try:
        if re.match(r"\.{0,2}/(?!/)", url):
            base_url = card_url if base is None else served._replace(path=f"{base}/").geturl()
            joined = checked_url(urljoin(base_url, url))
            return joined if origin(joined) == origin(card_url) else url
        named = urlsplit(checked_url(url))
    except ValueError:
        return url
    host, served_host = named.hostname or "", served.hostname or ""
    moved = named._replace(scheme=served.scheme, netloc=served.netloc)
    if (host, named.scheme, served.scheme) == (served_host, "http", "https") and named.port in (None, served.port):
        return moved.geturl()
    if is_loopback(host) and is_loopback(served_host):
        # Another port on this machine may well be another program, so only the admin can say.
        return moved.geturl() if named.port == served.port and host != served_host else url
    if base is None or not (is_wildcard(host) or is_loopback(host)):
        return url
    # Behind a proxy that strips a prefix, the bare path would lead to some other agent.
    has_prefix = f"{named.path}/".startswith(f"{base}/")
    return moved._replace(path=named.path if has_prefix else base + named.path).geturl()
