"""Kills a real gateway under concurrent writers, damages its files, and checks what it acknowledged.

CRASH_KILLS sets the least number of kills and CRASH_SEED the seed. Every scenario runs at least once.
The seed fixes the order and the damage; where the writers are at each kill still varies.
"""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.harness import damage
from tests.harness.agents import task
from tests.harness.gateway import reason_of, result_of, wait_until
from tests.store.crash.launcher import crashing

HOLD_THE_LOCK = """
import duckdb, sys, time
held = duckdb.connect(sys.argv[1], read_only=True)
print(flush=True)
time.sleep(3)
"""
PARTS = "abc"
# Small, so that checkpoints, snapshots, pruning and new segments all happen between kills.
BUSY_STORE = {"checkpoint_commits": 6, "snapshot_seconds": 1.5, "segment_bytes": 100_000, "lock_wait_seconds": 30}


def has_stopped(pid):
    """On Linux each thread stops by itself, once its system call has returned."""
    try:
        return all(each.read_text().rpartition(")")[2][1] == "T" for each in Path(f"/proc/{pid}/task").glob("*/stat"))
    except (FileNotFoundError, ProcessLookupError):  # A thread has just ended.
        return False


class Writer:
    """Each commit sets three records to the next number, so a lost, doubled or half commit shows."""

    def __init__(self, caller, name):
        self.caller, self.name, self.acknowledged, self.decisions = caller, name, 0, []

    def commit(self):
        number = self.acknowledged + 1
        writes = [{"collection": self.name, "key": part, "value": number, "if_version": number - 1} for part in PARTS]
        # The id repeats if the last attempt got no answer, so that attempt counts exactly once.
        response = self.caller.try_skill("records.commit", f"{self.name}-{number}", writes=writes)
        assert result_of(response)["message"]["parts"][0]["data"] == {"versions": [number] * len(PARTS)}
        self.acknowledged = number
        self.decisions.append(response.headers["Decision-Id"])

    def write_until_the_kill(self):
        try:
            for _ in range(20_000):
                self.commit()
        except httpx.TransportError:
            return
        raise AssertionError("the gateway was never killed")

    def check(self):
        listed = self.caller.skill("records.list", collection=self.name)["records"]
        found = [self.caller.skill("records.get", collection=self.name, key=part)["value"] for part in PARTS]
        assert found == [record["version"] for record in listed] == [found[0]] * len(PARTS), "half a commit"
        assert found[0] - self.acknowledged in (0, 1), "an acknowledged write is lost"


class Tasks:
    """Tasks whose owner the gateway has acknowledged. Each check reads them by key."""

    def __init__(self, gateway, agent, owner):
        self.agent, self.owner, self.stranger = gateway.add_agent(agent), owner, gateway.add_client("--group", "users")
        self.ids, self.offered = [], None
        agent.script = self._answer

    def _answer(self, call):
        if call["method"] == "GetTask":
            return task(id=call["params"]["id"], contextId=call["params"]["id"])
        return {"task": task(id=self.offered, contextId=self.offered)}

    def add(self):
        self.offered = str(uuid.uuid4())
        self.ids.append(result_of(self.owner.send(self.agent))["task"]["id"])

    def check(self):
        for task_id in dict.fromkeys([*self.ids[:2], *self.ids[-6:]]):
            assert reason_of(self.stranger.rpc(self.agent, "GetTask", {"id": task_id})) == "TASK_NOT_FOUND"
            self.offered = task_id  # If it seemed to have no owner, this would make it the stranger's.
            assert reason_of(self.stranger.send(self.agent)) == "INVALID_AGENT_RESPONSE"
            assert result_of(self.owner.rpc(self.agent, "GetTask", {"id": task_id}))["id"] == task_id
        assert reason_of(self.owner.rpc(self.agent, "GetTask", {"id": "never made"})) == "TASK_NOT_FOUND"


