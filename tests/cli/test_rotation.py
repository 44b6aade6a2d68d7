import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from a2a_gateway.cards import CardError, load_public_keys, verify_card
from a2a_gateway.config.keyring import read_private_key
from a2a_gateway.jose.jws import sign_jwt
from a2a_gateway.jose.keys import generate_pem, keys_for
from a2a_gateway.middleware import GatewayOnly
from tests.harness.gateway import Caller, reason_of, wait_until
from tests.harness.oauth import EXCHANGE, assertion_form, error_of, listing, register_with_key
from tests.harness.streams import open_stream

PURPOSES = ("token", "upstream", "card", "audit")


def published(gateway):
    return load_public_keys(gateway.http.get("/.well-known/jwks.json").content)


def kids(gateway, state="signs"):
    return {key["purpose"]: key["kid"] for key in gateway.cli("key", "list", "--json").json if key["state"] == state}


def rotate(gateway, purpose):
    return gateway.cli("key", "rotate", purpose, "--json").json["kid"]


def kid_of(token):
    return jwt.get_unverified_header(token)["kid"]


def test_no_call_fails_while_every_key_is_rotated(stopped, own_agent):
    def keep_calling():
        statuses = []
        while not done.is_set():
            statuses += [client.send(name).status_code, client.with_token().send(name).status_code]
            verify_card(stopped.http.get(f"/agents/{name}/.well-known/agent-card.json").content, pinned)
        return statuses

    client, name, done = (
        stopped.add_client("--group", "users", "--rate", "0"),
        stopped.add_agent(own_agent),
        threading.Event(),
    )
    pinned, before = published(stopped.start()), kids(stopped)
    assert len(set(before.values())) == len(PURPOSES)
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(keep_calling)
        try:
            wait_until(lambda: own_agent.calls)
            new = {purpose: rotate(stopped, purpose) for purpose in PURPOSES}
            assert stopped.cli("key", "retire", "upstream").code == stopped.cli("key", "retire", "audit").code == 0
        finally:
            done.set()
    assert set(calling.result()) == {200}
    assert {key.kid for key in published(stopped)} == {*before.values(), *new.values()} - {before["upstream"]}
    assert (kid_of(client.token), kid_of(client.with_token().token)) == (before["token"], new["token"])
    stopped.kill()
    assert (stopped.start() and client.send(name).status_code) == 200


def test_a_token_key_is_retired_only_after_its_tokens_or_on_demand(stopped, own_agent):
    client, old = stopped.add_client("--group", "users"), kids(stopped.start())["token"]
    token = client.token
    assert "only token key" in stopped.cli("key", "retire", old).err
    rotate(stopped, "token")
    assert ("--now" in stopped.cli("key", "retire", old).err, listing(stopped, token).status_code) == (True, 200)
    assert "signs the tokens" in stopped.cli("key", "retire", kids(stopped)["token"], "--now").err
    with open_stream(client, own_agent, stopped.add_agent(own_agent)) as stream:
        assert stopped.cli("key", "retire", old, "--now").code == 0
        assert stream.ending() == "LOCKED"
    assert (reason_of(listing(stopped, token)), listing(stopped, client.with_token().token).status_code) == (
        "INVALID_TOKEN",
        200,
    )
    assert old not in [key.kid for key in published(stopped)]
    assert "no key" in stopped.cli("key", "retire", "-starts-with-a-dash").err


def test_agents_and_callers_have_the_new_key_before_the_old_one_stops_signing(stopped, own_agent):
    def received():
        client.send(name)
        return own_agent.headers[-1]["Authorization"].split()[1]

    def card():
        return stopped.http.get("/.well-known/agent-card.json")

    client = stopped.add_client("--group", "users")
    name = stopped.add_agent(own_agent, "--client", client.name)
    stopped.write_rules('permit (principal, action == Action::"ActOnBehalf", resource);')
    pinned, old = published(stopped.start()), kids(stopped)
    new = {purpose: rotate(stopped, purpose) for purpose in ("upstream", "card")}
    only_new = [key for key in published(stopped) if key not in pinned]
    assert kid_of(in_flight := received()) == old["upstream"]
    assert (verify_card(card().content, only_new).kid, card().headers["ETag"]) == (new["card"], card().headers["ETag"])
    assert stopped.cli("key", "retire", "upstream").code == stopped.cli("key", "retire", "card").code == 0
    assert kid_of(received()) == new["upstream"]
    assert client.ask_for_token(**EXCHANGE, subject_token=in_flight, audience=name).status_code == 200
    with pytest.raises(CardError):
        verify_card(card().content, pinned)


