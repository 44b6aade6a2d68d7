"""The store at a million records, through a real gateway. Run it with `make bench-store`; it needs Linux's /proc."""

import asyncio
import os
import random
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from a2a_gateway.app import rebuilder_for
from a2a_gateway.audit.records import Record, audit_row
from a2a_gateway.config.home import Home
from a2a_gateway.config.settings import StoreSettings
from a2a_gateway.store.store import open_store
from tests.harness.gateway import Gateway
from tests.harness.store import record_row

SMALL, LARGE = 10_000, int(os.environ.get("BENCH_ROWS", "1000000"))
MIB = 2**20
ROUNDS, READS = 5, 400


async def fill(home, count):
    """Through the store's own writer: each record with a 200-byte value, and an audit record of its own."""
    async with open_store(rebuilder_for(Home(home), StoreSettings())) as store:
        for first in range(0, count, 5000):
            rows = [record_row(key) for key in range(first, first + 5000)]
            record = {"principal": 'Client::"a"', "action": "records.put", "resource": 'Collection::"default/c"'}
            rows += [audit_row(Record(kind="decision", outcome="allow", **record), store.epoch.id) for _ in rows]
            await store.append(*rows)
            await store.follower.catch_up()


def prepare(stack, folder, count):
    gateway = stack.enter_context(Gateway(folder / str(count)))
    gateway.write_rules("permit (principal is Client, action, resource);")
    caller = gateway.add_client("--rate", "0")
    asyncio.run(fill(gateway.home, count))
    gateway.start()
    assert gateway.cli("store", "snapshot").code == 0
    return caller


def seconds_for(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def read(caller, count, chooser):
    return seconds_for(lambda: caller.skill("records.get", collection="c", key=str(chooser.randrange(count))))


def write_for_a_while(caller, chooser):
    keys = [str(chooser.randrange(LARGE)) for _ in range(400)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: caller.skill("records.put", collection="c", key=key, value=1), keys))


def spread(values, scale, unit):
    low, middle, high = (scale * pick(values) for pick in (min, statistics.median, max))
    return f"{middle:.2f} {unit} ({low:.2f} to {high:.2f})"


def peak_mib(gateway):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]) // 1024


def compare_reads(small, large, chooser):
    medians = {SMALL: [], LARGE: []}
    for _ in range(ROUNDS):
        for caller, count in ((small, SMALL), (large, LARGE)):
            medians[count].append(statistics.median(read(caller, count, chooser) for _ in range(READS)))
    for count, values in medians.items():
        print(f"records.get at {count:,} records: {spread(values, 1000, 'ms')}")
    return statistics.median(medians[LARGE]) / statistics.median(medians[SMALL])


def compare_starts(caller, chooser):
    gateway, clean, crashed = caller.gateway, [], []
    for _ in range(ROUNDS):
        gateway.stop()
        clean.append(seconds_for(gateway.start))
        write_for_a_while(caller, chooser)
        gateway.kill()
        crashed.append(seconds_for(gateway.start))
    print(f"clean start: {spread(clean, 1, 's')}\nstart after kill -9: {spread(crashed, 1, 's')}")
    return statistics.median(crashed) / statistics.median(clean)


def measure_memory(caller, chooser):
    gateway = caller.gateway
    for limit in (128, 256, 512):
        gateway.kill()
        gateway.configure(store={"memory_bytes": limit * MIB})
        caller = gateway.start() and caller.with_token()
        for _ in range(2000):
            read(caller, LARGE, chooser)
        write_for_a_while(caller, chooser)
        took = {command: seconds_for(lambda: check(gateway, command)) for command in ("store snapshot", "audit verify")}  # noqa: B023
        timings = ", ".join(f"{command} {seconds:.1f} s" for command, seconds in took.items())
        print(f"memory_bytes {limit} MiB: peak resident {peak_mib(gateway)} MiB; {timings}")


def check(gateway, command):
    outcome = gateway.cli(*command.split())
    assert outcome.code == 0, outcome.err


def main():
    chooser = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        small, large = (prepare(stack, Path(folder), count) for count in (SMALL, LARGE))
        sizes = large.gateway.cli("store", "status", "--json").json
        print(f"database {sizes['database_bytes'] // MIB} MiB, journal {sizes['journal_bytes'] // MIB} MiB")
        reads = compare_reads(small.with_token(), large, chooser)
        print(f"at {SMALL:,} records: peak resident {peak_mib(small.gateway)} MiB")
        small.gateway.stop()
        starts = compare_starts(large, chooser)
        measure_memory(large, chooser)
    print(f"read ratio {reads:.2f} (aim: 2 or less); start ratio {starts:.2f} (aim: 5 or less)")
    sys.exit(reads > 2 or starts > 5)


if __name__ == "__main__":
    main()
