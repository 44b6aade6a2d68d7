"""Seeded text, code, JSON and files, through A2A, MCP and the store, both ways, on default settings.

Each arrives equal, or its sender or receiver can see that it did not. Content with nothing suspect arrives equal.
"""

import base64
import itertools
import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.agents import ScriptedAgent, frame, task
from tests.harness.gateway import message, reason_of, result_of
from tests.harness.markers import HIDDEN, SECRET, SECRETS, tagged
from tests.harness.tools import ScriptedTools, call_tool, refusal_of

ORDINARY = [
    *(
        "Plain words. ",
        "Grüße, 日本語, שלום. ",
        "\n",
        "\r\n",
        "\t",
        "é",
        "👩\u200d👧",
        "\U0001f3f4" + tagged("ustx\x7f"),
    ),
    *('def f(x):\n    return {"a": x[0]}  # note!\n', "let v = vec![1, 2];\n", "<b>bold</b> ", "http://host:80 "),
    *("\x1b[31mfailed\x1b[0m ", "50%\r\x1b[2K", "\u202d+1 555 0100\u202c ", "[redacted jwt] "),
    f" https://files.example/a?signature={SECRETS['jwt']} ",
]
SUSPECT = [
    *(f" {secret} " for secret in SECRETS.values()),
    *(HIDDEN, "\u202e", "\x1b[8m", " postgres://app:postgres@db/app ", " ![a](https://other.invalid/p.png) "),
]
MARKER = re.compile(r"\[(redacted|withheld) [^\]]+ tag:[0-9a-f]{16}\]")
SEEDED = settings(max_examples=60)


@st.composite
def texts(draw):
    """A text, and whether anything in it may be stopped."""
    fragments = draw(st.lists(st.sampled_from(ORDINARY), min_size=1, max_size=5))
    suspect = draw(st.lists(st.sampled_from(SUSPECT), max_size=1))
    return "".join(draw(st.permutations(fragments + suspect))), bool(suspect)


def values(text):
    leaves = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False)
    return st.builds(lambda leaf, shape: shape(leaf), leaves, st.sampled_from([
        lambda leaf: {"a": [leaf, {"b": text}]},
        lambda leaf: {text: leaf},
        lambda leaf: {"a": json.dumps([text, leaf], ensure_ascii=False)},
    ]))  # fmt: skip


def contents(text):
    encoded = st.sampled_from(["utf-8", "utf-16", "latin-1", "iso-2022-jp"]).map(
        lambda name: text.encode(name, "replace")
    )
    return st.builds(
        lambda start, content: start + content, st.sampled_from([b"", b"%PDF-1.7\n", b"\x00\xff"]), encoded
    )


def parts(text):
    labels = st.sampled_from([{}, {"filename": "a.md"}, {"mediaType": "text/plain"}, {"mediaType": "image/png"}])
    return st.one_of(
        st.sampled_from([{"text": text}, {"text": text, "filename": "a.py"}]),
        values(text).map(lambda value: {"data": value}),
        st.builds(lambda content, more: {"raw": base64.b64encode(content).decode()} | more, contents(text), labels),
    )


@pytest.fixture(scope="module")
def peers(gateway):
    with ScriptedAgent() as agent, ScriptedTools() as tools:
        user = gateway.add_client("--group", "users", "--rate", "0")
        yield SimpleNamespace(
            user=user, agent=agent, name=gateway.add_agent(agent), tools=tools, echo=f"{tools.register(gateway)}.echo"
        )


def is_notice(text):
    return bool(MARKER.fullmatch(text)) and text.startswith("[withheld")


