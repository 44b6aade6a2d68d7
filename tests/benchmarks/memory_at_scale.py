"""brief, search and compile at 10,000 and at 100,000 entries, through real gateways. Run by `make bench-memory`."""

import itertools
import random
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.harness.gateway import Gateway
from tests.harness.memory import Memory, admin, user
from tests.harness.work import Team

SIZES, ROUNDS, CALLS, SEED = (10_000, 100_000), 5, 40, 1
MOST_TIMES = 3
CURRENT_CLAIMS, AGENTS, LOGS_A_DAY, BATCH = 200, 20, 100, 5000
WORDS = [f"word{number}" for number in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
TAGS = [f"tag{number}" for number in range(200)]


def words(chance, count):
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=count))


def history(size, chance):
    """In each ten entries: seven logs, a lesson, and a claim with the conflict that ends an earlier one."""
    began, current = datetime.now(UTC) - timedelta(days=size / LOGS_A_DAY), []
    for number in range(size):
        when = (began + timedelta(days=number / LOGS_A_DAY)).isoformat()
        author = f"agent-{chance.randrange(AGENTS)}"
        entry = {
            "id": f"{chance.getrandbits(64):016x}",
            "kind": "observation",
            "happened_at": when,
            "text": words(chance, 12),
        }
        entry["provenance"] = {"author": author, "author_uid": author, "recorded_at": when, "trust": "authenticated"}
        if number % 10 == 0:
            yield entry | {"layer": "lesson", "correction": words(chance, 12), "tags": chance.sample(TAGS, 2)}
        elif number % 10 == 1:
            current.append(entry["id"])
            yield entry | {"layer": "knowledge", "topic": chance.choice(TAGS[:20])}
        elif number % 10 == 2 and len(current) > CURRENT_CLAIMS:
            old = current.pop(chance.randrange(CURRENT_CLAIMS))
            yield entry | {"id": f"{old}-end", "layer": "conflict", "about": old, "successor": current[-1]}
        else:
            yield entry | {"layer": "log", "done": [words(chance, 12), words(chance, 12)], "open": [words(chance, 8)]}


def prepare(stack, folder, size):
    gateway, chance = stack.enter_context(Gateway(folder / str(size))), random.Random(SEED)
    gateway.write_rules('permit (principal in Group::"users", action, resource in Agent::"store");')
    team = Team(gateway)
    memory, entries = Memory(user(gateway, team.project), "main"), history(size, chance)
    gateway.start().http.timeout = 300
    began = time.perf_counter()
    while batch := list(itertools.islice(entries, BATCH)):
        assert admin(gateway, "POST", "memory/import", project=team.project, entries=batch).json()["added"] == len(
            batch
        )
    print(f"{size:,} entries: imported in {time.perf_counter() - began:.1f} s")
    memory.declare_gap(since="2020-01-01", until="2020-01-02", reason="The agents were down.")
    item = team.new_item(requirement=words(chance, 100), tags=TAGS[:2])
    team.first.skill("work.checkpoint", **team.claim(team.first, item), summary=words(chance, 50))
    shutil.rmtree(gateway.home / "data/index", ignore_errors=True)
    print(f"{size:,} entries: the first search, which builds the index, {seconds_for(memory.found, 'word1'):.1f} s")

    def compile_packet():
        assert {"checkpoint", "lesson", "fact"} <= {
            each["type"] for each in memory.caller.skill("context.compile", item=item)["pieces"]
        }

    def brief():
        assert len(memory.section("knowledge", task=" ".join(chance.sample(TAGS, 3)))["entries"]) == CURRENT_CLAIMS

    def search(query):
        assert memory.found(query)

    return {
        "memory.brief": brief,
        "memory.search, four words": lambda: search(words(chance, 3) + " word50"),
        "memory.search, the commonest words": lambda: search("word0 word1 word2"),
        "memory.log, then memory.search": lambda: (memory.log(task=words(chance, 12)), search("word50")),
        "context.compile": compile_packet,
    }


def seconds_for(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        calls, ratios = {size: prepare(stack, Path(folder), size) for size in SIZES}, []
        for name in calls[SIZES[0]]:
            rounds = {size: [] for size in SIZES}
            for _, size in itertools.product(range(ROUNDS), SIZES):
                rounds[size].append(1000 * statistics.median(seconds_for(calls[size][name]) for _ in range(CALLS)))
            small, large = (statistics.median(rounds[size]) for size in SIZES)
            ratios.append(large / small)
            spreads = (
                f"{statistics.median(each):.0f} ms ({min(each):.0f} to {max(each):.0f})" for each in rounds.values()
            )
            print(f"| {name} | {' | '.join(spreads)} | {ratios[-1]:.1f} |")
    if max(ratios) > MOST_TIMES:
        sys.exit(f"a call costs more than {MOST_TIMES} times as much")


if __name__ == "__main__":
    main()
