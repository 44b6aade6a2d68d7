"""A mixed load with failing upstreams, reloads and key rotation, on loopback. It reads /proc, so it needs Linux."""

import argparse
import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

from tests.abuse.capped import RULES
from tests.abuse.usage import MIB, descriptors, status
from tests.harness.gateway import Gateway
from tests.soak import probed, verdicts
from tests.soak.chores import Chores
from tests.soak.load import TOKEN_SECONDS, Load
from tests.soak.upstreams import Upstream

RATE = 100
SILENCE_SECONDS, DRAIN_SECONDS = 15, 10  # So some calls are still stuck when the drain is over.
EXIT_SECONDS = DRAIN_SECONDS + 10
SETTINGS = {
    "limits": {
        "access_token_seconds": TOKEN_SECONDS,
        "upstream_silence_seconds": SILENCE_SECONDS,
        "drain_seconds": DRAIN_SECONDS,
        "card_refresh_seconds": 20,
    },
    "store": {"memory_bytes": 128 * MIB},
}


def register(gateway, upstreams):
    gateway.write_rules(RULES)
    for name, upstream in upstreams.items():
        gateway.add_agent(upstream, name=name)
    for name, upstream in (("kit", upstreams["healthy"]), ("failing-kit", upstreams["failing"])):
        assert gateway.cli("tool", "add", name, upstream.url, "--json").json
    return gateway.add_client("--group", "users"), gateway.add_client()


async def watch(gateway, seconds):
    pid, samples, duckdb_bytes, began = gateway.process.pid, [], 0, time.monotonic()
    print("minute  resident MiB (median, most)  DuckDB's MiB  Python blocks (fewest)  descriptors, threads (most)")
    for minute, start in enumerate(range(0, seconds, 60), 1):
        for second in range(start + 1, min(start + 60, seconds) + 1):
            await asyncio.sleep(began + second - time.monotonic())
            used, blocks = json.loads((gateway.home / probed.FILE).read_text())
            duckdb_bytes, threads = max(duckdb_bytes, used), status(pid, "Threads")
            samples.append(verdicts.Sample(status(pid, "VmRSS"), duckdb_bytes, blocks, descriptors(pid), threads))
        resident, _, blocks, files, threads = zip(*map(astuple, samples[start:]), strict=True)
        sizes = f"{statistics.median(resident) / MIB:18.1f} {max(resident) / MIB:8.1f}  {duckdb_bytes / MIB:12.1f}"
        print(f"{minute:6}  {sizes}  {min(blocks):22}  {max(files):11}  {max(threads):7}", flush=True)
    return samples


async def descriptors_at_rest(pid):
    """The fewest in the time that it takes pooled sockets to be closed."""
    counts = []
    for _ in range(48):
        await asyncio.sleep(0.25)
        counts.append(descriptors(pid))
    return min(counts)


async def stop_under_load(gateway, load):
    running = asyncio.create_task(load.run(5, RATE))
    await asyncio.sleep(3)
    load.is_stopping, began = True, time.monotonic()
    gateway.process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        await asyncio.to_thread(gateway.process.wait, EXIT_SECONDS)
    code, seconds = gateway.process.poll(), time.monotonic() - began
    gateway.kill()
    await running
    return code == 0, f"SIGTERM under load: exit code {code} after {seconds:.1f} s (at most {EXIT_SECONDS})"


async def soak(gateway, seconds):
    upstreams = {name: Upstream() for name in ("healthy", "failing", "stuck")}
    for upstream in upstreams.values():
        await upstream.start()
    load = Load(gateway, *await asyncio.to_thread(register, gateway, upstreams))
    pid, chores = (await asyncio.to_thread(gateway.start)).process.pid, Chores(gateway, upstreams["failing"])
    await load.run(2, RATE)  # So that what is opened on first use is open.
    idle = await descriptors_at_rest(pid)
    samples, *_ = await asyncio.gather(watch(gateway, seconds), load.run(seconds, RATE), chores.run(seconds))
    afterwards = await descriptors_at_rest(pid)
    stopped = await stop_under_load(gateway, load)
    for upstream in upstreams.values():
        await upstream.stop()
    print("Meanwhile:", ", ".join(f"{count} x {chore}" for chore, count in chores.done.items()))
    return load.ledger, [
        verdicts.memory_is_flat(samples),
        verdicts.objects_are_flat(samples),
        (afterwards <= idle, f"descriptors at rest: {idle} before, {afterwards} after"),
        stopped,
    ]


def judge_the_log(gateway, ledger):
    verified, export = gateway.cli("audit", "verify"), gateway.home / "audit.jsonl"
    exported = gateway.start().cli("audit", "export", export)
    assert exported.code == 0, exported.err
    gateway.stop()
    records = list(map(json.loads, export.read_bytes().splitlines()))
    own = [record for record in records if record["kind"] == "decision"][-1]
    assert own["auth_method"] == "private_key_jwt", own
    records.remove(own)  # The admin's export holds its own decision, and cannot hold its result.
    failures = gateway.log.count("Traceback")
    return [
        verdicts.each_decision_has_its_records(ledger, records),
        verdicts.strangers_are_all_counted(ledger, records),
        (verified.code == 0, "audit verify: " + " ".join((verified.out + verified.err).split())),
        (not failures, f"{failures} tracebacks in the gateway's log{gateway.log[-4000:] if failures else ''}"),
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    if (minutes := parser.parse_args().minutes) < 0.5:
        parser.error("--minutes must be 0.5 or more")
    with tempfile.TemporaryDirectory() as folder, Gateway(Path(folder), **SETTINGS) as gateway:
        gateway.program = [sys.executable, probed.__file__]
        ledger, seen = asyncio.run(soak(gateway, round(minutes * 60)))
        results = [verdicts.answers_were_as_expected(ledger), *seen, *judge_the_log(gateway, ledger)]
    cuts = statistics.quantiles(ledger.seconds["send"], n=100)
    print(f"Sends to the healthy agent: median {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms")
    for held, line in results:
        print("ok    " if held else "FAILED", line)
    return 0 if all(held for held, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
