"""Reading ahead for a batch does not take an event out of the byte budget."""

from types import SimpleNamespace

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.net.byte_budget import REPLIES, SMALL_BYTES
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import A2aWireFormat
from a2a_gateway.protocol.operations import STREAM, VERSION
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.client import AgentClient
from a2a_gateway.upstream.a2a.stream_reader import AgentStreamReader
from a2a_gateway.upstream.a2a.transport import A2aExtensions
from a2a_gateway.upstream.health import UpstreamHealth
from tests.harness.agents import frame, task
from tests.net.scripted_server import ok, on_the_loop, scripted


def reader_for(server):
    agent = RegisteredAgent("pricing", AgentEntry.model_construct(uid="uid", url=server.url))
    route = SimpleNamespace(agent=agent, url=server.url, wire=A2aWireFormat("JSONRPC", VERSION), tenant="")
    credentials = SimpleNamespace(has_own=False, tls=lambda: None)
    target = SimpleNamespace(route=route, credentials=credentials, health=UpstreamHealth())
    request = model.SendMessageRequest(model.Message("m", "ROLE_USER", [model.Part(text="hello")]))
    client = AgentClient(server.client, Limits(), None)
    replies = client.call(target, STREAM, request, request_id="1", token="token", extensions=A2aExtensions())
    return AgentStreamReader(replies, Limits().message_bytes, VERSION)


@pytest.mark.parametrize(("size", "is_counted"), [(100, False), (2 * SMALL_BYTES, True)])
@on_the_loop
async def test_a_large_chunk_is_counted_until_the_next_batch_is_asked_for(size, is_counted):
    made = task("TASK_STATE_WORKING")
    about = {"taskId": made["id"], "contextId": made["contextId"]}
    chunk = {"artifactUpdate": about | {"artifact": {"artifactId": "a", "parts": [{"text": "a" * size}]}}}
    ending = {"statusUpdate": about | {"status": {"state": "TASK_STATE_COMPLETED"}}}
    body = "".join(frame({"id": "1"}, event) for event in ({"task": made}, chunk, ending))
    before, counted = REPLIES._total, []
    async with scripted(ok(body.encode(), b"Content-Type: text/event-stream")) as server:
        with reader_for(server) as reader:
            while batch := await reader.next_batch():
                counted += [REPLIES._total > before for event in batch.events if event.artifact_update]
    assert (counted, REPLIES._total) == ([is_counted], before)
