"""The gateway's own keys while it runs."""

import asyncio
import logging

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import Keyring, read_keyring

log = logging.getLogger(__name__)


class KeyReloader:
    def __init__(self, home: Home, ring: Keyring, audit: AuditLog) -> None:
        self._home, self.ring, self._audit = home, ring, audit
        self._changing = asyncio.Lock()

    async def reload(self) -> None:
        """Raises ConfigError, or Refusal if the change cannot be recorded. Either leaves the old keys."""
        async with self._changing:
            newer = await asyncio.to_thread(read_keyring, self._home)
            if newer.signing != self.ring.signing:
                kids = {purpose: [key.kid for key in keys.private] for purpose, keys in newer.signing.items()}
                await self._audit.write(
                    Record(kind="event", action="ChangeKeys", outcome="ok", details=kids), admitted=True
                )
                self.ring.follow(newer)
                log.info("the gateway's keys have changed")
