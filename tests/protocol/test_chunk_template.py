"""The repeat that a template recognises is the event that the parser reads from the same bytes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol.bindings import A2aWireFormat
from a2a_gateway.protocol.chunk_template import ChunkTemplate, with_text
from a2a_gateway.protocol.operations import STREAM
from a2a_gateway.upstream.a2a.transport import read_reply

HERE = "@"


def chunk(part, **fields):
    return (
        {"taskId": "t", "contextId": "c"} | fields | {"artifact": {"artifactId": "a", "parts": [part]}, "append": True}
    )


FORMS = {
    "plain": ("1.0", {"artifactUpdate": chunk({"text": HERE})}, True),
    "metadata": ("1.0", {"artifactUpdate": chunk({"text": HERE, "metadata": {"n": [1.0, 2**60]}})}, True),
    "0.3": ("0.3", chunk({"kind": "text", "text": HERE}, kind="artifact-update"), True),
    "repaired": ("1.0", chunk({"type": "text", "text": HERE, "url": ""}), True),
    "text in metadata": ("1.0", {"artifactUpdate": chunk({"text": "same"}, metadata={"text": HERE})}, False),
    "text in data": ("1.0", {"artifactUpdate": chunk({"data": {"text": HERE}})}, False),
    "two contents": ("1.0", {"artifactUpdate": chunk({"text": HERE, "url": "https://a.example"})}, False),
}


def learned(form):
    version, result, _ = FORMS[form]
    codec, template = A2aWireFormat("JSONRPC", version).codec(Limits()), ChunkTemplate()
    head, tail = json.dumps({"jsonrpc": "2.0", "result": result}).encode().split(f'"{HERE}"'.encode())

    def parse(content):
        return read_reply(codec.dialect, STREAM, codec.read_result(STREAM, 200, content))

    first = head + b'"same"' + tail
    assert template.fit_to(first, parse) == FORMS[form][2]

    def read(content):
        text = template.text_in(content)
        return with_text(parse(first).artifact_update, text) if text else None

    return read, lambda content: parse(content).artifact_update, head, tail


@pytest.mark.parametrize("form", FORMS)
def test_only_a_chunk_with_one_text_part_becomes_a_template(form):
    read, parse, head, tail = learned(form)
    content = head + '"Grüße\\n"'.encode() + tail
    assert read(content) == (parse(content) if FORMS[form][2] else None)


pieces = st.sampled_from(
    [b'"', b"\\", b"a", b" ", b"\n", b'","text":"', b'"},{"text":"', b"\\ud800", b"\xff", b"\\u00e9"]
)
strings = st.text().map(lambda text: json.dumps(text).encode()) | st.lists(pieces, max_size=4).map(
    lambda inner: b'"' + b"".join(inner) + b'"'
)


@given(st.sampled_from(sorted(FORMS)), strings | st.sampled_from([b"", b"1", b"null", b'["a"]']))
def test_the_template_and_the_parser_agree(form, literal):
    read, parse, head, tail = learned(form)
    if (event := read(head + literal + tail)) is not None:
        assert event == parse(head + literal + tail)


def test_an_event_with_other_bytes_around_its_text_is_left_to_the_parser():
    read, _, head, tail = learned("plain")
    assert read(head + b'"word"' + tail)
    assert read(head.replace(b'"t"', b'"u"') + b'"word"' + tail) is None
    assert read(head + b'"word"' + tail.replace(b"true", b"null")) is None