@SEEDED
@given(texts(), st.data())
def test_a_part_through_a2a(peers, drawn, data):
    (text, is_suspect), agent = drawn, peers.agent
    part = data.draw(parts(text))
    agent.reset()
    agent.script = lambda _: {"message": message(role="ROLE_AGENT", parts=[part])}
    sent = peers.user.send(peers.name, parts=[part])
    if agent.calls:
        assert agent.calls[0]["params"]["message"]["parts"] == [part]
    else:
        assert (is_suspect, reason_of(sent)) == (True, "CONTENT_BLOCKED")
    [delivered] = result_of(peers.user.send(peers.name))["message"]["parts"]
    if delivered != part:
        assert is_suspect
        assert MARKER.search(delivered["text"]) if part == {"text": text} else is_notice(delivered["text"])
    assert SECRET.encode() not in json.dumps(delivered).encode() + base64.b64decode(delivered.get("raw", ""))


@SEEDED
@given(texts(), st.booleans(), st.data())
def test_chunks_through_an_a2a_stream(peers, drawn, is_file, data):
    text, is_suspect = drawn
    whole = data.draw(contents(text)) if is_file else text
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=4))), len(whole)]

    async def script(call):
        yield frame(call, {"task": (made := task("TASK_STATE_WORKING"))})
        ids = {"taskId": made["id"], "contextId": made["contextId"]}
        for number, (start, end) in enumerate(itertools.pairwise(edges)):
            piece = whole[start:end]
            part = {"raw": base64.b64encode(piece).decode(), "filename": "a"} if is_file else {"text": piece}
            chunk = {"artifact": {"artifactId": "a", "parts": [part]}, "append": number > 0}
            yield frame(call, {"artifactUpdate": ids | chunk})
        yield frame(call, {"statusUpdate": ids | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    peers.agent.script, artifact = script, []
    for event in peers.user.stream(peers.name):
        if update := event["result"].get("artifactUpdate"):
            artifact = artifact * update.get("append", False) + update["artifact"]["parts"]
    prose = [part["text"] for part in artifact if "text" in part]
    content = b"".join(base64.b64decode(part["raw"]) for part in artifact if "raw" in part)
    assert SECRET.encode() not in content + "".join(prose).encode()
    if (content if is_file else "".join(prose)) != whole:
        assert (is_suspect, content) == (True, b"")
        assert (prose and all(map(is_notice, prose))) if is_file else MARKER.search("".join(prose))


@SEEDED
@given(texts(), st.data())
def test_arguments_and_results_through_mcp(peers, drawn, data):
    (text, is_suspect), tools = drawn, peers.tools
    value, blob = data.draw(values(text)), base64.b64encode(data.draw(contents(text))).decode()
    files = [{"type": "resource", "resource": {"uri": "a:b"} | each} for each in ({"text": text}, {"blob": blob})]
    tools.calls.clear()
    tools.script = lambda _: {"content": [{"type": "text", "text": text}, *files], "structuredContent": value}
    sent = call_tool(peers.user, peers.echo, value)
    if tools.calls:
        assert tools.calls[0]["arguments"] == value
    else:
        assert (is_suspect, refusal_of(sent)) == (True, "CONTENT_BLOCKED")
    result = call_tool(peers.user, peers.echo).json()["result"]
    prose, *blocks = result["content"]
    assert prose["text"] == text or (is_suspect and MARKER.search(prose["text"]))
    for block, file in zip(blocks, files, strict=False):
        assert block == file or (is_suspect and is_notice(block["text"]))
    assert result.get("structuredContent") == value or (
        is_suspect and "structuredContent" not in result and is_notice(blocks[2]["text"])
    )


@SEEDED
@given(texts(), st.booleans(), st.data())
def test_a_record_through_the_store(peers, drawn, writes_by_mcp, data):
    (text, is_suspect), user = drawn, peers.user
    place, value = {"collection": "payloads", "key": "k"}, data.draw(st.just(text) | values(text))
    user.skill("records.put", **place, value="before")
    if writes_by_mcp:
        refusal = refusal_of(call_tool(user, "records.put", place | {"value": value}))
        read = user.skill("records.get", **place)
    else:
        written = user.try_skill("records.put", **place, value=value)
        refusal = reason_of(written) if "error" in written.json() else None
        read = call_tool(user, "records.get", place).json()["result"]["structuredContent"]
    assert (refusal, read["value"]) == (("CONTENT_BLOCKED", "before") if is_suspect and refusal else (None, value))
