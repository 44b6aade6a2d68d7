"""The gRPC listener's settings, TLS, start and stop."""

import asyncio
import contextlib
import os
import socket
import ssl
import sys
import threading
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import unquote

import grpc
import httpx
import pytest
import trustme
from a2a.client import ClientConfig
from a2a.types import SendMessageRequest
from google.protobuf.json_format import ParseDict

from a2a_gateway.cards import CardError
from a2a_gateway.client import connect
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.errors import ConfigError
from a2a_gateway.net import relay_sockets
from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import frame, task
from tests.harness.gateway import Gateway, message, wait_until
from tests.harness.grpc_calls import (
    OPTIONS,
    RawGrpcCall,
    answer_to,
    begin,
    call,
    open_channel,
    path_of,
    request_for,
    with_grpc,
)
from tests.harness.oauth import GRANT
from tests.harness.tools import call_tool

AUTHORITY = trustme.CA()
PROXIED = 'tls_proxy = true\npublic_url = "https://a.example"\n'
PROGRAM = Path(__file__).parents[2] / "upstream/mcp/untidy_program.py"
LISTING = {"message": message(parts=[{"data": {"skill": "records.list", "input": {"collection": "c"}}}])}


@pytest.mark.parametrize(
    ("server", "address"),
    [
        ("", None),
        ("grpc_port = 9", "127.0.0.1:9"),
        ('grpc_port = 9\nhost = "::1"', "[::1]:9"),
        (PROXIED + 'grpc_port = 9\ngrpc_address = "RPC.example:443"', "rpc.example:443"),
    ],
)
def test_the_public_address_is_the_listeners_unless_it_is_set(server, address):
    assert parse_toml("gateway.toml", f"[server]\n{server}", Settings).grpc_address == address


@pytest.mark.parametrize(
    ("server", "fault"),
    [
        ("grpc_port = 8480", "HTTP is served on that port"),
        ('grpc_address = "localhost:9"', "set grpc_port too"),
        ('grpc_port = 9\nhost = "192.0.2.1"', "needs TLS"),
        ('grpc_port = 9\ngrpc_address = "a.example:9"', "unencrypted"),
        (PROXIED + "grpc_port = 9", "set grpc_address"),
        (PROXIED + 'grpc_port = 9\ngrpc_address = "https://a.example:9"', "without a scheme"),
        (PROXIED + 'grpc_port = 9\ngrpc_address = "a.example:99999"', "not a host and port"),
    ],
)
def test_an_unusable_setting_is_a_mistake(server, fault):
    with pytest.raises(ConfigError, match=fault):
        parse_toml("gateway.toml", f"[server]\n{server}", Settings)


def test_without_the_extra_serve_and_doctor_say_how_to_install_it(stopped):
    def without_grpcio(name, real=metadata.version):
        return real("not installed" if name == "grpcio" else name)

    assert "its extra is installed" in with_grpc(stopped).cli("doctor").out
    with mock.patch.object(metadata, "version", without_grpcio):
        for outcome in (stopped.cli("serve"), stopped.cli("doctor")):
            assert (outcome.code, "pip install '.[grpc]'" in outcome.out + outcome.err) == (1, True)


