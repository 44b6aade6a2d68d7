"""Each measure alternates its contestants over several rounds."""

import asyncio
import itertools
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from a2a_gateway.config.settings import StoreSettings
from a2a_gateway.protocol import mcp
from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.contestants import (
    AGENT_PATH,
    SMALL,
    STORE_PATH,
    Contestant,
    Server,
    ToolContestant,
    new_record,
)
from tests.benchmarks.proxy.profile import profile
from tests.benchmarks.proxy.report import Targets, print_rounds, ratios, spread
from tests.benchmarks.proxy.upstream import HOLD
from tests.harness.gateway import PROGRAM

CONNECTIONS, STREAMS, STUCK_CALLS, MB = 32, 2000, 500, 1_000_000
APPLY_SECONDS = 0.6
"""A pause after a gateway's round, so that its last apply is not in the next round."""


@dataclass
class Field:
    """What every measure is given. A shared server starts when a measure first asks for it, and stays."""

    servers: ExitStack
    new_firm: object
    new_baseline: object
    new_pass_through: object
    new_litellm: object
    new_upstream: object
    rounds: int
    seconds: float
    targets: Targets

    @cached_property
    def firm(self):
        firm = self.servers.enter_context(self.new_firm("gateway"))
        firm.add_tool_server()
        return firm.start()

    @cached_property
    def baseline(self):
        return self.servers.enter_context(self.new_baseline()).start()

    @cached_property
    def pass_through(self):
        return self.servers.enter_context(self.new_pass_through()).start()

    @cached_property
    def litellm(self):
        return self.servers.enter_context(self.new_litellm()).start()

    @property
    def gateway(self):
        return Contestant(self.firm, AGENT_PATH, self.firm.bearers)

    @property
    def rivals(self):
        logins = itertools.repeat(self.litellm.login)
        peer = Contestant(self.litellm, "/a2a/pricing", lambda: logins)
        return {"baseline": Contestant(self.baseline, "/"), "gateway": self.gateway, "LiteLLM": peer}

    @property
    def few_rounds(self):
        """For a measure whose rounds are long, or whose target is not close."""
        return (self.rounds + 1) // 2

    async def alternate(self, title, contestants, connections, *, is_brief=False):
        rounds = {name: [] for name in contestants}
        for contestant in contestants.values():
            await contestant.run(connections, 0.5)
        await asyncio.sleep(APPLY_SECONDS)
        for _ in range(self.few_rounds if is_brief else self.rounds):
            for name, contestant in contestants.items():
                rounds[name].append(await contestant.run(connections, self.seconds))
                if not isinstance(contestant.server, Server):
                    await asyncio.sleep(APPLY_SECONDS)
        print_rounds(title, rounds)
        return rounds


async def start(field):
    seconds, memory = {"gateway": [], "LiteLLM": []}, {"gateway": [], "LiteLLM": []}
    with field.new_firm("start") as firm:
        servers = {"gateway": firm.start(), "LiteLLM": field.litellm}
        for _ in range(field.few_rounds):
            for name, server in servers.items():
                server.stop()
                began = time.perf_counter()
                server.start()
                seconds[name].append(time.perf_counter() - began)
            await asyncio.sleep(2)
            for name, server in servers.items():
                memory[name].append(load.resident_mib(server.process.pid))
    for name in seconds:
        print(f"{name}: ready in {spread(seconds[name], '.2f')} s; idle at {spread(memory[name])} MiB")
    for title, figures, bound in (("idle memory", memory, 0.5), ("time to ready", seconds, 0.25)):
        shares = [ours / theirs for ours, theirs in zip(*figures.values(), strict=True)]
        field.targets.at_most(f"{title}, of LiteLLM's", shares, bound)

    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    imports = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "typer" in loaded
    field.targets.at_most("DuckDB and SDKs that --help loads", [len(loaded & {"duckdb", "a2a", "mcp"})], 0)


