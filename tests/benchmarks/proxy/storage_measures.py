"""One caller that writes all it can, and one that fills the disk."""

import asyncio
import random
import time
from collections import Counter

from a2a_gateway.config.limits import MIB
from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.bystander import bystander
from tests.benchmarks.proxy.contestants import STORE_PATH
from tests.harness.disk import SmallDisk, used_by

_CONNECTIONS = 8
_WORDS = ["".join(random.Random(number).choices("abcdefghijklmnopqrstuvwxyz", k=7)) for number in range(50_000)]


def _write(key):
    """Of 1 MB that does not compress well."""
    return {"collection": "quotes", "key": key, "value": " ".join(random.choices(_WORDS, k=125_000))}


async def _flood(firm, login, part, until):
    """Returns how often each answer came: `ok`, or the HTTP status of a refusal."""
    answers = Counter()

    async def keep_writing():
        connection = await load.Connection.to(firm.port)
        while not until(answers):
            try:
                await connection.ask(load.request(STORE_PATH, login, {"data": part()}))
                answers["ok"] += 1
            except RuntimeError:
                answers["DISK_FULL" if b"DISK_FULL" in connection.body else connection.status] += 1
        connection.transport.close()

    await load.together(keep_writing, _CONNECTIONS)
    return answers


def _put():
    return {"skill": "records.put", "input": _write(f"large-{random.randrange(_CONNECTIONS)}")}


def _after(seconds):
    end = time.monotonic() + seconds
    return lambda _: time.monotonic() >= end


async def large_writes(field):
    with field.new_firm("large-writes") as firm:
        login, data = firm.start().add_default_client("writer"), firm.home / "data"
        async with bystander(firm) as calls:
            before, began = used_by(data), time.monotonic()
            answers = await _flood(firm, login, _put, _after(60))
            growth = (used_by(data) - before) / MIB * 60 / (time.monotonic() - began)
    print(f"\n8 connections put 1 MB values: {dict(answers)}, {growth:.0f} MiB of disk a minute; {calls}")
    field.targets.at_most("% of others' calls refused beside 1 MB writes", [calls.failed_percent], 0)
    field.targets.at_most("Refusals of that writer, who is to be slowed", [answers.total() - answers["ok"]], 0)
    field.targets.at_most("MiB of disk a minute that it takes", [growth], 500)


async def unlimited_writes(field):
    """Only its share of the queue holds this one back."""
    with field.new_firm("unlimited-writes") as firm:
        lifted = ("--group", "g0", "--rate", "0", "--quota", "0", "--write-rate", "0")
        writer = await asyncio.to_thread(firm.start().add_client, *lifted)
        commit = {"skill": "records.commit", "input": {"writes": [_write(f"large-{n}") for n in range(15)]}}
        async with bystander(firm) as calls:
            login = f"Authorization: Bearer {writer.token}\r\n"
            answers = await _flood(firm, login, lambda: commit, _after(10))
    print(f"\n8 connections with no limits make 15 MB commits: {dict(answers)}; {calls}")
    field.targets.at_most("% of others' calls refused beside unlimited commits", [calls.failed_percent], 0)


async def full_disk(field):
    """A writer fills a disk of 256 MiB as far as it can, and another program then takes what callers have left."""
    with field.new_firm("full-disk") as firm:
        disk, gives_up = SmallDisk(firm, 256 * MIB), _after(50)
        login = firm.start().add_default_client("writer")
        async with bystander(firm) as calls:
            answers = await _flood(firm, login, _put, lambda so_far: so_far["DISK_FULL"] >= 40 or gives_up(so_far))
        left = disk.free
        while (await _admin(firm, "status", "--json")).json["store"]["disk"]["state"] != "admins_only":
            disk.leave_free(disk.free - 4 * MIB)
        commands = [
            ("status",),
            ("lock", "add", "client:writer", "--reason", "It filled the disk."),
            ("audit", "tail"),
            ("store", "purge", "quotes", "large-0"),
        ]
        failed = [outcome.err for command in commands if (outcome := await _admin(firm, *command)).code]
    print(
        f"\nA writer fills 256 MiB: {dict(answers)}, {left / MIB:.0f} MiB left; {calls}; the admin's errors: {failed}"
    )
    field.targets.at_least("Refusals of the writer that fills the disk", [answers["DISK_FULL"]], 1)
    field.targets.at_most("% of others' calls refused beside it", [calls.failed_percent], 0)
    field.targets.at_most("Of status, lock, audit tail and purge, those that fail", [len(failed)], 0)


async def _admin(firm, *command):
    return await asyncio.to_thread(firm.cli, *command)


MEASURES = (large_writes, unlimited_writes, full_disk)