def test_a_port_in_use_stops_the_start(stopped):
    with socket.create_server(("127.0.0.1", with_grpc(stopped).grpc_port), reuse_port=True):
        assert stopped.exit_code_of_serve() == 1
    assert f"cannot listen on 127.0.0.1:{stopped.grpc_port}" in stopped.log


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A gateway with TLS from a private CA, and a token that is bound to the certificate `own`."""
    with Gateway(tmp_path_factory.mktemp("tls")) as gateway:
        gateway.write_rules(USERS_MAY_DO_ANYTHING, "users")
        (gateway.home / "tls.pem").touch(0o600)
        AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(gateway.home / "tls.pem")
        AUTHORITY.cert_pem.write_to_path(gateway.home / "ca.pem")
        with_grpc(gateway).configure(tls={"cert_file": "tls.pem", "key_file": "tls.pem", "client_ca_file": "ca.pem"})
        caller, url = gateway.add_client("--group", "users"), f"https://127.0.0.1:{gateway.port}"
        gateway.http.close()
        gateway.http = httpx.Client(base_url=url, verify=tls_context(), trust_env=False)
        gateway.start()
        own = AUTHORITY.issue_cert("own.example")
        with httpx.Client(verify=tls_context(own), trust_env=False) as showing:
            issued = showing.post(f"{url}/oauth/token", data=GRANT, auth=(caller.name, caller.secret)).json()
        bound = {"Authorization": f"Bearer {issued['access_token']}"}
        yield SimpleNamespace(gateway=gateway, url=url, caller=caller, own=own, bound=bound)


def tls_context(leaf=None):
    AUTHORITY.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    if leaf:
        leaf.configure_cert(context)
    return context


def test_tls_is_required_and_a_certificate_is_optional_but_binds_its_token(secured):
    def outcome(headers, leaf=None, is_encrypted=True):
        pair = (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()) if leaf else ()
        credentials = grpc.ssl_channel_credentials(AUTHORITY.cert_pem.bytes(), *pair) if is_encrypted else None
        with open_channel(secured.gateway, credentials) as channel:
            return call(channel, headers, "store", "SendMessage", LISTING).outcome

    unbound, bound, other = secured.caller.headers, secured.bound, AUTHORITY.issue_cert("other.example")
    assert outcome(unbound) == outcome(bound, secured.own) == ("OK", None)
    assert outcome(bound) == outcome(bound, other) == ("UNAUTHENTICATED", "INVALID_TOKEN")
    assert (
        outcome(unbound, is_encrypted=False) == outcome(unbound, trustme.CA().issue_cert("a")) == ("UNAVAILABLE", None)
    )


def list_records_by_connect(url, caller, **options):
    async def run():
        config = ClientConfig(supported_protocol_bindings=["GRPC"])
        async with connect(url, "store", client_id=caller.name, secret=caller.secret, config=config, **options) as sdk:
            return [event async for event in sdk.send_message(ParseDict(LISTING, SendMessageRequest()))]

    return asyncio.run(run())


def test_connect_trusts_the_same_private_ca_over_grpc_as_over_http(secured, monkeypatch):
    assert list_records_by_connect(secured.url, secured.caller, tls=tls_context())
    monkeypatch.setenv("SSL_CERT_FILE", str(secured.gateway.home / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert list_records_by_connect(secured.url, secured.caller)
    monkeypatch.setattr(ssl.SSLContext, "get_ca_certs", lambda self, binary_form: [])  # As with a folder of CAs.
    with pytest.raises(ValueError, match="grpc_channel_factory"):
        list_records_by_connect(secured.url, secured.caller)


def test_connect_names_the_setting_if_the_gateway_serves_no_grpc(gateway, alice):
    with pytest.raises(CardError, match="needs grpc_port"):
        list_records_by_connect(gateway.url, alice)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_name_of_a_closed_relay_gives_no_one_its_callers_certificate(secured):
    """grpcio hangs up on bytes that are not HTTP/2, while the caller's connection waits for the end of its TLS."""

    def relays():
        return set(unix_sockets(pid, is_listening=False)) - {private}

    def calls():
        return {each["id"]: each["outcome"] for each in gateway.audit() if each.get("via") == "grpc"}

    def is_free(name):
        with contextlib.suppress(OSError):
            local.bind(f"\0{name}")
            return True

    gateway, pid = secured.gateway, secured.gateway.process.pid
    [private] = unix_sockets(pid, is_listening=True)
    wait_until(lambda: not relays())
    plain = socket.create_connection(("127.0.0.1", gateway.grpc_port))
    with tls_context(secured.own).wrap_socket(plain, server_hostname="127.0.0.1") as caller:
        [name], local = wait_until(relays), socket.socket(socket.AF_UNIX)
        caller.sendall(b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n")
        wait_until(lambda: is_free(name))
        local.connect(f"\0{private}")
        before = calls()
        with RawGrpcCall(local, secured.bound, path_of("SendMessage")) as raw:
            content = request_for("SendMessage", "store", LISTING).SerializeToString()
            raw.upload(len(content), content)
            assert raw.wait_for_end()
    assert calls() == before


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_grpcio_names_a_relay_as_the_gateway_does(platform, monkeypatch):
    async def peer_and_name():
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("s", {"m": handler})])
        server.add_insecure_port(sockets.server)
        await server.start()
        relay, name = sockets.connect()
        with RawGrpcCall(relay, {}, "/s/m") as raw:
            await asyncio.to_thread(raw.wait_for_end)
        await server.stop(None)
        return name

    async def note_peer(_, context):
        peers.append(unquote(context.peer()))

    if platform == "linux" != sys.platform:
        pytest.skip("needs abstract sockets")
    monkeypatch.setattr(relay_sockets, "sys", SimpleNamespace(platform=platform))
    peers, handler = [], grpc.stream_stream_rpc_method_handler(note_peer)
    with contextlib.closing(relay_sockets.RelaySockets()) as sockets:
        assert [asyncio.run(peer_and_name())] == peers


def unix_sockets(pid, is_listening):
    """Return the abstract names of a process's sockets."""
    own = {Path(os.path.realpath(link)).name for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    named = [row for row in rows if len(row) > 7 and f"socket:[{row[6]}]" in own]
    return [row[7].removeprefix("@") for row in named if (row[3] == "00010000") == is_listening]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_calls_outlast_a_tools_start_and_drain_at_the_end(stopped, own_agent, monkeypatch):
    async def until_released(call):
        made = task("TASK_STATE_WORKING")
        yield frame(call, {"task": made})
        await (asyncio.to_thread(released.wait, 20) if len(own_agent.calls) == 1 else asyncio.sleep(60))
        yield frame(call, {"task": made | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    def stream():
        next(begun := begin(channel, caller.headers, agent, "SendStreamingMessage", {"message": message()}))
        return begun

    monkeypatch.setenv("GRPC_TRACE", "http")
    monkeypatch.setenv("GRPC_VERBOSITY", "DEBUG")
    with_grpc(stopped).configure(limits={"drain_seconds": 2})
    assert stopped.cli("tool", "add", "p", "--", sys.executable, PROGRAM).code == 0
    caller, agent, released = stopped.add_client("--group", "users"), stopped.add_agent(own_agent), threading.Event()
    own_agent.script = until_released
    with open_channel(stopped.start()) as channel:
        finishing, endless = stream(), stream()
        assert "structuredContent" in call_tool(caller, "p.do").json()["result"]
        [private] = unix_sockets(stopped.process.pid, is_listening=True)
        with grpc.insecure_channel(f"unix-abstract:{private}", OPTIONS) as direct:
            grpc.channel_ready_future(direct).result(20)
            assert call(direct, caller.headers, "store", "SendMessage", LISTING).outcome == ("UNAVAILABLE", None)
        assert call(channel, caller.headers, "store", "SendMessage", LISTING).code == "OK"
        stopped.process.terminate()
        wait_until(lambda: call(channel, caller.headers, "store", "SendMessage", LISTING).code == "UNAVAILABLE")
        released.set()
        assert answer_to(finishing).reply["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
        assert answer_to(endless).outcome == ("UNAVAILABLE", "INTERRUPTED")
    assert stopped.process.wait(30) == 0
    assert all(" INFO " in line or "graceful" in line for line in stopped.log.splitlines()), stopped.log
