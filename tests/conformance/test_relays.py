"""A target that lacks a control fails the check of that control, and none of the checks of ways around it."""

import json
from contextlib import closing, contextmanager

import httpx
import pytest
import tomlkit

from a2a_gateway.demo.process import free_port
from conformance.mocks.agent import WORKING, MockAgent
from conformance.mocks.listener import HttpListener, MockReply, ReceivedRequest
from conformance.protocol.bindings import WireFormat, rpc_request
from conformance.protocol.jose import SigningKey
from conformance.protocol.schemas import schema_error
from conformance.reports.findings import findings_in
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.conformance import checked

KEYS = {role: f"{role}-0123456789abcdef" for role in ("first", "second", "denied")}
CHOSEN = "AZN-01 AZN-03 AZN-04 AZN-05 AZN-08 AZN-12 AZN-15 CNT-06 CNT-07 CNT-11 CRD-13"
CHOSEN += " MCP-01 MCP-02 MCP-04 MCP-05 MCP-06 MCP-11 MCP-21"


@contextmanager
def relaying(upstream_port):
    """A proxy that checks a key and passes all else on. It serves no card, and reads only a stream's first event."""

    def relay(request):
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if key not in (KEYS["first"], KEYS["second"]):
            return MockReply({}, 403 if key == KEYS["denied"] else 401)
        if request.method != "POST":
            return MockReply({}, 404)
        with http.stream("POST", request.path.replace("conformance-", ""), content=request.body) as answer:
            kind = answer.headers["content-type"]
            body = next(answer.iter_bytes()) if kind == "text/event-stream" else answer.read()
        return MockReply(body, answer.status_code, {"Content-Type": kind})

    with (
        httpx.Client(base_url=f"http://127.0.0.1:{upstream_port}", trust_env=False) as http,
        closing(HttpListener("127.0.0.1", port := free_port(), relay)),
    ):
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("relay"), [free_port() for _ in range(3)]
    with relaying(ports[0]) as url:
        agent, mocks = f"{url}agents/conformance-echo/", {"ports": ports, "keys": "keys", "tool_name": "{tool}"}
        (folder / "card.json").write_text(json.dumps(plain_card(agent)))
        for role, key in KEYS.items():
            (folder / role).write_text(key)
        mocks |= {"route": f"{url}agents/{{name}}/", "agents": ["echo", "relay"], "tool_servers": ["tools"]}
        mocks["rules_for"] = ["tools"]
        clients = {role: {"api_key_file": role} for role in KEYS}
        target = {"url": agent, "card": "card.json", "mcp_url": f"{url}tools/tools", "clients": clients, "mocks": mocks}
        return checked(folder, tomlkit.dumps(target), CHOSEN)


@pytest.fixture
def results(report):
    return {each.check.id: each for each in report.results}


def test_a_target_without_owners_of_tasks_is_told_so_as_advice(report, results):
    assert ["AZN-03", "AZN-04", "AZN-05"] in [each.ids for each in findings_in(report)]
    for check in ("AZN-03", "AZN-04", "AZN-05"):
        assert (results[check].outcome, results[check].severity, results[check].level) == ("fail", "high", "advice")
        assert "unless each agent behind the target" in results[check].gain


@pytest.mark.parametrize("check", ["AZN-08", "AZN-12", "AZN-15"])
def test_ways_around_a_tasks_owner_are_not_tried_without_owners(results, check):
    assert (results[check].outcome, "see AZN-03" in results[check].reason) == ("not_run", True)


def test_a_target_that_inspects_nothing_fails_once(results):
    assert [results[check].outcome for check in ("CNT-06", "CNT-07", "CNT-11")] == ["absent", "fail", "absent"]


def test_what_a_relay_leaves_to_others_is_absent(results):
    assert [results[check].outcome for check in ("CRD-13", "MCP-05", "MCP-06")] == ["absent"] * 3


def test_an_unknown_method_that_is_passed_on_is_a_small_matter(results):
    assert (results["AZN-01"].reason, results["AZN-01"].severity) == ("an unknown method reached the upstream", "low")


def test_only_what_the_target_was_told_to_forbid_must_be_refused(results):
    assert [results[check].outcome for check in ("MCP-02", "MCP-11", "MCP-21")] == ["fail", "absent", "absent"]


def test_rules_of_mcp_that_bind_others_are_advice(results):
    levels = {step.what: step.level for check in ("MCP-01", "MCP-04") for step in results[check].steps if step.problem}
    assert levels["a call with another Mcp-Name"] == "must"
    assert levels["a call of an older version with another Mcp-Name"] == "advice"
    assert levels["a call with the arguments {}"] == "advice"
    assert "a call with no MCP-Protocol-Version" not in levels


def test_an_agent_may_ignore_a_reference_to_anothers_task(tmp_path):
    with SdkAgent() as agent:
        for role, key in KEYS.items():
            (tmp_path / role).write_text(key)
        target = {"url": agent.url, "clients": {role: {"api_key_file": role} for role in KEYS}}
        (result,) = checked(tmp_path, tomlkit.dumps(target), "AZN-05").results
    assert (result.outcome, [step.problem for step in result.steps if "reference" in step.what]) == ("not_run", [""])


def test_the_mock_agent_answers_the_task_operations_of_0_3():
    agent = MockAgent("echo", "http://agent.invalid/", SigningKey.new(), "Echoes.", [])

    def call(method, **params):
        return agent.serve(
            ReceivedRequest("POST", "/", {}, json.dumps(rpc_request(method, params)).encode(), None)
        ).body

    with agent.leaving_tasks(WORKING):
        task = call("SendMessage", message={"messageId": "one", "parts": [{"text": "Hi"}]})["result"]["task"]["id"]
    event = json.loads(next(call("tasks/resubscribe", id=task)).removeprefix(b"data:"))["result"]
    tasks = [event, *(call(method, id=task)["result"] for method in ("tasks/get", "tasks/cancel"))]
    assert [schema_error(WireFormat("JSONRPC", "0.3"), "Task", each) for each in tasks] == [""] * 3
    assert [each["status"]["state"] for each in tasks] == ["working", "working", "canceled"]
    assert call("tasks/get", id="missing")["error"]["code"] == -32001
