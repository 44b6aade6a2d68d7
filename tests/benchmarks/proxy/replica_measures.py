"""What a journal in PostgreSQL costs: the replica that serves a call, each other replica, and the database."""

import asyncio
import itertools
import statistics
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.contestants import AGENT_PATH, STORE_PATH, Contestant, new_record
from tests.benchmarks.proxy.measures import CONNECTIONS
from tests.benchmarks.proxy.report import ratios, spread
from tests.harness.cluster import Cluster
from tests.harness.postgres import Postgres

_APPLY_SECONDS = 1  # A replica applies a round's last frames after the round.


async def replicas(field):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        embedded, first = (stack.enter_context(field.new_firm(name)) for name in ("embedded", "replica-1"))
        cluster = stack.enter_context(await asyncio.to_thread(Cluster, first, postgres.url(), size=3))
        alone, shared = _calls_to(embedded.start()), _calls_to(first.start())
        for name in alone:
            contestants = {"embedded": alone[name], "one replica": shared[name]}
            rounds = await field.alternate(f"{name}, 32 connections", contestants, CONNECTIONS, is_brief=True)
            shares = ratios(rounds["one replica"], rounds["embedded"], "rate")
            field.targets.at_least(f"{name} on PostgreSQL, of the embedded store's", shares, 0.7)
        contestants = {"embedded": alone["SendMessage"], "one replica": shared["SendMessage"]}
        await field.alternate("SendMessage, 1 connection", contestants, 1, is_brief=True)
        embedded.kill()

        for other in cluster.replicas[1:]:
            other.start()
        for name, contestant in shared.items():
            await _costs(field, name, contestant, cluster, postgres)
        await _contention(field, shared["records.put"], cluster, postgres)


def _calls_to(firm):
    send = Contestant(firm, AGENT_PATH, firm.bearers)
    return {"SendMessage": send, "records.put": replace(send, path=STORE_PATH, part=new_record)}


async def _costs(field, name, contestant, cluster, postgres):
    """Only the first of three replicas gets calls. The figures include what each process would use anyway."""
    own, other = (replica.process.pid for replica in cluster.replicas[:2])

    def used():
        return load.cpu_seconds(own), load.cpu_seconds(other), _postgres_cpu(postgres)

    costs = []
    for _ in range(field.few_rounds + 1):
        before, calls = used(), len((await contestant.run(CONNECTIONS, field.seconds)).latencies)
        await asyncio.sleep(_APPLY_SECONDS)
        costs.append([1e6 * (after - earlier) / calls for after, earlier in zip(used(), before, strict=True)])
    serving, following, database = zip(*costs[1:], strict=True)  # The first round only warms up.
    print(f"\n{name}, CPU µs a call: {spread(serving)} on the replica that serves it,")
    print(f"{spread(following)} on each other replica, and {spread(database)} in PostgreSQL")
    serve, follow = statistics.median(serving), statistics.median(following)
    rates = (f"{count}: {1e6 * count / (serve + (count - 1) * follow):.0f}" for count in (1, 2, 3, 5, 10))
    print(f"calls a second that this gives, by replicas with a core each: {', '.join(rates)}")


async def _contention(field, contestant, cluster, postgres):
    """Each replica gets an equal part of the connections. With few of them, a frame has few calls."""
    print(f"\nrecords.put on three replicas at once\n{'connections':<14}{'calls a second':<26}frames a second")
    for each in (1, CONNECTIONS // 3):
        calls, frames = [], []
        for _ in range(field.few_rounds):
            logins = list(itertools.islice(contestant.logins(), 10))
            requests = replace(contestant, logins=lambda logins=logins: itertools.cycle(logins)).requests()
            before, began = _last_frame(postgres), time.perf_counter()
            runs = (load.run(one.port, one.process.pid, requests, each, field.seconds) for one in cluster)
            calls.append(sum(measured.rate for measured in await asyncio.gather(*runs)))
            frames.append((_last_frame(postgres) - before) / (time.perf_counter() - began))
        print(f"{3 * each:<14}{spread(calls):<26}{spread(frames)}")


def _last_frame(postgres):
    return postgres.sql("postgres", "SELECT max(sequence) FROM gateway_frames")[0][0]


def _postgres_cpu(postgres):
    """Of the server's running processes, and of those that have ended."""
    pid = postgres.process.pid
    seconds = load.cpu_seconds(pid, with_ended_children=True)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                seconds += load.cpu_seconds(stat.parent.name)
    return seconds


MEASURES = (replicas,)
