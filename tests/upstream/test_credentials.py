import base64
import functools
import os
import ssl
from unittest import mock
from urllib.parse import parse_qs

import pytest
import trustme
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from a2a_gateway.cards import sign_card
from a2a_gateway.demo.agents import serving
from tests.harness.agents import ScriptedAgent, plain_card, task
from tests.harness.gateway import reason_of, wait_until


def test_a_header_from_a_file_replaces_the_minted_token_and_rotates(gateway, alice, own_agent, tmp_path):
    (secret := tmp_path / "api key").write_text("first-secret\r\n", encoding="utf-16")
    name = gateway.add_agent(own_agent, "--header", "X-API-Key", "--secret-file", secret)
    alice.send(name)
    secret.write_text("second-secret\n")
    alice.send(name)
    assert [(each["X-API-Key"], each.get("Authorization")) for each in own_agent.headers] == [
        ("first-secret", None),
        ("second-secret", None),
    ]

    for content, complaint in (("two-secret\nlines", "not one line"), ("", "is empty")):
        secret.write_text(content)
        refused = alice.send(name)
        assert (reason_of(refused), complaint in gateway.record_of(refused)["result"]["cause"]) == (
            "UPSTREAM_UNAVAILABLE",
            True,
        )
    assert len(own_agent.calls) == 2
    assert "-secret" not in gateway.log + str(gateway.audit()) + (gateway.home / "policy/trust.toml").read_text()
    gateway.cli("agent", "remove", name)


def test_a_header_from_the_gateways_environment(stopped, own_agent):
    options = ("--offline", "--header", "Authorization:Bearer", "--secret-env")
    caller, unset = stopped.add_client("--group", "users"), stopped.add_agent(own_agent, *options, "UNSET_KEY")
    name = stopped.add_agent(own_agent, *options, "PRICING_KEY")
    stopped.start(env=os.environ | {"PRICING_KEY": "from-the-environment"})
    assert "result" in caller.send(name).json()
    assert own_agent.headers[0]["Authorization"] == "Bearer from-the-environment"
    assert "$UNSET_KEY is missing" in stopped.cli("agent", "show", unset, "--json").json["problem"]


@pytest.mark.parametrize(
    "options",
    [
        ("--header", "X-Key"),
        ("--secret-env", "KEY"),
        ("--header", "Host", "--secret-env", "KEY"),
        ("--header", "X-Key", "--secret-env", "KEY", "--secret-file", "f"),
        ("--token-url", "http://idp.example/token", "--client-id", "c", "--secret-env", "KEY"),
        ("--token-url", "https://idp.example/token", "--secret-env", "KEY"),
        ("--cert-file", "chain.pem"),
    ],
)
def test_a_login_that_cannot_work_is_a_usage_error(gateway, scripted, options):
    assert gateway.cli("agent", "add", "candidate", scripted.url, "--vouch", *options).code == 2


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_an_oauth_token_is_fetched_once_and_again_when_the_agent_turns_it_away(
    gateway, alice, own_agent, tmp_path, method
):
    async def issue(request):
        form = {name: value for name, [value] in parse_qs((await request.body()).decode()).items()}
        basic = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        asked.append((form.pop("client_secret", None), basic, form["grant_type"], form["scope"]))
        return JSONResponse(
            {"access_token": f"token-{len(asked)}", "token_type": "bearer", "expires_in": "600"}, status
        )

    asked, status = [], 200
    (secret := tmp_path / "secret").write_text("s:&")
    with serving(lambda _: Starlette(routes=[Route("/token", issue, methods=["POST"])])) as url:
        name = gateway.add_agent(
            own_agent, "--token-url", url + "token", "--client-id", "gw", "--scope", "a b", "--secret-file", secret
        )
        oauth = {"token_url": url + "token", "client_id": "gw", "file": str(secret), "parameters": {"scope": "a b"}}
        gateway.edit_trust("agents", name, oauth=oauth | {"method": method})
        sent = ("s:&", "") if method == "client_secret_post" else (None, "gw:s%3A%26")
        assert asked[-1] == (*sent, "client_credentials", "a b")

        before = len(asked)
        alice.send(name)
        stale = own_agent.headers[-1]["Authorization"]
        own_agent.script = lambda _: (
            Response(status_code=401) if own_agent.headers[-1]["Authorization"] == stale else {"task": task()}
        )
        assert ["result" in alice.send(name).json() for _ in range(2)] == [True, True]
        assert (stale, len(asked), len(own_agent.calls)) == (f"Bearer token-{before}", before + 1, 4)

        own_agent.script, status = lambda _: Response(status_code=401), 400
        refused = alice.send(name)
        assert (refused.status_code, "answered HTTP 400" in gateway.record_of(refused)["result"]["cause"]) == (
            503,
            True,
        )
    gateway.cli("agent", "remove", name)


def test_mutual_tls_under_a_private_authority(gateway, alice, tmp_path):
    authority, served, shown, ca = trustme.CA(), tmp_path / "agent.pem", tmp_path / "gateway.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(served)
    authority.issue_cert("gateway.example").private_key_and_cert_chain_pem.write_to_path(shown)
    authority.cert_pem.write_to_path(ca)
    shown.chmod(0o600)
    demanding = functools.partial(
        uvicorn.Config, ssl_certfile=served, ssl_ca_certs=str(ca), ssl_cert_reqs=ssl.CERT_REQUIRED
    )
    with mock.patch.object(uvicorn, "Config", demanding), ScriptedAgent() as agent:
        agent.url = agent.url.replace("http", "https")
        agent.card = sign_card(plain_card(agent.url), agent.key)
        name = gateway.add_agent(agent, "--ca-file", ca, "--cert-file", shown)
        assert "result" in alice.send(name).json()
        # Each of these is at the same address, where a connection that was let in is still open.
        lacking = [gateway.add_agent(agent, "--offline", *half) for half in (("--ca-file", ca), ("--cert-file", shown))]
        assert [reason_of(alice.send(each)) for each in lacking] == ["UPSTREAM_UNAVAILABLE"] * 2

        shown.chmod(0o644)
        assert "chmod 600" in gateway.record_of(alice.send(name))["result"]["cause"]
        shown.chmod(0o600)
        wait_until(lambda: "result" in alice.send(name).json())

        trustme.CA().issue_cert("gateway.example").private_key_and_cert_chain_pem.write_to_path(shown)
        wait_until(lambda: "error" in alice.send(name).json())
    for each in (name, *lacking):
        gateway.cli("agent", "remove", each)
