"""Which addresses the gateway connects to. They are checked as each socket is made, after any name is resolved."""

import errno
import ipaddress
import socket
from collections.abc import Callable, Iterable

from aiohttp import AddrInfoType

from a2a_gateway.config.urls import host_of
from a2a_gateway.upstream.descriptors import socket_ceiling

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
AddressRule = Callable[[Address], bool]

# Where clouds hand out a machine's credentials.
_METADATA = frozenset(
    map(
        ipaddress.ip_address,
        (
            *("169.254.169.254", "169.254.170.2", "169.254.170.23", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254"),
            *("100.100.100.200", "168.63.129.16", "192.0.0.192"),
        ),
    )
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not every Python that the gateway runs on knows that these are not global.
_SPECIAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")))
_LOOPBACK = ("127.0.0.0/8", "::1")


class AddressRefused(OSError):
    def __init__(self, *_: object) -> None:
        super().__init__(errno.EACCES, "its address is not one that the gateway may connect to")


def address_from(text: str) -> Address:
    """An IPv4 address inside an IPv6 one is judged as itself."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv4Address):
        return address
    return ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address


def may_host_an_agent(address: Address) -> bool:
    """For URLs that an admin wrote. Agents are mostly on private networks."""
    return not (address in _METADATA or address.is_multicast)


def is_public(address: Address) -> bool:
    is_special = any(address in network for network in _SPECIAL)
    is_unicast = address.version == 4 or address in _GLOBAL_UNICAST
    return address.is_global and is_unicast and not is_special and may_host_an_agent(address)


def webhook_rule(url: str, private_networks: Iterable[str]) -> AddressRule:
    """For a URL on a client's allow-list. A name may lead only to a public address, or into those networks."""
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
    """Not a resolver, which aiohttp skips for an address written as one."""

    def new_socket(candidate: AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = candidate
        try:
            is_permitted = rule(address_from(str(host)))
        except ValueError:
            is_permitted = False
        if not is_permitted:
            raise AddressRefused
        made = socket.socket(family, kind, protocol)
        if made.fileno() >= socket_ceiling():
            made.close()
            raise OSError(errno.EMFILE, "the gateway has no descriptor to spare")
        return made

    return new_socket
