"""A blocking send to each SDK's agent, which the gateway waits for, against one that it forwards as it is."""

import os
from unittest import mock

import pytest

from tests.harness.agents import SdkAgent
from tests.harness.blocking import SENDS, check_hanging_up, comparable, params_of
from tests.harness.gateway import result_of
from tests.interop.conftest import AGENTS, agent_process, python_agent

KINDS = [(*agent, streams) for agent in AGENTS for streams in ((True,) if agent[1] == "GRPC" else (True, False))]


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: " ".join(kind[:3]) + ("" if kind[3] else " polled"))
def names(request, gateway, tmp_path_factory):
    """Two entries for one agent. The second has forward_blocking."""
    sdk, binding, version, streams = request.param
    python = python_agent(binding, version) if streams else SdkAgent(binding, version, streams=False)
    process = agent_process(sdk, binding, version, tmp_path_factory.mktemp("agent"))
    with (
        mock.patch.dict(os.environ, {} if streams else {"NO_STREAMING": "1"}),
        python if sdk == "python" else process as agent,
    ):
        waited, forwarded = gateway.add_agent(agent), gateway.add_agent(agent)
        gateway.edit_trust("agents", forwarded, forward_blocking=True)
        yield waited, forwarded
    gateway.remove_stopped_upstreams()


@pytest.mark.parametrize(("text", "history_length"), SENDS)
def test_the_answer_is_the_one_that_the_agent_gives_to_a_blocking_send(alice, names, text, history_length):
    waited, forwarded = (result_of(alice.rpc(name, "SendMessage", params_of(text, history_length))) for name in names)
    assert comparable(waited) == comparable(forwarded)


def test_a_task_whose_sender_hung_up_runs_on_and_is_the_senders_to_cancel(alice, bob, names):
    check_hanging_up(alice, bob, names[0])
