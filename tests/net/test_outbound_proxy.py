"""The outbound proxy, against tinyproxy. Names are resolved by a table here, and by the machine in tinyproxy."""

import asyncio
import base64
import contextlib
import functools
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import pytest
import trustme
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.demo.agents import serving
from a2a_gateway.errors import ConfigError
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import RequestNotSent
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.push.configs import Webhook as WebhookConfig
from a2a_gateway.upstream.push.webhook import post_event
from tests.harness.agents import Webhook
from tests.harness.company_proxy import PASSWORD, CompanyProxy
from tests.harness.gateway import reason_of, result_of, wait_until
from tests.harness.push import Scene
from tests.harness.tools import mcp
from tests.telemetry.collector import Collector

AUTHORITY = trustme.CA()
TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
AUTHORITY.configure_trust(TRUSTING)
NOT_PERMITTED = "its address is not one that the gateway may connect to"


@pytest.fixture
def company(tmp_path):
    with CompanyProxy(tmp_path) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    chain = tmp_path_factory.mktemp("tls") / "chain.pem"
    AUTHORITY.issue_cert("agent.test", "localhost").private_key_and_cert_chain_pem.write_to_path(chain)
    with Webhook() as plain, contextlib.ExitStack() as running:
        with mock.patch.object(uvicorn, "Config", functools.partial(uvicorn.Config, ssl_certfile=chain)):
            secure = running.enter_context(Webhook())
        ports = {"plain": urlsplit(plain.url).port, "secure": urlsplit(secure.url).port}
        yield SimpleNamespace(plain=plain, secure=secure, ports=ports)


