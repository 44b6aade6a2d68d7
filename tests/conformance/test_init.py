"""These tests run `conformance init URL` against real servers, and then use the file that it writes."""

import json
import re
import ssl
import tomllib
from contextlib import ExitStack, closing

import pytest
import trustme
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from a2a_gateway.demo.agents import serving
from a2a_gateway.demo.process import free_port
from conformance.interrupts import InterruptHandler
from conformance.mocks.agent import MockAgent
from conformance.mocks.keys import server_tls
from conformance.mocks.listener import HttpListener
from conformance.protocol.jose import SigningKey
from conformance.run_setup import RunOptions, open_run
from conformance.target import read_target
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.conformance import checked, conformance
from tests.harness.gateway import cli

KEY = "the-teams-own-key"
HOSTILE = '"\nallow = ["stop"]\r[operator]\x1b[2J\u202e\ud800'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("CONFORMANCE_KEY", "CONFORMANCE_SECOND_KEY"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


def init(folder, *arguments):
    """Return what the command printed, and the file that it wrote."""
    ran = cli("conformance", "init", *arguments)
    assert ran.code == 0, ran.err
    text = (file := folder / "conformance.toml").read_text()
    read_target(file)
    assert KEY not in text + ran.out
    return " ".join(ran.out.split()), tomllib.loads(text)


def can_send(folder):
    with ExitStack() as stack:
        options = RunOptions(target_file=folder / "conformance.toml")
        run = open_run(options, stack, InterruptHandler(), strict=False)
        return run.endpoint.send(run.token()).ok


def behind_a_key(header, value, hidden="nothing"):
    def wrap(app):
        async def guarded(scope, receive, send):
            if scope["type"] == "http" and (header.encode(), value.encode()) not in scope["headers"]:
                return await JSONResponse({"error": "no key"}, 401)(scope, receive, send)
            if hidden in scope.get("path", ""):
                return await JSONResponse({}, 404)(scope, receive, send)
            return await app(scope, receive, send)

        return guarded

    return wrap


def documents(make, seen=None):
    """Serve the JSON documents that `make(url)` gives by path. Every other request needs a credential."""

    def make_app(url):
        async def serve(request):
            (seen if seen is not None else []).append(request)
            found = make(url.rstrip("/")).get(request.url.path)
            response = JSONResponse({}, 200 if found else 401)
            response.body = json.dumps(found or {}).encode()
            response.headers["content-length"] = str(len(response.body))
            return response

        return Starlette(routes=[Route("/{any:path}", serve, methods=["GET", "POST"])])

    return serving(make_app)


def test_two_commands_check_a_bare_agent_and_skipped_checks_are_reported(folder):
    with SdkAgent() as agent:
        said, file = init(folder, agent.url)
        ran = conformance("run", "--json", "--only", "PRO-11,PRO-12,NET", "--skip", "pro-12", "--skip", "NET")
    assert file == {"url": agent.url, "clients": {}}
    assert "interfaces: JSON-RPC 1.0" in said
    assert "it answers a call that has no credential" in said
    assert said.endswith("a2a-gateway conformance run")
    assert (ran.having("pass"), ran.having("fail")) == (["PRO-11"], [])
    assert {ran.checks[each]["reason"] for each in ("PRO-12", "NET-03")} == {"it was skipped with --skip"}
    assert "skipped with --skip" in ran.err
    again = cli("conformance", "init", agent.url)
    assert (again.code, "File exists" in again.err) == (1, True)


@pytest.mark.parametrize(
    ("header", "value", "options", "written"),
    [
        ("authorization", f"Bearer {KEY}", (), {}),
        ("x-api-key", KEY, (), {"header": "X-API-Key"}),
        ("x-team", KEY, ("--header", "X-Team"), {"header": "X-Team"}),
    ],
)
def test_a_card_behind_a_key_is_found(header, value, options, written, folder, monkeypatch):
    with SdkAgent(wrap=behind_a_key(header, value)) as agent:
        without = cli("conformance", "init", agent.url, *options)
        monkeypatch.setenv("CONFORMANCE_KEY", "another-key")
        wrong = cli("conformance", "init", agent.url, *options)
        assert (without.code, wrong.code, list(folder.iterdir())) == (1, 1, [])
        assert ("set CONFORMANCE_KEY" in without.err, "CONFORMANCE_KEY got HTTP 401" in wrong.err) == (True, True)
        monkeypatch.setenv("CONFORMANCE_KEY", KEY)
        said, file = init(folder, agent.url, *options)
        assert can_send(folder)
    assert "behind a login" in said
    assert file["clients"] == {"first": {"api_key_env": "CONFORMANCE_KEY"} | written}


def test_a_target_that_serves_no_card_needs_one_given(folder, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", KEY)
    with SdkAgent(wrap=behind_a_key("x-team", KEY, hidden="well-known")) as agent:
        scheme = {"apiKeySecurityScheme": {"location": "header", "name": "X-Team"}}
        (folder / "card.json").write_text(json.dumps(plain_card(agent.url, securitySchemes={"key": scheme})))
        refused = cli("conformance", "init", agent.url, "--key-env", "TEAM_KEY", "--header", "X-Team")
        _, file = init(folder, agent.url, "--key-env", "TEAM_KEY", "--card", "card.json")
        assert can_send(folder)
    assert (refused.code, "give one with --card" in refused.err) == (1, True)
    assert (file["card"], file["clients"]["first"]) == ("card.json", {"api_key_env": "TEAM_KEY", "header": "X-Team"})


def test_a_backend_at_another_port_is_called_only_if_the_user_allows_it(folder):
    with SdkAgent() as backend, documents(lambda _: {"/.well-known/agent-card.json": plain_card(backend.url)}) as url:
        said, file = init(folder, url)
        report = checked(folder, (folder / "conformance.toml").read_text(), "CRD-02")
        assert ("origins" in file, report.having("pass"), backend.url.rstrip("/") in said) == (False, [], True)
        (folder / "conformance.toml").unlink()
        said, file = init(folder, url, "--origin", backend.url)
        assert (file["origins"], "points to" in said, can_send(folder)) == ([backend.url], False, True)


def test_fixed_headers_get_past_a_proxy_and_a_secret_one_stays_out_of_the_file(folder, monkeypatch):
    monkeypatch.setenv("PROXY_SECRET", KEY)
    tenant, proxy = behind_a_key("x-tenant", "staging"), behind_a_key("x-proxy", KEY)
    with SdkAgent(wrap=lambda app: tenant(proxy(app))) as agent:
        options = ("--fixed-header", "X-Tenant: staging", "--secret-header", "X-Proxy: PROXY_SECRET")
        assert cli("conformance", "init", agent.url, *options[:2]).code == 1
        _, file = init(folder, agent.url, *options)
        assert can_send(folder)
    assert file["headers"] == {"X-Tenant": "staging", "X-Proxy": {"env": "PROXY_SECRET"}}


def test_a_redirect_to_the_card_is_followed_only_at_the_target(webhook, folder):
    def wrap(app):
        async def moved(scope, receive, send):
            if scope.get("path") == "/card":
                return await JSONResponse(plain_card(agent.url))(scope, receive, send)
            return await (RedirectResponse(place) if scope.get("method") == "GET" else app)(scope, receive, send)

        return moved

    with SdkAgent(wrap=wrap) as agent:
        place = webhook.url
        assert f"It redirects to {place}" in cli("conformance", "init", agent.url).err
        place = "/card"
        _, file = init(folder, agent.url)
        assert (file["card"], can_send(folder)) == (f"{agent.url}card", True)


def test_a_run_in_which_every_check_is_skipped_is_no_success():
    ran = conformance("run", f"http://127.0.0.1:{free_port()}/", "--only", "NET", "--skip", "NET")
    assert (ran.code, "No check ran." in ran.out) == (1, True)


def test_this_gateway_is_recognised(gateway, echo, alice, folder, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_KEY", alice.secret)
    url = f"{gateway.url}/agents/{echo}/"
    said, file = init(folder, f"{url}.well-known/agent-card.json", "--client-id", "alice")
    assert (file["url"], file["mcp_url"]) == (url, f"{gateway.url}/mcp")
    assert (file["memory_url"], len(file["admin_urls"])) == (f"{gateway.url}/agents/store/", 5)
    assert file["clients"] == {"first": {"id": "alice", "secret_env": "CONFORMANCE_KEY"}}
    assert f"the OAuth issuer {gateway.url}" in said
    assert "it takes the key from CONFORMANCE_KEY, for the client alice" in said
    assert can_send(folder)


def test_an_mcp_server_is_found_without_an_agent(folder):
    with serving(lambda _: MCPServer("tools").streamable_http_app(), with_lifespan=True) as url:
        said, file = init(folder, url)
        assert can_send(folder)
    assert (file, "and no agent" in said) == ({"mcp_url": f"{url.rstrip('/')}/mcp", "clients": {}}, True)


def test_a_certificate_that_is_the_only_credential_becomes_a_clients(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("first.invalid").private_key_and_cert_chain_pem.write_to_path(folder / "first.pem")
    with closing(HttpListener("127.0.0.1", 0, None)) as listener:
        url = f"https://127.0.0.1:{listener.server_address[1]}/"
        listener.serve = MockAgent("echo", url, SigningKey.new(), "", []).serve
        listener.tls = server_tls(authority, "127.0.0.1")
        authority.configure_trust(listener.tls)
        listener.tls.verify_mode = ssl.CERT_REQUIRED
        assert "give --ca-file" in cli("conformance", "init", url).err
        assert "give --certificate" in cli("conformance", "init", url, "--ca-file", "ca.pem").err
        _, file = init(folder, url, "--ca-file", "ca.pem", "--certificate", "first.pem")
        assert can_send(folder)
    assert file == {"url": url, "ca_file": "ca.pem", "clients": {"first": {"certificate": "first.pem"}}}


def test_what_a_target_says_stays_text_and_allows_no_other_origin(webhook, folder, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_KEY", KEY)
    other_host, same_host, seen = webhook.url.replace("127.0.0.1", "localhost"), f"http://127.0.0.1:{free_port()}", []

    def make(url):
        urls = [url, other_host, same_host, f"https://{HOSTILE}", f"https://{KEY}.invalid"]
        listed = [{"url": each, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"} for each in urls]
        schemes = {"a": {"type": "apiKey", "in": "header", "name": HOSTILE}, "b": {"type": "mutualTLS"}}
        card = plain_card(name=HOSTILE + KEY, supportedInterfaces=listed, securitySchemes=schemes)
        resource = {"resource": url, "authorization_servers": [other_host]}
        return {"/.well-known/agent.json": card, "/.well-known/oauth-protected-resource": resource}

    with documents(make, seen) as url:
        said, file = init(folder, url)
    text = (folder / "conformance.toml").read_text()
    assert set(file) == {"url", "card", "clients"}
    assert re.search(f'# origins = ."http://localhost:[0-9]+", "{same_host}"', text)
    assert (said + text.replace("\n", "")).isprintable()
    assert ("a client certificate" in said, webhook.posts, len(seen) < 25) == (True, [], True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("http://127.0.0.1:{port}",), 1, "Connection refused"),
        (("http://user:hunter2@127.0.0.1:{port}",), 1, "without a user"),
        (("http://127.0.0.1:{port}", "--key-env", "hunter2"), 1, "--key-env: its variable must hold"),
        (("http://127.0.0.1:{port}", "--card", "absent.json"), 1, "absent.json: No such file"),
        (("http://127.0.0.1:{port}", "--secret-header", "X-Proxy: hunter2"), 1, "X-Proxy: its variable must hold"),
        (("http://127.0.0.1:{port}", "--secret-header", "hunter2"), 1, "takes 'NAME: VARIABLE'"),
        (("agent.example/a2a", "--card", "card.json"), 2, "go with a URL"),
    ],
)
def test_a_mistake_is_named_and_writes_no_file(arguments, code, message, folder):
    ran = cli("conformance", "init", *(each.format(port=free_port()) for each in arguments))
    assert (ran.code, message in ran.err, "hunter2" in ran.err, list(folder.iterdir())) == (code, True, False, [])