async def throughput(field):
    """The tool and the agent are one process, and their calls have one size."""
    tools = {f"tools/call, {each}": ToolContestant(field.firm, each) for each in (mcp.MODERN, mcp.WITH_HANDSHAKE[0])}
    with_proofs = replace(field.gateway, logins=lambda: field.firm.proofs(int(3000 * field.seconds)))
    contestants = (
        {"own pass-through": Contestant(field.pass_through, "/")} | field.rivals | tools | {"DPoP": with_proofs}
    )
    rounds = await field.alternate("SendMessage and tools/call, 32 connections", contestants, CONNECTIONS)

    def require(title, one, other, bound):
        field.targets.at_least(title, ratios(rounds[one], rounds[other], "rate"), bound)

    for title, name in (("SendMessage", "gateway"), *zip(tools, tools, strict=True)):
        require(f"{title}, of the baseline's rate", name, "baseline", 0.4)
        require(f"{title}, times LiteLLM's rate", name, "LiteLLM", 20)
    for name in tools:
        require(f"{name}, of SendMessage's rate", name, "gateway", 1)
    require("SendMessage with DPoP, of its rate with bearer tokens", "DPoP", "gateway", 0.7)
    shares = ratios(rounds["gateway"], rounds["own pass-through"], "rate")
    print(f"SendMessage, of the rate of a pass-through on the gateway's own HTTP: {spread(shares, '.2f')}")
    for name, contestant in field.rivals.items():
        print(f"{name}: peak resident {load.resident_mib(contestant.pid, 'VmHWM'):.0f} MiB")


async def latency(field):
    rounds = await field.alternate("SendMessage, 1 connection", field.rivals, 1)
    slower = ratios(rounds["gateway"], rounds["baseline"], "median_ms")
    field.targets.at_most("median latency, times the baseline's", slower, 4)


async def records(field):
    contestants = {
        "mutex and commit": Contestant(field.baseline, "/put", part=new_record),
        "gateway": Contestant(field.firm, STORE_PATH, field.firm.bearers, new_record),
    }
    rounds = await field.alternate("records.put of new keys, 32 callers", contestants, CONNECTIONS)
    field.targets.at_least("records.put, times a commit a call", ratios(*reversed(rounds.values()), "rate"), 3)


async def upkeep(field):
    """On the store that the earlier measures filled, so there is something to checkpoint and copy."""
    rounds, firm = {"quiet": [], "checkpoints, snapshots": []}, field.firm
    for _ in range(field.few_rounds):
        for name, commits in zip(rounds, (1_000_000, 2), strict=True):
            firm.stop()
            firm.configure(store={"checkpoint_commits": commits})
            firm.start()
            await field.gateway.run(CONNECTIONS, 0.5)
            running = asyncio.create_task(field.gateway.run(CONNECTIONS, 2 * field.seconds))
            while name != "quiet" and not running.done():
                await asyncio.to_thread(firm.snapshot)
            rounds[name].append(await running)
    print_rounds("SendMessage, 32 connections: a checkpoint a second, and one snapshot after another", rounds)
    print(f"the database has {firm.cli('store', 'status', '--json').json['database_bytes'] / 2**20:.0f} MiB")
    field.targets.at_most("p99 during upkeep, times the quiet p99", ratios(*reversed(rounds.values()), "p99_ms"), 3)
    firm.stop()
    firm.configure(store={"checkpoint_commits": StoreSettings().checkpoint_commits})
    firm.start()


async def scale(field):
    with field.new_firm("large", clients=10_000, rules=1000) as large, field.new_firm("small") as small:
        ours = {"10 and 10": small.start(), "1,000 and 10,000": large.start()}
        contestants = {name: Contestant(firm, AGENT_PATH, firm.bearers) for name, firm in ours.items()}
        calls = await _first_and_later_calls(large, field.rounds)
        print_rounds("10,000 clients with new tokens, 32 connections", calls)
        rounds = await field.alternate("Rules and clients, every client in turn", contestants, CONNECTIONS)
        print(f"resident with 10,000: {load.resident_mib(large.process.pid):.0f} MiB")
    field.targets.at_least(
        "1,000 rules and 10,000 clients, of 10 of each", ratios(*reversed(rounds.values()), "rate"), 0.8
    )
    field.targets.at_least("first call with a new token, of a later call's rate", ratios(*calls.values(), "rate"), 0.75)