def test_the_audit_log_and_its_proofs_verify_after_its_key_is_gone(stopped, tmp_path):
    first = stopped.start().audit()[0]["id"]
    (tmp_path / "proof").write_text(stopped.cli("audit", "prove", first).out)
    (tmp_path / "checkpoint").write_text(stopped.cli("audit", "checkpoint", "--json").json["checkpoint"])
    stopped.stop()
    rotate(stopped, "audit")
    assert stopped.cli("key", "retire", "audit").code == 0
    assert (stopped.cli("audit", "verify").code, (stopped.home / "keys/audit.pem").exists()) == (0, False)
    (tmp_path / "jwks").write_bytes(stopped.start().http.get("/.well-known/jwks.json").content)
    assert stopped.cli("audit", "verify", "--against", tmp_path / "checkpoint").code == 0
    assert stopped.cli("audit", "verify-proof", tmp_path / "proof", "--keys", tmp_path / "jwks").code == 0


def test_a_key_that_others_can_read_is_refused_with_the_command_that_mends_it(stopped):
    before = published(stopped.start())
    (path := stopped.home / "keys/token.2.pem").write_bytes(generate_pem())
    path.chmod(0o644)
    stopped.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "chmod 600" in stopped.log)
    assert (published(stopped), "chmod 600" in stopped.cli("key", "rotate", "card").err) == (before, True)
    path.chmod(0o600)
    stopped.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(published(stopped)) == len(before) + 1)


def rotated(client, *options):
    secret = client.gateway.cli("client", "rotate", client.name, "--json", *options).json.get("client_secret")
    return Caller(client.gateway, client.name, secret, client.uid)


def test_a_clients_old_secret_and_its_tokens_last_for_the_overlap_alone(gateway, echo):
    first = gateway.add_client("--group", "users")
    task = {"id": first.send(echo).json()["result"]["task"]["id"]}
    second = rotated(first)
    assert first.ask_for_token().status_code == listing(gateway, first.token).status_code == 200
    assert "result" in second.rpc(echo, "GetTask", task).json()
    third = rotated(second, "--overlap", "2s")
    assert (error_of(first.ask_for_token()), listing(gateway, first.token).status_code) == ("invalid_client", 401)
    wait_until(lambda: listing(gateway, second.token).status_code == 401)
    token, fourth = third.token, rotated(third, "--overlap", "0")
    assert (listing(gateway, token).status_code, listing(gateway, fourth.token).status_code) == (401, 200)


def test_a_client_with_a_key_is_never_given_a_secret_in_its_place(gateway, tmp_path):
    client = register_with_key(gateway)
    assert gateway.cli("client", "rotate", client.name).code == 2
    (tmp_path / "new.pem").write_bytes(new := generate_pem())
    rotated(client, "--key", tmp_path / "new.pem")
    forms = [assertion_form(client), assertion_form(client, key=new), assertion_form(client, key=generate_pem())]
    assert [gateway.http.post("/oauth/token", data=form).status_code for form in forms] == [200, 200, 401]


def test_the_admins_own_key_is_rotated_in_place(stopped):
    (stopped.home / "old.pem").touch(0o600)
    (stopped.home / "old.pem").write_bytes((stopped.home / "keys/admin.pem").read_bytes())
    assert stopped.start().cli("client", "rotate", "admin", "--overlap", "0").code == 0
    assert (stopped.cli("status").code, stopped.cli("token", "--key", stopped.home / "old.pem").code) == (0, 1)


def test_a_published_key_is_trusted_only_for_its_purpose(stopped):
    keys = published(stopped.start())
    assert {purpose: [key.kid for key in keys_for(purpose, keys)] for purpose in PURPOSES} == {
        purpose: [kid] for purpose, kid in kids(stopped).items()
    }
    agent = TestClient(GatewayOnly(PlainTextResponse("in"), gateway=stopped.url, agent="a", keys=keys))
    claims = {"iss": stopped.url, "aud": "urn:a2a-gateway:agent:a", "sub": "x", "exp": 2**40}
    for purpose in PURPOSES:
        token = sign_jwt(claims, read_private_key(stopped.home / f"keys/{purpose}.pem"), "a2a-gateway-upstream+jwt")
        assert agent.get("/", headers={"Authorization": f"Bearer {token}"}).is_success == (purpose == "upstream")
