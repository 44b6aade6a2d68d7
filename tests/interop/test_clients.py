"""The JavaScript client and the Python 0.3 client, each in its own process, against a 1.0 agent."""

import json
import os
import subprocess
import uuid

import pytest

from tests.harness.agents import SdkAgent
from tests.harness.gateway import wait_until
from tests.harness.peers import CALLER_WIRES, LEGACY_PYTHON, PEERS


@pytest.fixture(scope="module")
def agent_url(gateway):
    """An agent whose card lists both OAuth flows, since there is a user and an app."""
    gateway.add_client("--public", "--redirect-uri", "http://127.0.0.1/done")
    assert gateway.cli("user", "add", "card-reader").code == 0
    with SdkAgent("HTTP+JSON") as agent:
        yield f"{gateway.url}/agents/{gateway.add_agent(agent)}/"


def seen_by(caller, *command):
    done = subprocess.run(command, env=os.environ | {"TOKEN": caller.token}, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("binding", "version"), CALLER_WIRES)
def test_the_javascript_client_verifies_the_card_calls_and_streams(
    gateway, carol, receiver, agent_url, binding, version
):
    path, jwks = uuid.uuid4().hex, f"{gateway.url}/.well-known/jwks.json"
    assert seen_by(carol, "node", PEERS / "client.js", agent_url, jwks, binding, version, receiver.url + path) == {
        "version": version,
        "forgery": "refused",
        "called": "echo: hello",
        "streamed": ["task", "statusUpdate", "artifactUpdate", "statusUpdate"],
        "file": "AP/+",
        "got": "TASK_STATE_INPUT_REQUIRED",
        "configs": [receiver.url + path],
        "cancelled": "TASK_STATE_CANCELED",
        "missing": "TaskNotFoundError",
        "skills": ["s", "private"],
    }
    assert wait_until(lambda: receiver.at(path))[0].headers["X-A2A-Notification-Token"] == "for-the-webhook"


@pytest.mark.parametrize(
    ("binding", "scheme"), [("JSONRPC", "gateway"), ("JSONRPC", "gateway-sign-in"), ("HTTP+JSON", "")]
)
def test_the_python_0_3_client_verifies_the_card_calls_and_streams(dave, receiver, agent_url, binding, scheme):
    path = uuid.uuid4().hex
    assert seen_by(dave, LEGACY_PYTHON, PEERS / "client_0_3.py", agent_url, binding, receiver.url + path, scheme) == {
        "forgery": "refused",
        "extended": "accepted",
        "called": "echo: hello",
        "streamed": ["task", "status-update", "artifact-update", "status-update"],
        "file": "AP/+",
        "got": "input-required",
        "cancelled": "canceled",
        "skills": ["s", "private"],
    }
    [post] = wait_until(lambda: receiver.at(path))
    assert (post.body["kind"], post.body["status"]["state"]) == ("task", "canceled")
