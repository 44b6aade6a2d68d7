"""Reloading the gateway's own signing keys while it runs."""

import asyncio
import logging

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import Keyring, read_keyring

log = logging.getLogger(__name__)


class KeyReloader:
    """The key reloader reads the home's signing keys again after a rotation, and updates the keyring in place."""

    def __init__(self, home: Home, ring: Keyring, audit: AuditLog) -> None:
        self._home, self.ring, self._audit = home, ring, audit
        self._changing = asyncio.Lock()

    async def reload(self) -> None:
        """Switch to the keys on disk. On ConfigError, or Refusal if it cannot be recorded, the old keys stay."""
        async with self._changing:
            newer = await asyncio.to_thread(read_keyring, self._home)
            if newer.signing != self.ring.signing:
                kids = {purpose: [key.kid for key in keys.private] for purpose, keys in newer.signing.items()}
                record = Record(kind="event", action="ChangeKeys", outcome="ok", details=kids)
                await self._audit.write(record, admitted=True)
                self.ring.follow(newer)
                log.info("the gateway's keys have changed")
