"""A call holds what its caller sent, and a repr can reach a log through an exception or asyncio's diagnostics."""

from dataclasses import fields

import pytest

from a2a_gateway.handlers.a2a.agent_call import AgentCall
from a2a_gateway.handlers.a2a.push_config_calls import PendingPushConfig
from a2a_gateway.handlers.a2a.push_events import PushEventCall
from a2a_gateway.handlers.mcp.control_calls import OneWayCall
from a2a_gateway.handlers.mcp.request import McpRequest


@pytest.mark.parametrize("call_type", [AgentCall, PendingPushConfig, PushEventCall, OneWayCall])
def test_a_calls_repr_shows_none_of_its_fields(call_type: type) -> None:
    call: object = object.__new__(call_type)
    vars(call).update({field.name: "hunter2" for field in fields(call_type)})

    assert "hunter2" not in repr(call)


def test_an_mcp_requests_repr_shows_only_its_decision_id() -> None:
    given = dict.fromkeys(McpRequest.__struct_fields__, "hunter2") | {"decision_id": "d1"}

    assert repr(McpRequest(**given)) == "<McpRequest d1>"
