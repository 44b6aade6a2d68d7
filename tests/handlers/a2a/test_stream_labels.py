"""All streams of a task carry the same events, so a stream's decision id is in its header and not in its labels."""

import json

from tests.harness.agents import frame, task
from tests.harness.gateway import LABEL, result_of
from tests.harness.markers import SECRET


def test_two_streams_of_a_task_have_the_same_events_and_each_its_own_decision(gateway, own_agent):
    user, name = gateway.add_client("--group", "users"), gateway.add_agent(own_agent, "--untrusted")
    made = task("TASK_STATE_WORKING")
    ids = {"taskId": made["id"], "contextId": made["contextId"]}

    async def script(call):
        yield frame(call, {"task": made})
        # The guard holds back the end of this chunk, and sends it as an event of its own.
        artifact = {"artifactId": "a", "parts": [{"text": f"{SECRET} and {SECRET[:10]}"}]}
        yield frame(call, {"artifactUpdate": ids | {"artifact": artifact}})
        yield frame(call, {"statusUpdate": ids | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    def events_of(response):
        return [json.loads(line[6:])["result"] for line in response.text.splitlines() if line.startswith("data: ")]

    own_agent.script = script
    with user.streaming(name) as (first, _):
        first.read()
    second = user.rpc(name, "SubscribeToTask", {"id": made["id"]})
    assert events_of(first) == events_of(second)
    labels = [body["metadata"][LABEL] for event in events_of(first) for body in event.values()]
    assert [(each["source"], "decisionId" in each) for each in labels] == [(f'Agent::"{name}"', False)] * 4

    actions = [gateway.record_of(each)["action"] for each in (first, second)]
    assert actions == ["SendStreamingMessage", "SubscribeToTask"]
    [taint] = [each for each in gateway.cli("taint", "list", "--json").json if user.name in each["principal"]]
    assert taint["decision_id"] in (first.headers["Decision-Id"], second.headers["Decision-Id"])

    own_agent.script = lambda _: made
    read = user.rpc(name, "GetTask", {"id": made["id"]})
    assert result_of(read)["metadata"][LABEL]["decisionId"] == read.headers["Decision-Id"]
