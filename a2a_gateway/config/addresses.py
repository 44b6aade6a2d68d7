"""This module parses IP addresses, and says which are public and which the gateway may connect to."""

import ipaddress

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# These are the metadata services from which clouds serve a machine's credentials.
_METADATA_HOSTS = (
    *("169.254.169.254", "169.254.170.2", "169.254.170.23", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254"),
    *("100.100.100.200", "168.63.129.16", "192.0.0.192"),
)
_METADATA = frozenset(map(ipaddress.ip_address, _METADATA_HOSTS))
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Some supported versions of Python do not know that these networks are not global.
_SPECIAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")))


def address_from(text: str) -> Address:
    """Parse an IP address. An IPv4 address that is embedded in an IPv6 address is returned as IPv4."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv4Address):
        return address
    return ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address


def may_host_an_agent(address: Address) -> bool:
    """Return whether a URL that an admin wrote may lead to this address. Most agents are on private networks."""
    return not (address in _METADATA or address.is_multicast)


def is_public(address: Address) -> bool:
    is_special = any(address in network for network in _SPECIAL)
    is_unicast = address.version == 4 or address in _GLOBAL_UNICAST
    return address.is_global and is_unicast and not is_special and may_host_an_agent(address)
