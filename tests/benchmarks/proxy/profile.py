"""Where a call's work is. Bytecodes are counted, as a count is the same on a busy machine and a sample is not."""

import asyncio
import json
import signal
import sys
from collections import Counter

from a2a_gateway.protocol import mcp
from tests.benchmarks.proxy.contestants import AGENT_PATH, STORE_PATH, Contestant, ToolContestant, new_record
from tests.harness.gateway import wait_until

_SMALL_SHARE = 0.015


def counting(report):
    return [sys.executable, "-m", "tests.benchmarks.proxy.counted", report]


async def profile(field):
    with field.new_firm("counted") as firm:
        report = firm.home / "counts.json"
        firm.program = [*counting(report), "a2a_gateway"]
        await _show("SendMessage", Contestant(firm.start(), AGENT_PATH, firm.bearers), report)
        firm.stop()
        await _show("records.put", Contestant(firm.start(), STORE_PATH, firm.bearers, new_record), report)
        firm.stop()
        firm.add_tool_server()
        await _show("tools/call", ToolContestant(firm.start(), mcp.MODERN), report)
        with field.new_baseline(counting(report)) as baseline:
            await _show("the baseline", Contestant(baseline.start(), "/"), report)


async def _show(title, contestant, report):
    await contestant.run(32, 1)
    contestant.server.process.send_signal(signal.SIGUSR1)
    calls = len((await contestant.run(32, 3)).latencies)
    contestant.server.process.send_signal(signal.SIGUSR1)
    by_package = Counter()
    for module, count in json.loads(await asyncio.to_thread(wait_until, lambda: _text_of(report))).items():
        by_package[module.removeprefix("a2a_gateway.").partition(".")[0]] += count / calls
    report.unlink()
    total = by_package.total()
    listed = (f"{name} {count:.0f}" for name, count in by_package.most_common() if count > _SMALL_SHARE * total)
    print(f"\n{title}: {total:.0f} bytecodes a call: {', '.join(listed)}")


def _text_of(report):
    return report.exists() and report.read_text()
