"""One store that grows to 20 million keys with the least memory: `make bench-store`. It exits with 1 on a miss."""

import argparse
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.store.bare import MEMORY_BYTES, value_of
from tests.harness.gateway import PROGRAM, Gateway

SMALL = 10_000
ROUNDS, READS = 5, 400
MOST_START_SECONDS, MOST_MIB, MOST_READ_RATIO = 30, 500, 1.5


class GrowingStore(Gateway):
    def __init__(self, home):
        super().__init__(home, store={"memory_bytes": MEMORY_BYTES})
        self.write_rules("permit (principal is Client, action, resource);")
        self.caller, self.keys = self.add_client("--rate", "0"), 0

    def job(self, name, *arguments, **options):
        return subprocess.Popen([sys.executable, "-m", f"{__package__}.bare", name, self.home, *arguments], **options)

    def fill_and_kill(self, keys):
        """Returns the writer's peak memory."""
        with self.job("fill", str(self.keys), stdout=subprocess.PIPE) as writer:
            for line in writer.stdout:
                if (acknowledged := int(line)) >= keys:
                    break
            peak = peak_mib(writer.pid)
            writer.send_signal(signal.SIGKILL)
            self.keys = max([acknowledged, *map(int, writer.stdout)])
        assert self.keys >= keys, "the store stopped taking keys"
        return peak

    def read(self, key):
        began = time.perf_counter()
        assert self.caller.skill("records.get", collection="c", key=str(key))["value"] == value_of(key)
        return time.perf_counter() - began

    def median_read(self, chooser):
        self.caller = self.caller.with_token()
        return statistics.median(self.read(chooser.randrange(self.keys)) for _ in range(READS))

    def command(self, *arguments):
        """The seconds that it takes, and the gateway's peak memory meanwhile."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        began = time.perf_counter()
        subprocess.run([*PROGRAM, "-C", self.home, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began, peak_mib(self.process.pid)

    def bare(self, name):
        began, process = time.perf_counter(), self.job(name)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - began, usage.ru_maxrss // 1024


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def megabytes(path):
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file()) // 10**6


def measure(large, small, keys, chooser):
    """Prints one point of the curve, and returns whether it meets the targets."""
    began, earlier = time.perf_counter(), large.keys
    peaks = [large.fill_and_kill(keys)]
    rate, began = (large.keys - earlier) / (time.perf_counter() - began), time.perf_counter()
    large.start()
    ready = time.perf_counter() - began
    large.caller = large.caller.with_token()
    large.read(large.keys - 1)
    reads = [(large.median_read(chooser), small.median_read(chooser)) for _ in range(ROUNDS)]
    ratio = statistics.median(here / there for here, there in reads)
    here, there = (1000 * statistics.median(each) for each in zip(*reads, strict=True))
    peaks.append(peak_mib(large.process.pid))
    sizes = ", ".join(f"{name} {megabytes(large.home / 'data' / name)} MB" for name in ("store.duckdb", "keys"))
    print(f"{large.keys:,} keys: written at {rate:,.0f} a second, in {peaks[0]} MiB; {sizes}")
    print(f"  ready {ready:.1f} s after kill -9; {peaks[1]} MiB at the peak of the start and the reads")
    print(f"  a read takes {here:.2f} ms, against {there:.2f} ms at {SMALL:,}: {ratio:.2f}")
    large.caller.skill("records.put", collection="secrets", key="a", value=1)
    for command in ("store snapshot", "audit verify", "store purge secrets a"):
        seconds, peak = large.command(*command.split())
        print(f"  {command}: {seconds:.1f} s, {peak} MiB", flush=True)
        peaks.append(peak)
    large.stop()
    return ready <= MOST_START_SECONDS and max(peaks) < MOST_MIB and ratio <= MOST_READ_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[200_000, 2_000_000, 20_000_000])
    sizes, chooser = parser.parse_args().sizes, random.Random(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        GrowingStore(Path(folder) / "small") as small,
        GrowingStore(Path(folder) / "large") as large,
    ):
        small.fill_and_kill(SMALL)
        small.start()
        verdicts = [measure(large, small, keys, chooser) for keys in sizes]
        for job in ("migrate", "retain"):
            seconds, peak = large.bare(job)
            print(f"  {job}: {seconds:.1f} s, {peak} MiB", flush=True)
            verdicts.append(peak < MOST_MIB)
    print("every target is met" if all(verdicts) else "MISSED: see the figures above")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
