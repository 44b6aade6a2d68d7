import msgspec

from a2a_gateway._lib import strict_json
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import mcp
from tests.fuzz.mutation import ODD_TEXTS, mangled_text, mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.fuzz.samples import TOOL_RESULT, tool_call

IN_A_HEADER = ["=?base64?", "?=", "/w==", *(text for text in ODD_TEXTS if all(ord(each) < 256 for each in text))]
MIRRORING = {"type": "string", "x-mcp-header": "Region"}
SCHEMA = {"properties": {"region": MIRRORING, "inner": {"properties": {"count": MIRRORING | {"x-mcp-header": "N"}}}}}


@fuzzed(200)
def test_a_message_is_taken_only_with_headers_that_agree_with_it(random):
    sample = tool_call("echo", {"a": 1})
    headers = mcp.routing_headers(msgspec.convert(sample, mcp.Message)) | {mcp.VERSION_HEADER: mcp.MODERN}
    if random.randrange(2):
        name = random.choice([*headers, mcp.SESSION_HEADER])
        headers[name] = mangled_text(random, headers.get(name, "id,roots"), IN_A_HEADER)
    if not random.randrange(3):
        del sample["params"]["_meta"][mcp.VERSION_KEY]
        headers[mcp.VERSION_HEADER] = random.choice(mcp.WITH_HANDSHAKE)
    try:
        message = msgspec.convert(strict_json.loads(mutated_json(random, sample, ["result", "error"])), mcp.Message)
        peer = mcp.read_client_info(message, headers)
    except (strict_json.JsonError, msgspec.ValidationError, Refusal):
        return REFUSED
    assert headers[mcp.METHOD_HEADER] == message.method
    if message.method == "tools/call":
        assert mcp.decoded(headers[mcp.NAME_HEADER]) == (message.params or {}).get("name")
    assert mcp.features_of(mcp.capabilities_of(peer.features)) >= peer.features
    return ACCEPTED


@fuzzed(100)
def test_a_result_can_be_written_for_each_revision(random):
    try:
        result = msgspec.convert(strict_json.loads(mutated_json(random, TOOL_RESULT)), mcp.ToolResult)
    except (strict_json.JsonError, msgspec.ValidationError):
        return REFUSED
    for version in (mcp.MODERN, *mcp.WITH_HANDSHAKE):
        written = msgspec.json.encode(mcp.for_revision(result, version))
        assert len(msgspec.json.decode(written, type=mcp.ToolResult).content) == len(result.content)
    return ACCEPTED


@fuzzed(150)
def test_any_schema_and_arguments_give_headers_that_can_be_sent(random):
    sample = {"schema": SCHEMA, "arguments": {"region": random.choice(ODD_TEXTS), "inner": {"count": 3.0}}}
    try:
        both = msgspec.convert(strict_json.loads(mutated_json(random, sample)), dict)
    except (strict_json.JsonError, msgspec.ValidationError):
        return REFUSED
    for name, value in mcp.mirrored(both.get("schema"), both.get("arguments")):
        line = f"{name}: {mcp.encoded(value or '')}"
        assert line.isascii()
        assert line.isprintable()
        assert value is None or mcp.decoded(mcp.encoded(value)) == value
    assert not list(mcp.mirrored(mcp.without_mirroring(both.get("schema")), {}))
    return ACCEPTED
