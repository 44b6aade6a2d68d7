"""Egress rules limit the addresses that the gateway connects to. Each socket is checked, after name resolution."""

import errno
import ipaddress
import socket
from collections.abc import Callable, Iterable

from aiohappyeyeballs import AddrInfoType

from a2a_gateway.config.addresses import Address, address_from, is_public, may_host_an_agent
from a2a_gateway.config.urls import host_of
from a2a_gateway.net.descriptors import new_socket

AddressRule = Callable[[Address], bool]

_LOOPBACK = ("127.0.0.0/8", "::1")


class AddressRefused(OSError):
    """This error means that an egress rule does not allow the address that a connection would go to."""

    def __init__(self, *_: object) -> None:
        super().__init__(errno.EACCES, "its address is not one that the gateway may connect to")


def public_rule(private_networks: Iterable[str]) -> AddressRule:
    """Return the rule for a URL that anyone may have chosen: a public address, or one in those networks."""
    networks = [ipaddress.ip_network(network) for network in private_networks]
    return lambda address: is_public(address) or (may_host_an_agent(address) and any(address in n for n in networks))


def webhook_rule(url: str, private_networks: Iterable[str]) -> AddressRule:
    """Return the rule for an allow-listed webhook: its name may resolve to a public address or into those networks."""
    host = host_of(url)
    try:
        named: Iterable[str] = _LOOPBACK if host == "localhost" else [str(address_from(host))]
    except ValueError:
        named = ()
    networks = [ipaddress.ip_network(network) for network in (*private_networks, *named)]
    is_encrypted = url.lower().startswith("https:")

    def permits(address: Address) -> bool:
        if is_public(address):
            return is_encrypted
        return may_host_an_agent(address) and any(address in network for network in networks)

    return permits


def sockets_under(rule: AddressRule) -> Callable[[AddrInfoType], socket.socket]:
    """Return a socket factory that enforces the rule. No answer of a resolver or a cache can get past it."""

    def checked_socket(candidate: AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = candidate
        try:
            is_permitted = rule(address_from(str(host)))
        except ValueError:
            is_permitted = False
        if not is_permitted:
            raise AddressRefused
        return new_socket(family, kind, protocol)

    return checked_socket
