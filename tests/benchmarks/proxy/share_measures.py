"""One caller's heavy reads and policy questions, and what they do to another's calls."""

import asyncio
import itertools
import signal
import time
from asyncio.subprocess import PIPE
from contextlib import suppress

from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.bystander import bystander
from tests.benchmarks.proxy.contestants import STORE_PATH
from tests.harness import large_policy
from tests.harness.gateway import PROGRAM

_KEYS, _VERSIONS, _LOGS, _AT_ONCE, _SECONDS = 200_000, 200, 1000, 128, 10
_RULES = 1000
_STORE_RULES = 'permit (principal is Client, action, resource in Agent::"store");'
_ONE_AGENT = 'forbid (principal in Group::"g0", action, resource == Agent::"a0");'
_EVERYONE = 'permit (principal is Client, action in Action::"read", resource);'


def _skill(name, **given):
    return {"data": {"skill": name, "input": given}}


def _contents():
    for first in range(0, _KEYS, 1000):
        writes = [{"collection": "large", "key": f"key-{first + number}", "value": 1} for number in range(1000)]
        yield _skill("records.commit", writes=writes)
    yield from (_skill("records.put", collection="large", key="often", value=number) for number in range(_VERSIONS))
    yield from (_skill("memory.log", task=f"{load.prose(300)} {number}") for number in range(_LOGS))
    yield _skill("records.put", collection="small", key="only", value=1)


async def _send_all(firm, login, parts, connections):
    """Returns how many were answered. Cancelling it hangs up."""
    answered = itertools.count()

    async def keep_asking():
        connection = await load.Connection.to(firm.port)
        try:
            for part in parts:
                await connection.ask(load.request(STORE_PATH, login, part))
                next(answered)
        finally:
            connection.transport.close()

    with suppress(asyncio.CancelledError):
        await load.together(keep_asking, connections)
    return next(answered)


async def _cpu_seconds_after_leaving(firm):
    """In the two seconds that follow the first, which is for ending the calls and recording that."""
    await asyncio.sleep(1)
    before = load.cpu_seconds(firm.process.pid)
    await asyncio.sleep(2)
    return load.cpu_seconds(firm.process.pid) - before


async def heavy_reads(field):
    """The second caller lists a small collection too, since a message to an agent uses none of the same threads."""
    reads = [
        *[_skill("records.list", collection="large", page_size=1000)] * 3,
        _skill("records.history", collection="large", key="often"),
        _skill("memory.search", query="quote for order"),
        _skill("memory.status"),
        _skill("tools.search", query="read a record"),
    ]
    with field.new_firm("heavy-reads") as firm:
        firm.write_rules(_STORE_RULES, "store")
        await _send_all(firm.start(), firm.bearer_of("c0"), _contents(), 2)
        await _send_all(firm, firm.bearer_of("c0"), iter(reads), 1)
        flood = asyncio.create_task(_send_all(firm, firm.add_default_client("heavy"), itertools.cycle(reads), _AT_ONCE))
        lister, waits = await load.Connection.to(firm.port), []
        login, end = firm.bearer_of("c1"), time.monotonic() + _SECONDS
        async with bystander(firm) as calls:
            while (began := time.monotonic()) < end:
                await lister.ask(load.request(STORE_PATH, login, _skill("records.list", collection="small")))
                waits.append(time.monotonic() - began)
        lister.transport.close()
        flood.cancel()
        answered, busy = await flood, await _cpu_seconds_after_leaving(firm)
    print(f"\nOne client made {answered} heavy reads of {_KEYS:,} keys, {_AT_ONCE} at a time; {calls}")
    print(f"Another made {len(waits)} small listings, the slowest in {1000 * max(waits):.0f} ms")
    field.targets.at_most("Beside heavy reads: another's message, p99, s", [calls.p99_seconds], 0.25)
    field.targets.at_most("Beside heavy reads: another's slowest listing, s", [max(waits)], 1)
    field.targets.at_most("Beside heavy reads: another's calls that fail, %", [calls.failed_percent], 0)
    field.targets.at_most("CPU in 2 s, from 1 s after the heavy reader left, s", [busy], 0.2)


async def policy_diff(field):
    with field.new_firm("policy-diff", clients=_RULES) as firm:
        with (firm.home / "policy/trust.toml").open("a") as trust:
            trust.write(large_policy.entries_for(0))
        firm.write_rules(large_policy.rules_of(large_policy.mixed, _RULES), "large")
        command = [*PROGRAM, "-C", str(firm.start().home), "policy", "diff"]
        for name, draft in (("one agent", _ONE_AGENT), ("everyone", _EVERYONE)):
            firm.write_rules(draft, "draft")
            async with bystander(firm) as calls:
                began = time.monotonic()
                process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
                out, err = await process.communicate()
                seconds = time.monotonic() - began
            assert process.returncode == 0, err[-500:]
            print(f"\npolicy diff with one more rule, about {name}: {len(out.splitlines()):,} lines; {calls}")
            field.targets.at_most(f"policy diff of {_RULES:,} rules, one about {name}, s", [seconds], 30)
            field.targets.at_most("Beside it: another's message, p99, s", [calls.p99_seconds], 0.5)

        process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        assert await process.stderr.readline(), "it showed no progress"
        process.send_signal(signal.SIGINT)
        await process.communicate()
        field.targets.at_most("CPU in 2 s, from 1 s after its Ctrl-C, s", [await _cpu_seconds_after_leaving(firm)], 0.2)


MEASURES = (heavy_reads, policy_diff)