@pytest.fixture(autouse=True)
def known_names(monkeypatch):
    """The names that the gateway can resolve. `localhost` is left out, to be a name that only the proxy knows."""
    known, resolve = {"agent.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}, socket.getaddrinfo

    def from_the_table(host, port, family=0, type=0, proto=0, flags=0):
        addresses = known.get(host, [host])
        return [
            found for each in addresses for found in resolve(each, port, family, type, proto, socket.AI_NUMERICHOST)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", from_the_table)
    return known


def proxy_of(table):
    return Settings.model_validate({"outbound_proxy": table}).proxy_for(Path())


def fetch(table, url, rule=lambda address: True):
    async def get():
        try:
            async with HttpClient(Limits(), proxy_of(table), rule) as client:
                return (await client.request("GET", url, {}, tls=TRUSTING)).status
        except RequestNotSent as error:
            return str(error)

    return asyncio.run(get())


@pytest.mark.parametrize(
    ("url", "changes", "asked"),
    [
        ("https://agent.test:{secure}/", {}, "CONNECT 127.0.0.1:{secure}"),
        ("http://agent.test:{plain}/", {}, "CONNECT 127.0.0.1:{plain}"),
        ("http://127.0.0.1:{plain}/a?b=c", {}, "GET http://127.0.0.1:{plain}/a?b=c"),
        ("https://localhost:{secure}/", {"by_name": True}, "CONNECT localhost:{secure}"),
        ("http://localhost:{plain}/", {"by_name": True}, "GET http://localhost:{plain}/"),
        ("https://agent.test:{secure}/", {"bypass": ["other.test", ".gent.test"]}, "CONNECT 127.0.0.1:{secure}"),
        ("https://agent.test:{secure}/", {"bypass": ["Agent.test"], "by_name": True}, None),
        ("https://agent.test:{secure}/", {"bypass": ["*.test"]}, None),
        ("https://agent.test:{secure}/", {"bypass": ["127.0.0.0/24"]}, None),
        ("https://agent.test:{secure}/", {"bypass_loopback": True}, None),
        ("http://127.0.0.1:{plain}/", {"bypass_loopback": True, "by_name": True}, None),
    ],
)
def test_what_the_proxy_is_asked_for(company, servers, url, changes, asked):
    url = url.format(**servers.ports)
    assert fetch(company.settings(**changes), url) == 200
    assert company.requests == ([asked.format(**servers.ports)] if asked else [])
    received = (servers.secure if url.startswith("https") else servers.plain).posts[-1].headers
    assert (received["Host"], "Proxy-Authorization" in received) == (urlsplit(url).netloc, False)


def test_a_certificate_is_verified_for_the_name_though_the_proxy_gets_the_address(company, servers):
    assert "not valid for 'other.test'" in fetch(company.settings(), f"https://other.test:{servers.ports['secure']}/")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("host", "by_name"),
    [("agent.test", False), *((host, True) for host in ("127.0.0.1", "0x7f000001", "0x7f.1", "[::ffff:127.0.0.1]"))],
)
def test_an_address_that_the_rule_forbids_is_never_given_to_the_proxy(company, servers, scheme, host, by_name):
    url = f"{scheme}://{host}:{servers.ports['plain']}/"
    assert NOT_PERMITTED in fetch(company.settings(by_name=by_name), url, lambda address: not address.is_loopback)
    assert company.requests == []


def test_of_several_addresses_only_the_permitted_ones_are_tried_in_turn(company, servers, known_names):
    known_names["agent.test"], port = ["127.0.0.3", "127.0.0.2", "127.0.0.1"], servers.ports["secure"]
    assert fetch(company.settings(), f"https://agent.test:{port}/", lambda address: str(address) != "127.0.0.3") == 200
    assert company.requests == [f"CONNECT 127.0.0.2:{port}", f"CONNECT 127.0.0.1:{port}"]


@pytest.mark.parametrize(
    ("url", "networks", "listed", "asked", "cause"),
    [
        ("http://agent.test:{plain}/", ["127.0.0.0/8"], [], "CONNECT 127.0.0.1:{plain}", None),
        ("http://agent.test:{plain}/", [], [], None, NOT_PERMITTED),
        ("http://agent.test:{plain}/", [], ["agent.test"], None, NOT_PERMITTED),
        ("https://agent.test:{secure}/", [], ["other.test"], None, NOT_PERMITTED),
        ("https://localhost:{secure}/", [], [], None, "its name is unknown here"),
        ("https://localhost:{secure}/", [], ["localhost"], "CONNECT localhost:{secure}", "is not trusted"),
    ],
)
def test_the_proxy_resolves_a_webhook_only_if_it_is_listed(company, servers, url, networks, listed, asked, cause):
    proxy = proxy_of(company.settings(by_name=True, webhooks_by_name=listed))
    failure = asyncio.run(post_event(WebhookConfig(url.format(**servers.ports)), b"{}", {}, networks, Limits(), proxy))
    assert company.requests == ([asked.format(**servers.ports)] if asked else [])
    assert cause in failure.cause if cause else failure is None
    assert not failure or failure.is_final == (cause == NOT_PERMITTED)


def test_a_proxy_that_allows_hosts_by_name_and_tunnels_only_to_one_port(tmp_path, servers):
    (tmp_path / "hosts").write_text("^localhost$\n")
    rules = f'Filter "{tmp_path / "hosts"}"', "FilterDefaultDeny Yes", f"ConnectPort {servers.ports['secure']}"
    with CompanyProxy(tmp_path, *rules) as strict:
        refusal = fetch(strict.settings(), f"https://agent.test:{servers.ports['secure']}/")
        assert ("HTTP 403 to CONNECT 127.0.0.1" in refusal, "set by_name" in refusal) == (True, True)
        for url in ("https://localhost:{secure}/", "http://localhost:{plain}/"):
            assert fetch(strict.settings(by_name=True), url.format(**servers.ports)) == 200


def test_a_fault_of_the_proxy_is_named_and_nothing_goes_around_it(company, servers):
    url, served = f"https://agent.test:{servers.ports['secure']}/", len(servers.secure.posts)
    company.password_file.write_text("an-old-password")
    assert "check user and password" in fetch(company.settings(), url)
    for each in (url, servers.plain.url):
        assert "check user and password" in fetch(company.settings(user=None, password=None), each)
    company.password_file.unlink()
    assert "proxy.secret cannot be read" in fetch(company.settings(), url)
    assert "proxy.secret cannot be read" in fetch(company.settings(), servers.plain.url)
    company.password_file.write_text(PASSWORD)
    assert "cannot be reached" in fetch(company.settings(url=f"http://127.0.0.2:{company.port}"), url)
    assert "the proxy broke off" in fetch(company.settings(url=f"http://127.0.0.1:{servers.ports['secure']}"), url)
    assert len(servers.secure.posts) == served
    assert fetch(company.settings(), url) == 200


def test_the_environments_proxy_is_ignored_but_mentioned(company, servers, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://gateway:{PASSWORD}@127.0.0.1:{company.port}")
    assert fetch(None, f"https://agent.test:{servers.ports['secure']}/") == 200
    assert "set [outbound_proxy]" in fetch(None, f"https://localhost:{servers.ports['secure']}/")
    assert company.requests == []


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (f'url = "http://me:{PASSWORD}@proxy.test"', "holds a user name or password"),
        (f'url = "http://proxy.test"\nuser = "me"\npassword = "{PASSWORD}"', "wrong type"),
        ('url = "http://proxy.test"\nuser = "me"', "go together"),
        ('url = "socks5://proxy.test:1080"', "only a proxy that is reached over plain HTTP"),
        ('url = "http://proxy.test/proxy.pac"', "only a host and a port"),
        ('url = "http://proxy.test"\nbypass = ["a.test,b.test"]', "not a host name"),
        ('url = "http://proxy.test"\nbypass = ["10.0.0.1/8"]', "not a network"),
        ('url = "http://proxy.test"\nwebhooks_by_name = ["*"]', "not a host name"),
    ],
)
def test_a_mistake_in_the_table_is_named_without_the_password(lines, message):
    with pytest.raises(ConfigError, match=message) as raised:
        parse_toml("gateway.toml", f"[outbound_proxy]\n{lines}", Settings)
    assert PASSWORD not in str(raised.value)


