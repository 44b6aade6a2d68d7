"""A read ends when its caller hangs up, and a write does not."""

import asyncio
import json

from tests.harness.agents import task
from tests.harness.blocking import unanswered
from tests.harness.gateway import message, result_of, wait_until


def result_of_newest(gateway, action):
    newest = gateway.cli("audit", "tail", "-n", 1, "--action", action, "--json").json
    return newest[0].get("result") if newest else None


def test_a_read_is_cancelled_and_audited_as_such_when_its_caller_leaves(gateway, alice, scripted):
    own = result_of(alice.send("scripted"))["task"]
    scripted.script = lambda call: own
    assert gateway.record_of(alice.rpc("scripted", "GetTask", {"id": own["id"]}))["result"]["outcome"] == "ok"

    scripted.script = lambda call: asyncio.sleep(60, task())
    with unanswered(alice, "scripted", "GetTask", {"id": own["id"]}):
        wait_until(lambda: len(scripted.calls) == 3)
    result = wait_until(lambda: result_of_newest(gateway, "GetTask"))
    assert (result["outcome"], result["reason"], result["cause"]) == ("failed", "INTERRUPTED", "the caller left")


def test_a_write_lands_whole_though_its_caller_leaves(gateway, alice, place):
    collection = place["collection"]
    writes = [{"collection": collection, "key": f"k{number}", "value": number} for number in range(200)]
    part = {"data": {"skill": "records.commit", "input": {"writes": writes}}}
    with unanswered(alice, "store", "SendMessage", {"message": message(parts=[part])}):
        wait_until(lambda: collection in json.dumps(gateway.audit(5)))
    listed = wait_until(lambda: alice.skill("records.list", collection=collection, page_size=1000)["records"])
    assert len(listed) == len(writes)
    assert result_of_newest(gateway, "records.commit")["outcome"] == "ok"
