"""The second caller of the fairness measures, who sends a small message to a healthy agent every 20 ms.

It has a process of its own, so that the load which a measure makes is not in its figures.
"""

import asyncio
import itertools
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import msgspec
import uvloop

from tests.benchmarks.proxy import load

_PERIOD_SECONDS = 0.02
_TIMEOUT_SECONDS = 30
_IDLE_SECONDS = 1  # Well before the gateway closes an idle connection, perhaps as it is being reused.
_MOST_OPEN_CALLS = 400  # Under open_calls, so that no refusal is its own doing.


@dataclass
class Calls:
    """The bystander's calls: how long each took, answered or not, and the errors of those that failed."""

    latencies: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def longest_seconds(self):
        return max(self.latencies)

    @property
    def p99_seconds(self):
        return sorted(self.latencies)[len(self.latencies) * 99 // 100]

    @property
    def failed_percent(self):
        return 100 * len(self.failures) / len(self.latencies)

    def __str__(self):
        times = f"p99 {1000 * self.p99_seconds:.0f} ms, longest {1000 * self.longest_seconds:.0f} ms"
        first = f", the first with: {self.failures[0]}" if self.failures else ""
        return f"the bystander made {len(self.latencies)} calls: {times}; {len(self.failures)} failed{first}"


@asynccontextmanager
async def bystander(firm, path="/agents/pricing/", part=None):
    """Calls as the firm's last client while the block runs. The `Calls` that it yields are filled in at the end."""
    job = [firm.port, path, firm.bearer_of(list(firm.secrets)[-1]), part or {"text": load.prose(850)}]
    pipe, calls = asyncio.subprocess.PIPE, Calls()
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, stdin=pipe, stdout=pipe)
    try:
        process.stdin.write(msgspec.json.encode(job) + b"\n")
        assert await process.stdout.readline() == b"ready\n", "the bystander's first call failed"
        yield calls
        process.stdin.close()
        calls.latencies, calls.failures = msgspec.json.decode(await process.stdout.read())
    finally:
        process.stdin.close()
        await process.wait()


async def _keep_calling(port, path, login, part):
    """A call does not wait for the one before it, or a stall would show in only one of them."""
    calls, idle, room = Calls(), [], asyncio.Semaphore(_MOST_OPEN_CALLS)

    async def ask():
        while idle and time.perf_counter() - idle[0][0] > _IDLE_SECONDS:
            idle.pop(0)[1].transport.close()
        connection = idle.pop()[1] if idle else await load.Connection.to(port)
        try:
            await connection.ask(load.request(path, login, part))
        except BaseException:
            connection.transport.close()
            raise
        idle.append((time.perf_counter(), connection))

    async def measure():
        began = time.perf_counter()
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), room:
                await ask()
        except (OSError, RuntimeError) as error:
            calls.failures.append(repr(error))
        calls.latencies.append(time.perf_counter() - began)

    await ask()
    print("ready", flush=True)
    ended, began = asyncio.create_task(asyncio.to_thread(sys.stdin.read)), time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number in itertools.count(1):
            group.create_task(measure())
            await asyncio.sleep(began + number * _PERIOD_SECONDS - time.perf_counter())
            if ended.done():
                break
    print(msgspec.json.encode([calls.latencies, calls.failures]).decode())


if __name__ == "__main__":
    uvloop.run(_keep_calling(*msgspec.json.decode(sys.stdin.readline())))
