"""This module shares out the process's file descriptors, so that sockets never take those that the store needs.

The kernel gives out the lowest free number. So a socket at or above the ceiling shows that all below are in use.
"""

import errno
import resource
import socket
from contextlib import suppress

_FOR_FILES = 256
_PER_CONNECTION = 2  # The caller's socket, and one to its upstream.


def socket_ceiling() -> int:
    """Return the lowest descriptor number that a socket may not have."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit - min(_FOR_FILES, limit // 4) if limit != resource.RLIM_INFINITY else 2**31


def new_socket(family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
    """Return a socket below the ceiling. Raises OSError."""
    made = socket.socket(family, kind, protocol)
    if made.fileno() >= socket_ceiling():
        made.close()
        raise OSError(errno.EMFILE, "the gateway has no descriptor to spare")
    return made


def descriptors_needed(connections: int) -> int:
    return _PER_CONNECTION * connections + _FOR_FILES


def calls_for_one_caller(open_calls: int, open_connections: int) -> int:
    """Return one caller's limit on open calls. If sockets are short of `open_connections`, it gets half of them."""
    affordable = socket_ceiling() // _PER_CONNECTION
    return open_calls if affordable >= open_connections else min(open_calls, affordable // 2)


def raise_descriptor_limit(connections: int) -> int:
    """Raise the soft limit on open files. Return how many of the connections it then allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # More leaves room for webhooks, idle sockets and gRPC's relays, but macOS may refuse it below its hard limit.
    for wanted in (factor * descriptors_needed(connections) for factor in (1, 2, 4)):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and allowed > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return min(connections, socket_ceiling() // _PER_CONNECTION)
