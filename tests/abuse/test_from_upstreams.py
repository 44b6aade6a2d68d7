import asyncio

import pytest
from starlette.responses import Response, StreamingResponse

from tests.abuse.capped import HUGE, IN_KERNEL, Capped, answer_on, bomb, has_input
from tests.abuse.usage import MIB
from tests.harness.agents import ScriptedAgent, frame, task
from tests.harness.gateway import message, result_of, wait_until
from tests.harness.tools import ScriptedTools, call_tool, text_result

MESSAGE_BYTES = 16 * MIB
JSON, EVENTS = "application/json", "text/event-stream"


class Endless(StreamingResponse):
    def __init__(self, media_type):
        self.sent = 0
        super().__init__(self._chunks(), media_type=media_type)

    async def _chunks(self):
        while self.sent < HUGE:
            self.sent += MIB
            yield b"data: ".ljust(MIB, b"x")
            await asyncio.sleep(0)


def packed(media_type):
    return Response(bomb(), media_type=media_type, headers={"Content-Encoding": "gzip"})


def deep(media_type):
    body = b"[" * 900_000
    return Response(b"data: %s\n\n" % body if media_type == EVENTS else body, media_type=media_type)


@pytest.fixture(scope="module")
def upstreams(default_gateway):
    with ScriptedAgent() as agent, ScriptedTools() as tools:
        agent.name = default_gateway.add_agent(agent)
        tools.register(default_gateway)
        yield agent, tools


@pytest.mark.parametrize("kind", ["agent", "tool"])
@pytest.mark.parametrize("media_type", [JSON, EVENTS])
@pytest.mark.parametrize(
    ("make", "limit"),
    [(Endless, "message_bytes (16777216)"), (packed, "message_bytes (16777216)"), (deep, "json_depth (64)")],
    ids=["endless", "bomb", "deep"],
)
def test_a_reply_or_event_is_refused_at_its_limit(capped, upstreams, kind, media_type, make, limit):
    (agent, tools), reply = upstreams, make(media_type)
    agent.script = tools.script = lambda _: reply
    method = "SendStreamingMessage" if media_type == EVENTS else "SendMessage"
    with capped.growing_at_most(4 * MESSAGE_BYTES):
        if kind == "agent":
            response = capped.user.rpc(agent.name, method, {"message": message()})
        else:
            response = call_tool(capped.user, f"{tools.name}.echo")
    assert ("INVALID_AGENT_RESPONSE" in response.text, limit in response.text) == (True, True)
    assert make is not Endless or reply.sent <= MESSAGE_BYTES + IN_KERNEL


@pytest.mark.parametrize("make", [Endless, packed])
def test_a_card_that_turns_huge_is_refused_at_its_limit(capped, own_agent, make):
    name = capped.add_agent(own_agent)
    own_agent.card = make(JSON)
    with capped.growing_at_most(16 * MIB):
        outcome = capped.cli("agent", "diff", name)
    assert "card_bytes (524288)" in " ".join((outcome.out + outcome.err).split())
    assert make is not Endless or own_agent.card.sent <= IN_KERNEL


def test_a_card_with_thousands_of_signatures_is_refused_at_its_limit(capped, own_agent):
    name = capped.add_agent(own_agent)
    own_agent.card = own_agent.card | {"signatures": own_agent.card["signatures"] * 2000}
    outcome = capped.cli("agent", "diff", name)
    assert "card_signatures" in outcome.out + outcome.err


def stalling(media_type):
    async def chunks():
        yield b"data: ".ljust(900_000, b"x")
        await asyncio.sleep(60)

    return StreamingResponse(chunks(), media_type=media_type)


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    limits = {"message_bytes": MIB, "held_bytes_each": 2 * MIB}
    with Capped(tmp_path_factory.mktemp("tight"), limits=limits) as gateway, ScriptedAgent() as other:
        gateway.user, gateway.other = gateway.add_user(), gateway.add_agent(other)
        other.script = lambda _: {"task": task(metadata={"padding": "word " * 100_000})}
        yield gateway.start()


