"""Whatever is read on one wire can be written on every other, and is read there again."""

import json

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import WIRE_FORMATS
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.operations import CREATE_CONFIG, GET_CONFIG, OPERATIONS, SEND, STREAM
from a2a_gateway.upstream.errors import from_agent_error
from tests.fuzz.mutation import ODD_TEXTS, mangled_text, mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.fuzz.samples import NAMES, sample_of

LIMITS = Limits()
ROOMY = Limits(json_depth=LIMITS.json_depth + 4)  # Some wires wrap a value in more than others do.
WEIGHTED = [*OPERATIONS.values(), SEND, SEND, STREAM, STREAM]
IN_A_URL = [text for text in ODD_TEXTS if text != "\ud800"]


def some_codec(random, limits=LIMITS):
    return random.choice(WIRE_FORMATS).codec(limits, python_sdk=bool(random.randrange(2)))


def mutated_call(random, call):
    if call.body and random.randrange(5):
        return A2aHttpRequest(call.method, call.path, body=mutated_json(random, json.loads(call.body), NAMES))
    if call.query and random.randrange(3):
        query = [*call.query, (random.choice([*NAMES, "page_size", *dict(call.query)]), random.choice(IN_A_URL))]
        return A2aHttpRequest(call.method, call.path, random.sample(query, random.randint(1, len(query))))
    verb = random.choice([call.method, call.method, "GET", "POST", "DELETE"])
    return A2aHttpRequest(verb, mangled_text(random, call.path, IN_A_URL), call.query, call.body)


def require_sendable(codec, refusal):
    status, body = codec.write_refusal(refusal, "decision")
    assert status < 500
    assert len(body) < 20_000
    assert "error" in json.loads(body)


@fuzzed(300)
def test_requests(random):
    codec, operation = some_codec(random), random.choice(WEIGHTED)
    call = mutated_call(random, codec.write_request(operation, sample_of(random, operation.request_type), "7"))
    try:
        operation, request = codec.read_request(call)
    except Refusal as refusal:
        require_sendable(codec, refusal)
        return REFUSED
    onward = some_codec(random, ROOMY)
    request.tenant = ""  # The gateway puts the agent's own there.
    if operation in (CREATE_CONFIG, GET_CONFIG):  # A path has no way to leave these out.
        request.task_id, request.id = request.task_id or "t", request.id or "p"
    understood, again = onward.read_request(onward.write_request(operation, request, "7"))
    assert understood is operation
    if not onward.is_legacy:
        assert msgspec.json.encode(again) == msgspec.json.encode(request)
    return ACCEPTED


@fuzzed(300)
def test_replies(random):
    codec, operation = some_codec(random), random.choice(WEIGHTED)
    body = mutated_json(
        random, json.loads(codec.write_reply(operation, sample_of(random, operation.reply_type))), NAMES
    )
    try:
        reply = codec.dialect.read_reply(operation, codec.read_result(operation, 200, body))
    except (MalformedMessage, UpstreamRpcError):
        return REFUSED
    if operation.streams and reply == model.Empty():  # A keep-alive is not passed on.
        return ACCEPTED
    onward = some_codec(random, ROOMY)
    again = onward.dialect.read_reply(
        operation, onward.read_result(operation, 200, onward.write_reply(operation, reply))
    )
    if not onward.is_legacy:
        assert msgspec.json.encode(again) == msgspec.json.encode(reply)
    return ACCEPTED


@fuzzed(150)
def test_error_bodies(random):
    codec, reason = some_codec(random), random.choice([Reason.INVALID_PARAMS, random.choice(list(Reason))])
    status, body = codec.write_refusal(Refusal(reason, "See agent.internal.", violations={"id": "Bad."}), "decision")
    status = random.choice([status, status, 200, 302, 404, 500])
    try:
        codec.read_result(random.choice(WEIGHTED), status, mutated_json(random, json.loads(body), NAMES))
    except UpstreamRpcError as error:
        refusal = from_agent_error(error, ["agent.internal"], ["secret"])
        assert refusal.reason is not Reason.INTERNAL_ERROR
        assert "error" in json.loads(some_codec(random).write_refusal(refusal, "decision")[1])
        return ACCEPTED
    except MalformedMessage:
        return REFUSED
    assert status == 200
    return REFUSED
