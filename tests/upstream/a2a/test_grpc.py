"""Calls to agents that speak gRPC. tests/interop has every operation, from every binding."""

import asyncio
import base64
import functools
import json
import os
import socket
import subprocess
import sys
from importlib import metadata
from unittest import mock

import grpc
import pytest
import trustme
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from a2a_gateway.config.limits import Limits
from a2a_gateway.demo.agents import serving
from a2a_gateway.net import grpc_channels, http2
from a2a_gateway.upstream.a2a.grpc_address import proposed_grpc_url
from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import EVERY_CAPABILITY, task
from tests.harness.company_proxy import CompanyProxy
from tests.harness.gateway import Gateway, message, reason_of, result_of, wait_until
from tests.harness.grpc_agents import GrpcSdkAgent, ScriptedGrpcAgent

LIMITS = {"message_bytes": 600_000, "held_bytes_each": 600_000, "upstream_silence_seconds": 3}
EXTENSION = "https://extensions.example/one"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A gateway with small limits, whose environment names a proxy that refuses every connection."""
    with Gateway(tmp_path_factory.mktemp("grpc"), limits=LIMITS) as gateway, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gateway.write_rules(USERS_MAY_DO_ANYTHING, "users")
        gateway.user = gateway.add_client("--group", "users", "--rate", "0")
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), proxy) | {"no_proxy": ""}
        with mock.patch.dict(os.environ, variables):
            gateway.start()
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def registered(strict):
    with ScriptedGrpcAgent() as agent:
        capabilities = EVERY_CAPABILITY | {"extensions": [{"uri": EXTENSION}]}
        agent.publish_interface(f"localhost:{agent.port}", capabilities=capabilities)
        agent.name = strict.add_agent(agent)
        strict.edit_trust("agents", agent.name, forward_blocking=True)  # So that a send is one call, with no stream.
        yield agent


@pytest.fixture
def agent(registered):
    registered.reset()
    return registered


def cause_of(gateway, response):
    record = gateway.record_of(response)
    return record.get("result", record)["cause"]


def answer_with(text):
    return {"task": task(artifacts=[{"artifactId": "a", "parts": [{"text": text}]}])}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_official_server_is_added_and_called_on_default_settings(strict, version):
    with GrpcSdkAgent(version) as sdk:
        name, user = strict.add_agent(sdk), strict.user
        shown = strict.cli("agent", "show", name, "--json").json
        assert (shown["speaks"], shown["call_url"]) == (f"GRPC {version}", f"http://{sdk.address}")
        done = result_of(user.send(name, "mirror", parts=[{"text": "mirror"}, {"data": {"n": 3}}]))["task"]
        assert json.dumps(done["artifacts"][0]["parts"][1]["data"]) == '{"n": 3}'
        events = [event["result"] for event in user.stream(name)]
        assert [next(iter(event)) for event in events] == ["task", "statusUpdate", "artifactUpdate", "statusUpdate"]
        assert reason_of(user.rpc(name, "CancelTask", {"id": done["id"]})) == "TASK_NOT_CANCELABLE"
        assert sdk.address not in user.rest(name, "GET", "/.well-known/agent-card.json").text
    strict.cli("agent", "remove", name)


@pytest.mark.parametrize(
    ("address", "registered_url", "proposed"),
    [
        ("agent.test:50051", "https://agent.test/a", "https://agent.test:50051"),
        ("grpc://Agent.test:50051", "https://agent.test", "https://agent.test:50051"),
        ("dns:///agent.test:50051", "http://agent.test:8000", "http://agent.test:50051"),
        ("agent.test", "https://agent.test:8443", "https://agent.test"),
        ("grpcs://agent.test:50051/", "http://agent.test", "https://agent.test:50051"),
        ("https://agent.test:50051", "http://agent.test", "https://agent.test:50051"),
        ("[::]:50051", "https://agent.test", "https://agent.test:50051"),
        ("localhost:50051", "http://[::1]:8000", "http://[::1]:50051"),
        ("http://agent.test:50051", "https://agent.test", None),
        *((address, "https://agent.test", None) for address in ("other.test:50051", "localhost:50051", "agent.test:0")),
        *((address, "http://agent.test", None) for address in ("unix:/tmp/a.sock", "unix-abstract:a", "xds:///a", "")),
        *((address, "http://agent.test", None) for address in ("dns://ns.test/agent.test:1", "me@agent.test:1")),
        *((address, "http://agent.test", None) for address in ("agent.test:1/path", "agent.test:1,other.test:2")),
    ],
)
def test_a_card_can_name_only_a_port_of_the_registered_host(address, registered_url, proposed):
    assert proposed_grpc_url(address, registered_url) == proposed


def test_calls_go_only_where_the_entry_says(strict, tmp_path):
    with ScriptedGrpcAgent() as own, ScriptedGrpcAgent() as other:
        own.publish_interface(f"unix:{tmp_path}/agent.sock")
        refused = strict.cli("agent", "add", "moving", own.url, "--vouch")
        assert (refused.code, "--grpc-url" in refused.err) == (1, True)
        name = strict.add_agent(own, "--grpc-url", f"http://127.0.0.1:{own.port}", "--on-change", "accept")
        own.publish_interface(f"127.0.0.1:{other.port}", version="2")
        strict.cli("policy", "apply")
        assert strict.cli("agent", "show", name, "--json").json["card"]["version"] == "2"
        result_of(strict.user.send(name))
        assert (len(own.calls), other.calls) == (1, [])
        strict.cli("agent", "remove", name)


def test_an_http_interface_is_preferred_unless_the_entry_has_a_grpc_url(strict):
    with ScriptedGrpcAgent() as own:
        legacy = {"url": own.url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}
        own.publish_interface(f"127.0.0.1:{own.port}", legacy)
        for options, speaks in (((), "JSONRPC 0.3"), (("--grpc-url", f"http://127.0.0.1:{own.port}"), "GRPC 1.0")):
            name = strict.add_agent(own, *options)
            assert strict.cli("agent", "show", name, "--json").json["speaks"] == speaks
            strict.cli("agent", "remove", name)


@pytest.mark.parametrize(
    "options",
    [
        ("--grpc-url", "unix:/tmp/agent.sock"),
        ("--grpc-url", "http://agent.test:50051"),
        ("--grpc-url", "https://agent.test/path"),
        ("--grpc-url", "https://agent.test", "--call-url", "https://agent.test"),
        ("--grpc-url", "https://agent.test", "--header", "Key-Bin", "--secret-env", "KEY"),
    ],
)
def test_an_entry_that_cannot_work_is_a_usage_error(strict, agent, options):
    refused = strict.cli("agent", "add", "candidate", agent.url, "--vouch", *options)
    assert (refused.code, "grpc" in refused.err.lower()) == (2, True)


def test_without_the_extra_adding_says_how_to_install_it(strict, agent):
    def version(name, real=metadata.version):
        return real("not-installed" if name == "grpcio" else name)

    with (
        mock.patch.object(metadata, "version", version),
        mock.patch.object(metadata, "requires", return_value=['grpcio; extra == "grpc"']),
    ):
        refused = strict.cli("agent", "add", "candidate", agent.url, "--vouch")
    assert (refused.code, "pip install '.[grpc]'" in refused.err) == (1, True)


def test_the_gateway_imports_grpcio_only_to_use_it():
    script = (
        "import sys, a2a_gateway.server, a2a_gateway.cli.agent, a2a_gateway.cli.doctor; print('grpc' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_what_an_agent_receives_and_what_it_activates(strict, agent):
    def activate(call):
        call.context.send_initial_metadata([("a2a-extensions", f"{EXTENSION},urn:other")])
        return {"task": task()}

    agent.script, trace = activate, f"00-{'ab' * 16}-{'cd' * 8}-01"
    headers = {"A2A-Extensions": f"{EXTENSION},urn:other", "traceparent": trace, "X-Callers-Own": "1"}
    response = strict.user.rpc(agent.name, "SendMessage", {"message": message(), "tenant": "south"}, headers)
    [call] = agent.calls
    assert (call.params["tenant"], response.headers["A2A-Extensions"]) == ("north", EXTENSION)
    assert set(call.metadata) == {"authorization", "a2a-version", "a2a-extensions", "traceparent", "user-agent"}
    assert (call.metadata["a2a-version"], call.metadata["a2a-extensions"]) == ("1.0", EXTENSION)
    claims = json.loads(base64.urlsafe_b64decode(call.metadata["authorization"].split(".")[1] + "=="))
    assert (agent.name in claims["aud"], "ab" * 16 in call.metadata["traceparent"]) == (True, True)


def test_an_integer_that_protobuf_would_round_is_not_sent(strict, agent):
    assert reason_of(strict.user.send(agent.name, parts=[{"data": {"n": 2**53 + 1}}])) == "INVALID_PARAMS"
    assert agent.calls == []
    result_of(strict.user.send(agent.name, parts=[{"data": {"n": 2**53}}]))


@pytest.mark.parametrize(
    ("code", "reason", "shown"),
    [
        ("INVALID_ARGUMENT", "INVALID_PARAMS", "[address] refused Bearer [secret]"),
        ("INTERNAL", "UPSTREAM_ERROR", "The agent failed with error -32603."),
        ("UNAUTHENTICATED", "UPSTREAM_UNAVAILABLE", "The agent turned the gateway away."),
        ("PERMISSION_DENIED", "UPSTREAM_UNAVAILABLE", "The agent turned the gateway away."),
        ("RESOURCE_EXHAUSTED", "UPSTREAM_UNAVAILABLE", "The agent is failing or busy."),
        ("CANCELLED", "UPSTREAM_UNAVAILABLE", "The agent is failing or busy."),
        ("UNAVAILABLE", "UPSTREAM_UNAVAILABLE", "The agent cannot be reached, or broke off."),
    ],
)
def test_a_status_reaches_the_caller_without_the_agents_host_or_token(strict, agent, code, reason, shown):
    agent.script = lambda call: call.context.abort(
        grpc.StatusCode[code], f"localhost:{agent.port} refused {call.metadata['authorization']}"
    )
    response = strict.user.send(agent.name)
    assert (reason_of(response), response.json()["error"]["message"].endswith(shown)) == (reason, True)
    assert len(agent.calls) == 1
    assert "Bearer" not in str(strict.record_of(response))


def then_failing(call):
    yield {"task": task("TASK_STATE_WORKING")}
    call.context.abort(grpc.StatusCode.UNAVAILABLE, "gone")


@pytest.mark.parametrize(
    ("script", "reason", "cause"),
    [
        (lambda call: b"\xff\xff", "INVALID_AGENT_RESPONSE", "not a protobuf Task"),
        (lambda call: (each for each in ()), "INVALID_AGENT_RESPONSE", "not exactly one message"),
        (lambda call: (task(id=call.params["id"]) for _ in "ab"), "INVALID_AGENT_RESPONSE", "not exactly one message"),
        (lambda call: task(), "INVALID_AGENT_RESPONSE", "about another task"),
        (lambda call: task(metadata={"a": "x" * 600_000}), "INVALID_AGENT_RESPONSE", "message_bytes (600000)"),
    ],
)
def test_a_bad_reply_is_refused_with_its_cause(strict, agent, script, reason, cause):
    made = result_of(strict.user.send(agent.name))["task"]
    agent.script = script
    response = strict.user.rpc(agent.name, "GetTask", {"id": made["id"]})
    assert (reason_of(response), cause in cause_of(strict, response)) == (reason, True)
    agent.script = lambda call: made | {"metadata": {"a": "x " * 250_000}}
    assert len(result_of(strict.user.rpc(agent.name, "GetTask", {"id": made["id"]}))["metadata"]["a"]) == 500_000


@pytest.mark.parametrize("script", [then_failing, lambda call: {"task": task("TASK_STATE_WORKING")}])
def test_a_stream_that_breaks_off_ends_in_an_error(strict, agent, script):
    agent.script = script
    first, last = strict.user.stream(agent.name)
    assert ("task" in first["result"], reason_of(last)) == (True, "UPSTREAM_UNAVAILABLE")


@pytest.mark.parametrize("size", [1, 2, 5, 9, 10, 1000])
def test_message_bytes_are_counted_however_the_frames_are_cut(size):
    frames = [(4, b"\0" * 6), (0, b"\0" * 300), (6, b"\0" * 8), (0, b""), (0, b"\0" * 7), (1, b"\0")]
    sent = b"".join(len(payload).to_bytes(3) + bytes([kind]) + b"\0" * 5 + payload for kind, payload in frames)
    counter = http2.Http2DataCounter()
    assert sum(counter.feed(sent[start : start + size]) for start in range(0, len(sent), size)) == 307


def test_a_stream_that_stays_open_after_its_task_has_ended_is_closed(strict, agent):
    def linger(call):
        yield {"task": task()}
        call.ended.wait(30)

    agent.script = linger
    with strict.user.streaming(agent.name) as (_, events):
        assert [event["result"]["task"]["status"]["state"] for event in events] == ["TASK_STATE_COMPLETED"]
    assert agent.calls[0].ended.wait(20)


def working_until_cancelled(call, **fields):
    yield {"task": task("TASK_STATE_WORKING", **fields)}
    call.ended.wait(30)


def test_a_silent_agent_times_out_and_a_caller_that_leaves_cancels_the_call(strict, agent):
    agent.script = working_until_cancelled
    assert reason_of(strict.user.stream(agent.name)[-1]) == "UPSTREAM_TIMEOUT"
    assert agent.calls[0].ended.wait(20)
    with strict.user.streaming(agent.name) as (response, events):
        next(events)
    assert agent.calls[1].ended.wait(20)
    assert wait_until(lambda: strict.record_of(response).get("result")).get("reason") != "UPSTREAM_TIMEOUT"


def test_a_large_reply_counts_against_the_byte_budget_while_it_arrives(strict, agent):
    agent.script = functools.partial(working_until_cancelled, metadata={"a": "x " * 200_000})
    with strict.user.streaming(agent.name) as (_, events):
        next(events)
        agent.script = lambda call: answer_with("x " * 200_000)
        refused = strict.user.send(agent.name)
        assert (reason_of(refused), "held_bytes_each" in refused.text) == ("OVERLOADED", True)
    wait_until(lambda: "result" in strict.user.send(agent.name).json())


def test_a_channel_is_reused_and_a_restarted_agent_is_reached_at_once(strict, agent):
    for _ in range(3):
        result_of(strict.user.send(agent.name))
    assert len({call.peer for call in agent.calls}) == 1

    agent.stop_grpc()
    for _ in range(5):
        assert reason_of(refused := strict.user.send(agent.name)) == "UPSTREAM_UNAVAILABLE"
    assert (str(agent.port) in cause_of(strict, refused), str(agent.port) in refused.text) == (True, False)
    assert f"127.0.0.1:{agent.port} does not answer now" in strict.cli("doctor").out

    agent.start_grpc(("grpc.max_concurrent_streams", 1), ("grpc.max_receive_message_length", 10_000))
    agent.script = working_until_cancelled
    with strict.user.streaming(agent.name) as (_, events):
        next(events)
        agent.reset()
        result_of(strict.user.send(agent.name))
    assert "larger than the agent accepts" in strict.user.send(agent.name, "x " * 10_000).text
    assert f"127.0.0.1:{agent.port} does not answer" not in strict.cli("doctor").out
    agent.stop_grpc()
    agent.start_grpc()


def test_a_port_that_does_not_speak_grpc_is_named_at_once(strict, agent):
    added = strict.cli("agent", "add", "mistaken", agent.url, "--vouch", "--grpc-url", agent.url)
    assert (added.code, "does not speak gRPC" in added.err) == (0, True)
    assert "does not speak gRPC" in cause_of(strict, strict.user.send("mistaken"))
    strict.cli("agent", "remove", "mistaken")


def test_a_rejected_oauth_token_is_replaced_once(strict, agent, tmp_path):
    issued = []

    def issue(request):
        issued.append(f"token-{len(issued)}")
        return JSONResponse({"access_token": issued[-1]})

    def accept_only(token, call):
        if call.metadata["authorization"] != f"Bearer {token}":
            call.context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
        return {"task": task()}

    (secret := tmp_path / "secret").write_text("s")
    with serving(lambda _: Starlette(routes=[Route("/", issue, methods=["POST"])])) as url:
        name = strict.add_agent(agent, "--token-url", url, "--client-id", "c", "--secret-file", secret)
        result_of(strict.user.send(name))
        agent.script = functools.partial(accept_only, f"token-{len(issued)}")
        result_of(strict.user.send(name))
        agent.script = functools.partial(accept_only, "none")
        assert (reason_of(strict.user.send(name)), len(agent.calls)) == ("UPSTREAM_UNAVAILABLE", 5)
    strict.cli("agent", "remove", name)


def test_mutual_tls_with_files_that_rotate(strict, tmp_path):
    authority, (chain, trusted, own) = trustme.CA(), (tmp_path / name for name in ("agent.pem", "ca.pem", "own.pem"))
    (served := authority.issue_cert("127.0.0.1")).private_key_and_cert_chain_pem.write_to_path(chain)
    pair = served.private_key_pem.bytes(), served.cert_chain_pems[0].bytes()
    credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True)

    def replace(path, content):
        (new := tmp_path / "new").touch(0o600)
        new.write_bytes(content.bytes())
        new.replace(path)

    def identify(call):
        return answer_with(next(iter(call.context.peer_identities())).decode())

    replace(trusted, authority.cert_pem)
    replace(own, authority.issue_cert("first.test").private_key_and_cert_chain_pem)
    with_tls = functools.partial(uvicorn.Config, ssl_certfile=chain)
    with mock.patch.object(uvicorn, "Config", with_tls), ScriptedGrpcAgent(credentials) as secure:
        secure.url, secure.script = secure.url.replace("http", "https"), identify
        name = strict.add_agent(secure, "--ca-file", trusted, "--cert-file", own)
        assert "first.test" in strict.user.send(name).text
        replace(own, authority.issue_cert("second.test").private_key_and_cert_chain_pem)
        assert "second.test" in strict.user.send(name).text
        replace(own, trustme.CA().issue_cert("third.test").private_key_and_cert_chain_pem)
        assert reason_of(strict.user.send(name)) == "UPSTREAM_UNAVAILABLE"
        replace(trusted, trustme.CA().cert_pem)
        assert "certificate is not trusted" in cause_of(strict, strict.user.send(name))
        assert len(secure.calls) == 2
    strict.cli("agent", "remove", name)


def test_calls_go_through_the_outbound_proxy(stopped, tmp_path):
    with CompanyProxy(tmp_path) as company, ScriptedGrpcAgent() as own:
        stopped.configure(outbound_proxy=company.settings())
        name, user = stopped.add_agent(own), stopped.add_client("--group", "users")
        stopped.start()
        result_of(user.send(name))
        assert company.requests.count(f"CONNECT 127.0.0.1:{own.port}") == 2  # `agent add` made the first.
        stopped.stop()


def test_the_address_rule_holds_at_every_connection_and_idle_channels_close(monkeypatch):
    """The name first leads to a permitted server, and then to one that the test's rule forbids."""
    addresses, resolve = {}, socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: resolve(addresses.get(host, host), *rest))
    monkeypatch.setattr(http2, "may_host_an_agent", lambda address: str(address) != "127.0.0.2")
    monkeypatch.setattr(grpc_channels, "_IDLE_SECONDS", 0)

    async def call(pool, port):
        relayed = await pool.take(f"http://agent.test:{port}", None)
        await relayed.channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(b"")
        pool.give_back(relayed)
        await relayed.channel.wait_for_state_change(grpc.ChannelConnectivity.READY)

    async def run(permitted, forbidden):
        pool, addresses["agent.test"] = grpc_channels.GrpcChannelPool(Limits(), None), "127.0.0.1"
        await asyncio.wait_for(call(pool, permitted.port), 20)
        addresses["agent.test"] = "127.0.0.2"
        with pytest.raises(OSError, match="not one that the gateway may connect to"):
            await call(pool, permitted.port)
        await pool.close()
        with pytest.raises(BlockingIOError):
            forbidden.accept()

    with ScriptedGrpcAgent() as permitted, socket.create_server(("127.0.0.2", permitted.port)) as forbidden:
        forbidden.setblocking(False)
        asyncio.run(run(permitted, forbidden))
        assert len(permitted.calls) == 1
