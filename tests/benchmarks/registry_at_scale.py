"""How long the registry takes with 5,000 tools, through a real gateway. Run by `make bench-registry`."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.harness.gateway import Gateway
from tests.harness.tools import ScriptedTools, call_tool, definition, listed

TOOLS, ROUNDS, SEED = 5000, 100, 1
WORDS = [f"word{number}" for number in range(2000)]


def report(name, work, rounds=ROUNDS, pause=0):
    times = []
    for _ in range(rounds):
        time.sleep(pause)
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    print(f"{name}: median {statistics.median(times):.0f} ms, slowest of {rounds} {max(times):.0f} ms")


def matches(caller, query):
    return call_tool(caller, "tools.search", {"query": query}).json()["result"]["structuredContent"]["matches"]


def main():
    chance = random.Random(SEED)
    with tempfile.TemporaryDirectory() as home, Gateway(Path(home)) as gateway, ScriptedTools() as server:
        server.tools = [
            definition(f"tool{number}", description=" ".join(["common", *chance.sample(WORDS, 30)]))
            for number in range(TOOLS)
        ]
        gateway.write_rules('permit (principal in Group::"users", action, resource is Tool);')
        name = server.register(gateway)
        user, stranger = (gateway.add_client("--group", group, "--rate", "0") for group in ("users", "others"))
        gateway.start()
        assert (len(listed(user)), len(matches(user, "common")), matches(stranger, "common")) == (TOOLS + 2, 10, [])
        report("search for three words", lambda: matches(user, " ".join(chance.sample(WORDS, 3))))
        report("the same, 2 s apart", lambda: matches(user, " ".join(chance.sample(WORDS, 3))), 20, 2)
        report("search that all match", lambda: matches(user, "common"))
        report("the same, with none permitted", lambda: matches(stranger, "common"))
        report("describe", lambda: user.skill("tools.describe", name=f"{name}.tool{chance.randrange(TOOLS)}"))
        report("list all", lambda: listed(user), 10)
        gateway.apply_rules('permit (principal, action, resource is Tool) when { resource.name like "x*" };')
        report("none permitted, by a rule that reads names", lambda: matches(stranger, "common"), 10)


if __name__ == "__main__":
    main()
