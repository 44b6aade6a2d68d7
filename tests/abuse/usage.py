"""What a process uses, as Linux tells it."""

import os
from pathlib import Path

MIB = 2**20


def status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    value, *unit = next(line for line in lines if line.startswith(f"{field}:")).split()[1:]
    return int(value) * (1024 if unit else 1)


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