async def _first_and_later_calls(firm, count):
    """Each round has clients of its own, so that nothing about a client is cached before its first call."""
    logins, rounds = firm.bearers(), {"first call": [], "later call": []}
    for _ in range(count):
        group = list(itertools.islice(logins, len(firm.secrets) // count))
        for each in rounds.values():
            await asyncio.sleep(APPLY_SECONDS)
            each.append(await Contestant(firm, AGENT_PATH, group.copy).run(CONNECTIONS, 300))
    return rounds


async def stuck(field):
    """The other agent is a stopped process, so its calls are accepted and never answered."""
    rounds = {"alone": [], "beside them": []}
    with field.new_firm("stuck") as firm, field.new_upstream().start() as other:
        await asyncio.to_thread(firm.add_agent, other, name="stuck")
        firm.write_rules('permit (principal is Client, action, resource == Agent::"stuck");', "stuck")
        healthy = Contestant(firm.start(), AGENT_PATH, firm.bearers)
        waiting = replace(healthy, path="/agents/stuck/")
        await healthy.run(CONNECTIONS, 1)
        await waiting.run(1, 0.1)
        for _ in range(field.rounds):
            rounds["alone"].append(await healthy.run(CONNECTIONS, field.seconds))
            other.process.send_signal(signal.SIGSTOP)
            calls = asyncio.create_task(waiting.run(STUCK_CALLS, 0.1))
            await asyncio.sleep(2)
            rounds["beside them"].append(await healthy.run(CONNECTIONS, field.seconds))
            assert not calls.done()
            other.process.send_signal(signal.SIGCONT)
            await calls
    print_rounds(f"SendMessage, 32 connections, and {STUCK_CALLS} calls stuck at another agent", rounds)
    field.targets.at_least(
        "throughput beside a stuck agent, of that alone", ratios(*reversed(rounds.values()), "rate"), 0.9
    )


async def sizes(field):
    """The agent answers with as much. A new process has each round, since memory once used is not all given back."""
    seconds, memory, beside = {1: [], 10: []}, {1: [], 10: []}, []
    for number, size in itertools.product(range(field.few_rounds), (1, 10)):
        with field.new_firm(f"sizes-{number}-{size}") as firm:
            small = Contestant(firm.start(), AGENT_PATH, firm.bearers)
            large = replace(small, part=lambda: {"text": load.prose(size * MB)})  # noqa: B023
            await small.run(1, 1)
            load.forget_peak(small.pid)
            before = load.resident_mib(small.pid)
            seconds[size].append((await large.run(1, 1)).median_ms)
            memory[size].append(load.resident_mib(small.pid, "VmHWM") - before)
            if size == 10:
                beside.append((await asyncio.gather(small.run(1, 2), large.run(1, 2)))[0])
    for size in seconds:
        print(f"{size} MB each way: {spread(seconds[size])} ms; {spread(memory[size])} MiB more at the peak")
    print_rounds("SendMessage, 1 connection, beside one 10 MB message after another", {"gateway": beside})
    for title, figures in (("time", seconds), ("memory", memory)):
        growth = [large / small / 10 for small, large in zip(*figures.values(), strict=True)]
        field.targets.at_most(f"{title} for each MB at 10 MB, times that at 1 MB", growth, 1.5)
    field.targets.at_most("p99 of small calls beside them, in seconds", [each.p99_ms / 1000 for each in beside], 1)


async def streams(field):
    kilobytes = []
    for number in range(field.few_rounds):
        with field.new_firm(f"streams-{number}") as firm:
            contestant = Contestant(firm.start(), AGENT_PATH, firm.bearers)
            await contestant.run(1, 1)
            before, opened = load.resident_mib(contestant.pid), []
            holding = replace(contestant, part=lambda: {"text": HOLD + SMALL["text"]})
            for content in itertools.islice(holding.requests("SendStreamingMessage"), STREAMS):
                opened.append(await load.Connection.to(firm.port))
                await opened[-1].ask(content, streams=True)
            cpu_before = load.cpu_seconds(contestant.pid)
            await asyncio.sleep(2)
            busy = (load.cpu_seconds(contestant.pid) - cpu_before) / 2
            assert not any(each.transport.is_closing() for each in opened)
            kilobytes.append((load.resident_mib(contestant.pid) - before) * 2**20 / 1000 / STREAMS)
            for each in opened:
                each.transport.close()
    print(f"\n{STREAMS} open streams: {spread(kilobytes)} KB each; watching over them takes {busy:.0%} of a core")
    field.targets.at_most("KB for each of 2,000 open streams", kilobytes, 100)


MEASURES = (start, throughput, latency, records, upkeep, scale, stuck, sizes, streams, profile)
