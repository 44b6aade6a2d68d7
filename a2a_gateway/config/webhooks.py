"""This module validates a client's allow-list for webhooks, and matches URLs against it."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

from a2a_gateway.config.toml_file import InvalidSetting
from a2a_gateway.config.urls import checked_url, host_of, origin

_LABELS = r"[a-z0-9_-]+(\.[a-z0-9_-]+)*"


def checked_pattern(pattern: str) -> str:
    parts = urlsplit(checked_url(pattern))
    has_stray_star = "*" in re.sub(r"^\*\.(?=[^.]+\.[^.])", "", host_of(pattern)) + parts.path
    if parts.query or not _is_plain(pattern) or has_stray_star:
        examples = '"https://hooks.example.com/a2a/" or "https://*.example.com/"'
        fix = f"write it like {examples}; all below the path is allowed"
        raise InvalidSetting("not an ASCII origin with at most a plain path", fix)
    return pattern


def checked_network(network: str) -> str:
    try:
        return str(ipaddress.ip_network(network))
    except ValueError:
        raise InvalidSetting("not a network", 'write it like "10.1.0.0/16"') from None


WebhookPattern = Annotated[str, AfterValidator(checked_pattern)]
Network = Annotated[str, AfterValidator(checked_network)]


def is_listed(url: str, patterns: Iterable[str]) -> bool:
    """Return whether a pattern allows the URL. Hosts are compared as text, so another spelling does not match."""
    try:
        return _is_plain(checked_url(url)) and any(_matches(url, pattern) for pattern in patterns)
    except InvalidSetting:
        return False


def _matches(url: str, pattern: str) -> bool:
    origins = re.escape(origin(pattern)).replace(r"\*", _LABELS)
    below = urlsplit(pattern).path.rstrip("/") + "/"
    return bool(re.fullmatch(origins, origin(url))) and (urlsplit(url).path + "/").startswith(below)


def _is_plain(url: str) -> bool:
    """Return whether the URL's path cannot climb to a parent folder, however often a server decodes it."""
    path = unquote(urlsplit(url).path)
    climbs = any(segment.partition(";")[0].strip() == ".." for segment in path.split("/"))
    return url.isascii() and "#" not in url and not climbs and not re.search(r"\\|%2[eEfF5]|%5[cC]|[\x00-\x1f]", path)
