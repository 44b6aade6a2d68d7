"""The name resolver looks up the addresses of hosts, and keeps them for a few seconds."""

import asyncio
import socket
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import cachetools
from aiohappyeyeballs import AddrInfoType

_KEPT_NAMES, _KEPT_SECONDS = 1000, 10

_Place = tuple[str, int]


class NameResolver:
    """A name resolver makes one look-up for all who ask for a name together. It keeps no failure."""

    def __init__(self, threads: Executor | None = None) -> None:
        """With `threads`, each name is resolved anew there, where a slow answer delays no other name."""
        self._threads = threads
        self._known: cachetools.TTLCache[_Place, deque[AddrInfoType]] = cachetools.TTLCache(_KEPT_NAMES, _KEPT_SECONDS)
        self._running: dict[_Place, asyncio.Task[deque[AddrInfoType] | OSError | ValueError]] = {}

    async def resolve(self, host: str, port: int) -> Sequence[AddrInfoType]:
        """Return the addresses, each time beginning with the next, so that connections spread. Raises OSError."""
        if self._threads:  # The job is this caller's, and is dropped from its queue if the caller gives up.
            look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
            return await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
        if (addresses := self._known.get(place := (host, port))) is None:
            if place not in self._running:
                self._running[place] = asyncio.create_task(self._look_up(place))
            found = await asyncio.shield(self._running[place])
            if isinstance(found, Exception):
                raise found
            addresses = found
        in_turn = list(addresses)
        addresses.rotate(-1)
        return in_turn

    async def _look_up(self, place: _Place) -> deque[AddrInfoType] | OSError | ValueError:
        """Return an error instead of raising it, since nobody may be waiting any more."""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(*place, type=socket.SOCK_STREAM)
        except (OSError, ValueError) as error:
            return error
        finally:
            del self._running[place]
        addresses = self._known[place] = deque[AddrInfoType](found)
        return addresses
