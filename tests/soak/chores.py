"""What an operator does to the gateway while it is under load."""

import asyncio
import itertools
import signal
import time
from collections import Counter

from tests.harness.gateway import PROGRAM
from tests.soak.load import TOKEN_SECONDS

_PAUSE_SECONDS = 3


class Chores:
    def __init__(self, gateway, failing):
        self.done = Counter()
        self._gateway, self._failing, self._token_key_since = gateway, failing, None

    async def run(self, seconds):
        deadline = time.monotonic() + seconds
        chores = (self._rotate_token_key, self._apply, self._restart, self._hang_up, self._rotate_other, self._snapshot)
        for chore in itertools.cycle(chores):
            await asyncio.sleep(_PAUSE_SECONDS)
            if time.monotonic() >= deadline:
                return
            await chore()

    async def _command(self, *arguments):
        pipes = {"stdout": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*PROGRAM, "-C", self._gateway.home, *arguments, **pipes)
        _, complaint = await process.communicate()
        assert process.returncode == 0, f"{' '.join(arguments)}: {complaint.decode()}"
        self.done[" ".join(arguments[:2])] += 1

    def _change_rules(self):
        rule = f'permit (principal in Group::"team-{self.done.total()}", action, resource == Agent::"healthy");'
        self._gateway.write_rules(rule, "changing")

    async def _apply(self):
        self._change_rules()
        await self._command("policy", "apply")

    async def _hang_up(self):
        self._change_rules()
        self._gateway.process.send_signal(signal.SIGHUP)
        self.done["SIGHUP"] += 1

    async def _restart(self):
        await self._failing.restart()
        self.done["upstream restart"] += 1

    async def _snapshot(self):
        await self._command("store", "snapshot")

    async def _rotate_token_key(self):
        if self._token_key_since:
            if time.monotonic() - self._token_key_since <= TOKEN_SECONDS:
                return
            await self._command("key", "retire", "token")
        await self._command("key", "rotate", "token")
        self._token_key_since = time.monotonic()

    async def _rotate_other(self):
        purpose = ("audit", "upstream", "card")[self.done["SIGHUP"] % 3]
        await self._command("key", "rotate", purpose)
        await self._command("key", "retire", purpose)