@pytest.mark.parametrize(("kind", "media_type"), [("agent", JSON), ("agent", EVENTS), ("tool", JSON), ("tool", EVENTS)])
def test_one_upstreams_unfinished_replies_are_capped_and_leave_the_others_served(
    tight, own_agent, tool_server, kind, media_type
):
    own_agent.script = tool_server.script = lambda _: stalling(media_type)
    name = tight.add_agent(own_agent) if kind == "agent" else f"{tool_server.register(tight)}.echo"
    begin = tight.begin_tool_call if kind == "tool" else tight.begin_stream if media_type == EVENTS else tight.begin
    with tight.sockets:
        calls = [begin(tight.user, name) for _ in range(3)]
        refused = answer_on(wait_until(lambda: next(filter(has_input, calls), None)))
        assert (refused.status, "held_bytes_each (2097152)" in refused.text) == (200 if kind == "tool" else 503, True)
        assert result_of(tight.user.send(tight.other))
    if kind == "tool":  # Only these calls end when their caller leaves.
        tool_server.script = lambda _: text_result("word " * 100_000)
        wait_until(lambda: "word word" in call_tool(tight.user, name).text)


def test_a_stuck_agent_with_many_calls_holds_up_no_other(capped, upstreams, own_agent):
    healthy, _ = upstreams
    healthy.reset()
    own_agent.script = lambda _: asyncio.sleep(60)
    name = capped.add_agent(own_agent)
    stuck = [capped.begin(capped.user, name) for _ in range(150)]  # More than a pool with a cap would have.
    wait_until(lambda: len(own_agent.calls) == 150)
    assert all(result_of(capped.user.send(healthy.name)) for _ in range(10))
    assert not any(map(has_input, stuck))


def test_one_callers_large_events_leave_room_for_the_same_agents_replies_to_others(tight, own_agent):
    async def then_idle(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING", metadata={"padding": "x" * 1_000_000})})
        await asyncio.sleep(60)

    large = {"task": task(metadata={"padding": "word " * 100_000})}
    own_agent.script = lambda call: then_idle(call) if "idle" in str(call["params"]) else large
    name, other = tight.add_agent(own_agent), tight.add_user()
    with tight.sockets:
        for _ in range(2):
            tight.begin_stream(tight.user, name, "idle").recv(1)
        refused = wait_until(lambda: (answer := tight.user.send(name)).status_code == 503 and answer)
        assert ("may have taken effect" in refused.text, "Retry-After" in refused.headers) == (True, False)
        large["task"] |= {"id": "another", "contextId": "another"}
        assert result_of(other.send(name))


def test_messages_that_a_stream_holds_back_count_as_held(tight, own_agent):
    async def chunks(call):
        for _ in range(90):
            yield frame(call, {"message": message("x" * 10_000, role="ROLE_AGENT")})
        await asyncio.sleep(60)

    own_agent.script, name = chunks, tight.add_agent(own_agent)
    with tight.sockets:
        calls = [tight.begin_stream(tight.user, name) for _ in range(3)]
        refused = answer_on(wait_until(lambda: next(filter(has_input, calls), None)))
        assert (refused.status, "held_bytes_each (2097152)" in refused.text) == (503, True)


def test_comments_in_a_stream_are_not_counted_as_held(tight, own_agent):
    async def chatty(call):
        yield ": ping\n" * 400_000
        yield frame(call, {"task": task()})

    own_agent.script = chatty
    assert "TASK_STATE_COMPLETED" in str(tight.user.stream(tight.add_agent(own_agent)))


@pytest.mark.parametrize("field", ["filename", "mediaType"])
def test_a_parts_label_is_too_short_to_hold_memory_with(capped, upstreams, field):
    agent, answers = upstreams[0], []
    for length in (1024, 1025):
        part = {"raw": "aGk=", field: "text/plain".ljust(length, "x")}
        agent.script = lambda _, part=part: {"task": task(artifacts=[{"artifactId": "a", "parts": [part]}])}
        answers.append("INVALID_AGENT_RESPONSE" in capped.user.send(agent.name).text)
    assert answers == [False, True]