class Ordeal:
    def __init__(self, gateway, agent, seed):
        self.gateway, self.data, self.random = gateway, gateway.home / "data", random.Random(seed)
        self.ledger = gateway.home / "ledger"
        self.machine = {"boot": 1, "migrations": 0, "ledger": str(self.ledger)}
        self.tally = Counter()
        caller = gateway.add_client("--group", "users", "--rate", "0")
        self.writers = [Writer(caller, f"writer{number}") for number in range(4)]
        self.tasks = Tasks(gateway, agent, caller)
        self.start()
        self.tasks.add()
        for writer in self.writers:
            writer.commit()
        gateway.stop()  # So that DuckDB's file has rows to damage.

    def start(self, **plan):
        crashing(self.gateway, **self.machine, **plan).start()
        self.watermark_at_start = (self.data / "acknowledged").read_bytes()

    def kill_under_load(self, when=None, **plan):
        """By the plan from inside, or else from here: at a random moment, once `when` holds."""
        self.start(**plan)
        with ThreadPoolExecutor(len(self.writers)) as pool:
            try:
                for writer in self.writers:
                    writer.check()
                    writer.commit()
            except httpx.TransportError:
                assert plan
            writing = [pool.submit(writer.write_until_the_kill) for writer in self.writers]
            try:
                if not plan:
                    time.sleep(self.random.uniform(0.1, 1.2))
                    wait_until(lambda: self._freeze_if(when))
                    self.gateway.kill()
                assert self.gateway.process.wait(60) == -signal.SIGKILL
            finally:
                self.gateway.kill()
            for each in writing:
                each.result()
        self.tally["kills"] += 1

    def _freeze_if(self, condition):
        self.gateway.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: has_stopped(self.gateway.process.pid))
        if condition is None or condition():
            return True
        self.gateway.process.send_signal(signal.SIGCONT)
        return False

    def kill_at_start(self, phase, most_steps, most_seconds):
        plan = {"kill_in": phase} | self._moment(most_steps, most_seconds)
        assert crashing(self.gateway, **self.machine, **plan).run_to_death("serve")
        self.tally["kills"] += 1

    def _moment(self, most_steps, most_seconds):
        if self.random.random() < 0.5:
            return {"steps": self.random.randrange(most_steps)}
        return {"seconds": self.random.uniform(0, most_seconds)}

    def wal_fault(self, fault):
        self.kill_under_load(when=lambda: damage.wal(self.data).exists() and damage.wal(self.data).stat().st_size > 500)
        fault(self.data, self.random)

    def main_fault(self, fault):
        self.kill_under_load()
        fault(self.data, self.random)

    def index_fault(self, fault):
        """After a kill or after a clean stop, which a start trusts more."""
        self.kill_under_load()
        self.start()
        self.write_and_stop()
        fault(self.data, self.random)
        self.start()
        self.check_by_key()

    def index_rollback(self):
        """To an index that is whole, and lacks the newest owner and versions."""
        self.start()
        self.write_and_stop()
        old = shutil.copytree(self.data / "keys", self.gateway.home / "old-keys")

        def roll_back(data, _):
            shutil.rmtree(data / "keys")
            old.rename(data / "keys")

        self.index_fault(roll_back)

    def write_and_stop(self):
        self.tasks.add()
        for writer in self.writers:
            writer.commit()
        if self.random.random() < 0.5:
            self.gateway.stop()
        else:
            self.writers[0].check()  # Its listing waits for the applier, so the rows reach the index too.
            self.gateway.kill()
            self.tally["kills"] += 1

    def check_by_key(self):
        self.tasks.check()
        for writer in self.writers:
            writer.check()
            version = self.random.randint(1, writer.acknowledged)
            read = {"collection": writer.name, "key": PARTS[0]}
            assert writer.caller.skill("records.get", **read, version=version)["value"] == version
            assert reason_of(writer.caller.try_skill("records.get", **read | {"key": "absent"})) == "RECORD_NOT_FOUND"

    def held_lock(self):
        self.kill_under_load()
        with subprocess.Popen(
            [sys.executable, "-c", HOLD_THE_LOCK, damage.main(self.data)], stdout=subprocess.PIPE
        ) as holder:
            holder.stdout.readline()
            self.kill_under_load()

    def power_loss(self):
        """Between a frame's write and its sync. What was not synced is cut off or left as zeros."""
        self.kill_under_load(kill_in="journal sync", steps=0, skip=self.random.randrange(40, 200))
        synced = dict(map(int, line.split()) for line in self.ledger.read_text().splitlines())
        segment = damage.newest(self.data / "journal")
        content, safe = segment.read_bytes(), synced[segment.stat().st_ino]
        kept = self.random.randrange(safe, len(content))
        segment.write_bytes(content[:kept] + bytes(self.random.choice([0, len(content) - kept])))
        self.tally["unsynced bytes cut off"] += len(content) - kept
        (self.data / "acknowledged").write_bytes(self.watermark_at_start)
        self.machine["boot"] += 1

    def kill_in_recovery(self):
        self.main_fault(self.random.choice(list(damage.MAIN_FAULTS.values())))
        self.kill_at_start("recovery", 70, 0.6)

    def kill_in_snapshot(self):
        self.kill_under_load(kill_in="snapshot", **self._moment(40, 0.4))

    def kill_in_migration(self):
        self.kill_under_load()
        self.machine["migrations"] += 1
        self.kill_at_start("migration", 14, 0.5)

    def scenarios(self):
        return {
            "plain kill": self.kill_under_load,
            **{name: lambda fault=fault: self.wal_fault(fault) for name, fault in damage.WAL_FAULTS.items()},
            **{name: lambda fault=fault: self.main_fault(fault) for name, fault in damage.MAIN_FAULTS.items()},
            **{name: lambda fault=fault: self.index_fault(fault) for name, fault in damage.INDEX_FAULTS.items()},
            "key index rolled back": self.index_rollback,
            "lock held": self.held_lock,
            "power loss": self.power_loss,
            "kill in recovery": self.kill_in_recovery,
            "kill in snapshot": self.kill_in_snapshot,
            "kill in migration": self.kill_in_migration,
        }

    def check_everything(self):
        self.start()
        gateway, home = self.gateway, self.gateway.home
        self.check_by_key()
        for writer in self.writers:
            writer.check()
            writer.commit()
        assert gateway.cli("store", "export", home / "records.jsonl", "--history").code == 0
        lines = map(json.loads, (home / "records.jsonl").read_text().splitlines())
        assert sorted((line["collection"], line["key"], line["version"], line["value"]) for line in lines) == [
            (writer.name, part, number, number)
            for writer in self.writers
            for part in PARTS
            for number in range(1, writer.acknowledged + 1)
        ]
        assert gateway.cli("audit", "export", home / "audit.jsonl").code == 0
        records = [json.loads(line) for line in (home / "audit.jsonl").read_text().splitlines()]
        results = {record["id"] for record in records if (record["kind"], record["outcome"]) == ("result", "ok")}
        assert {decision for writer in self.writers for decision in writer.decisions} <= results
        assert gateway.cli("audit", "verify", "--json").json["ok"]
        assert gateway.cli("store", "verify", "--json").json["ok"]
        assert "Traceback" not in gateway.log
        self.tally["acknowledged commits"] = sum(writer.acknowledged for writer in self.writers)


def test_no_acknowledged_write_is_lost_and_no_commit_is_half_done(stopped, own_agent):
    stopped.configure(store=BUSY_STORE, audit={"checkpoint_seconds": 0.5})
    ordeal = Ordeal(stopped, own_agent, int(os.environ.get("CRASH_SEED", "1")))
    scenarios = list(ordeal.scenarios().items())
    for number in itertools.count():
        if number % len(scenarios) == 0:
            ordeal.random.shuffle(scenarios)
        if number >= len(scenarios) and ordeal.tally["kills"] >= int(os.environ.get("CRASH_KILLS", "0")):
            break
        name, run = scenarios[number % len(scenarios)]
        run()
        ordeal.tally[name] += 1
    ordeal.check_everything()
    print("\n" + "\n".join(f"{count:>8}  {name}" for name, count in sorted(ordeal.tally.items())))
