"""The canonical form of each kind of argument, which is the spelling that every parser reads in the same way.

A value in another form is refused and never rewritten, because the server receives what the caller sent.
"""

import ipaddress
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

from a2a_gateway.config.arguments import ArgumentKind
from a2a_gateway.policy.vocabulary import ArgumentValue

TYPES: dict[ArgumentKind, type] = {
    "string": str,
    "integer": int,
    "boolean": bool,
    "path": str,
    "url_host": str,
    "mail_domain": str,
}
CASELESS_KINDS = ("url_host", "mail_domain")
INTEGERS = range(-(2**63), 2**63)

_TYPE_WORDS = {str: "a string", int: "an integer without quotes, a point or an exponent", bool: "true or false"}
_UNSEEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian words and emoji need these two.
_PATH_FAULTS = [
    (re.compile(pattern), fault)
    for pattern, fault in (
        (r"\\", "has a backslash"),
        (r"//", "has a doubled slash"),
        # Some servers cut a segment at ";", "?" or "#", and some expand ".*".
        (r"/\.\.?(?![\w.])|/\.\.\.(?!\w)", 'has a segment that is or may be read as "." or ".."'),
        (r"/~(/|\Z)", 'has the segment "~"'),
        (r"%[0-9a-fA-F]{2}|%[uU][0-9a-fA-F]{4}", "has percent-encoding"),
        (r"/\s|\s(/|\Z)", "has a segment that begins or ends with a space"),
        (r"[\"']/?\Z", "ends with a quote, which some servers remove"),
    )
]
_URL = re.compile(r"https?://(?P<authority>[^/?#]*)(?P<rest>.*)", re.ASCII | re.IGNORECASE)
_AUTHORITY = re.compile(r"(?:\[(?P<address>[^\]]*)\]|(?P<host>[^:]*))(?::(?P<port>[1-9][0-9]{0,4}))?")
_LABEL = re.compile(r"(?!-)[a-z0-9-]{1,63}(?<!-)")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
# This leaves out all that routes mail ("%", "!"), names a file or a program ("/", "|") or encodes a word ("=?").
_LOCAL_PART = re.compile(r"(?!-)[\w+='&-]+(\.[\w+='&-]+)*", re.ASCII)


class NotCanonical(ValueError):
    """A value is not in the canonical form of its kind. The text completes "it ...", and never quotes the value."""


def policy_value(kind: ArgumentKind, value: object) -> ArgumentValue:
    """Return what policy sees of a JSON value, such as a URL's host or an address's domain."""
    if not isinstance(value, str | int) or type(value) is not TYPES[kind]:
        raise NotCanonical(f"is not {_TYPE_WORDS[TYPES[kind]]}")
    if isinstance(value, str):
        return _READERS[kind](value)
    if value not in INTEGERS:
        raise NotCanonical("does not fit in 64 bits")
    return value


def _string(text: str) -> str:
    if "\0" in text:
        raise NotCanonical("has a NUL character")
    return text


def _path(path: str) -> str:
    """Return an absolute POSIX path without its last slash, so that a folder has one name in rules."""
    if not path.startswith("/"):
        raise NotCanonical('is not an absolute path, which begins with "/"')
    _require_visible(path)
    if not unicodedata.is_normalized("NFC", path):
        raise NotCanonical("is not in Unicode's composed form, NFC")
    # A server or a file system may drop joiners, or replace a character such as the fullwidth dot with its ASCII twin.
    plain = re.sub(f"[{_JOINERS}]", "", unicodedata.normalize("NFKC", path))
    if plain.count("/") != path.count("/") or not {"\u2044", "\u2215", "\u2216"}.isdisjoint(path):
        raise NotCanonical("has a character that may be read as a slash")
    for pattern, fault in _PATH_FAULTS:
        if pattern.search(path) or pattern.search(plain):
            raise NotCanonical(fault)
    return path.removesuffix("/") or "/"


def _url_host(url: str) -> str:
    _require_visible(url)
    if re.search(r"[\s\\]", url):
        raise NotCanonical("has a space or a backslash")
    if not (parts := _URL.fullmatch(url)):
        raise NotCanonical('does not begin with "https://" or "http://"')
    # Some parsers look for the "@" as far as the first slash, even past "?" or "#".
    if "@" in parts["authority"] + parts["rest"].partition("/")[0]:
        raise NotCanonical('has a user name, or another "@" before its path')
    if not (found := _AUTHORITY.fullmatch(parts["authority"])) or int(found["port"] or 0) > 65_535:
        raise NotCanonical("has a malformed host or port")
    if found["address"] is not None:
        return _ipv6_address(found["address"])
    with suppress(ValueError):
        return str(ipaddress.IPv4Address(found["host"]))  # This takes only four decimal numbers, with no leading zero.
    return _domain_name(found["host"], "host")


def _ipv6_address(text: str) -> str:
    with suppress(ValueError):
        address = ipaddress.IPv6Address(text)
        has_ipv4_inside = address.ipv4_mapped or 1 < int(address) < 2**32
        if address.compressed == text.lower() and not (address.scope_id or has_ipv4_inside):
            return address.compressed
    raise NotCanonical("has an IPv6 address that is not in its shortest form, or has a zone or an IPv4 address in it")


def _mail_domain(address: str) -> str:
    local, _, domain = address.partition("@")
    if address.count("@") != 1 or re.search(r'[\s,;:<>()"]', address):
        raise NotCanonical("is not one bare address, without a display name, quotes, comments or spaces")
    if not _LOCAL_PART.fullmatch(local):
        raise NotCanonical('has more before its "@" than ASCII letters, digits and . _ + = \' & - between them')
    return _domain_name(domain, "domain")


def _domain_name(name: str, what: str) -> str:
    if not name.isascii():  # This comes before lower(), which turns the Kelvin sign into "k".
        raise NotCanonical(f"has a {what} that is not ASCII, where its xn-- form is needed")
    if name.endswith("."):
        raise NotCanonical(f"has a {what} that ends with a dot")
    labels = name.lower().split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise NotCanonical(f"has a {what} that is not letters, digits and hyphens between single dots")
    if _NUMBER.fullmatch(labels[-1]):
        raise NotCanonical(f"has a {what} that may be read as a numeric address")
    return name.lower()


def _require_visible(text: str) -> None:
    if not text.isprintable() and any(
        unicodedata.category(each) in _UNSEEN_CATEGORIES and each not in _JOINERS for each in text
    ):
        raise NotCanonical("has a control character or an invisible one")


_READERS: dict[ArgumentKind, Callable[[str], str]] = {
    "string": _string,
    "path": _path,
    "url_host": _url_host,
    "mail_domain": _mail_domain,
}