def test_the_password_is_closed_to_stdio_tools_and_checked_before_any_call(stopped):
    table = {"url": "http://127.0.0.1:1", "user": "me", "password": {"file": "proxy.secret"}}
    stopped.configure(outbound_proxy=table)
    assert ProtectedSecretFiles.of(Settings.model_validate({"outbound_proxy": table}), [], []).secrets == {
        "proxy.secret"
    }
    assert "proxy.secret cannot be read" in stopped.cli("doctor").out
    assert (stopped.exit_code_of_serve(), "proxy.secret cannot be read" in stopped.log) == (78, True)


def test_the_gateway_and_its_commands_make_every_call_through_the_proxy(
    company, stopped, own_agent, webhook, tool_server, issuer
):
    def asked_for(url):
        return sum(request.split()[1].startswith(url) for request in company.requests)

    with Collector() as collector:
        stopped.configure(outbound_proxy=company.settings(), otel={"enabled": True, "endpoint": collector.url})
        scene, tools, upstreams = Scene(stopped, own_agent, webhook), tool_server, (own_agent.url, tool_server.url)
        tools.register(stopped)
        issuer.register(stopped, "--audience", "gateway")
        assert all(map(asked_for, (*upstreams, issuer.base)))
        assert stopped.cli("card", "verify", own_agent.url, "--keys", stopped.home / f"{scene.name}.pub").code == 0
        stopped.cli("doctor")
        assert f"OPTIONS {own_agent.url}" in company.requests

        stopped.start(env=os.environ | {"OTEL_BSP_SCHEDULE_DELAY": "20", "NO_PROXY": "127.0.0.1"})
        scene.relay().post(n=1)
        result_of(mcp(scene.caller, "tools/call", name=f"{tools.name}.echo", arguments={}))
        wait_until(lambda: webhook.posts and asked_for(collector.url) and issuer.key_fetches >= 3)
        for headers in (*own_agent.headers, *tools.headers, webhook.posts[0].headers):
            assert "tinyproxy" in headers["Via"]
        assert asked_for(f"{own_agent.url}.well-known/agent-card.json") == own_agent.card_fetches
        assert asked_for(f"{issuer.base}keys") == issuer.key_fetches

        company.password_file.write_text("an-old-password")
        refused = scene.caller.send(scene.name)
        assert reason_of(refused) == "UPSTREAM_UNAVAILABLE"
        written = stopped.log + refused.text + str(stopped.audit()) + stopped.cli("doctor").out
        stopped.stop()
    for password in (PASSWORD, "an-old-password"):
        assert password not in written
        assert base64.b64encode(f"gateway:{password}".encode()).decode() not in written


def test_a_model_is_downloaded_through_the_proxy(company, tmp_path):
    script = f"""
import pathlib
from a2a_gateway.config.settings import Settings
from a2a_gateway.search.embedder import files_from_hub
proxy = Settings(outbound_proxy={company.settings()!r}).proxy_for(pathlib.Path())
print(files_from_hub("team/model", None, proxy)[0].read_text())
"""

    def serve_file(request):
        assert "tinyproxy" in request.headers["Via"]
        return Response("weights", headers={"X-Repo-Commit": "1" * 40, "ETag": f'"{len(request.url.path)}"'})

    with serving(lambda _: Starlette(routes=[Route("/{any:path}", serve_file, methods=["GET", "HEAD"])])) as hub:
        variables = {"HF_ENDPOINT": hub.rstrip("/"), "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        ran = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=60)
    assert ran.stdout == "weights\n", ran.stderr
    assert f"GET {hub}team/model/resolve/main/onnx/model.onnx" in company.requests
