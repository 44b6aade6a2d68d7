import time

import httpx
import pytest

from a2a_gateway.cards import load_private_key, load_public_keys
from a2a_gateway.jose.jws import sign_jwt, unverified_claims
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.middleware import GatewayOnly
from tests.harness.agents import SdkAgent
from tests.harness.gateway import envelope, message, result_of, unlabelled


@pytest.fixture(scope="module")
def guarded(gateway):
    keys = load_public_keys(gateway.http.get("/.well-known/jwks.json").content)
    with SdkAgent(wrap=lambda app: GatewayOnly(app, gateway=gateway.url, agent="guarded", keys=keys)) as agent:
        gateway.add_agent(agent, name="guarded")
        yield agent


def test_only_a_token_minted_for_this_agent_lets_a_call_in(gateway, alice, scripted, guarded):
    def status_with(token):
        headers = {"Authorization": f"Bearer {token}".strip(), "A2A-Version": "1.0"}
        return httpx.post(
            guarded.url, headers=headers, json=envelope("SendMessage", {"message": message()}), trust_env=False
        ).status_code

    def forged(key=None, typ="a2a-gateway-upstream+jwt", **changes):
        key = key or load_private_key((gateway.home / "keys/upstream.pem").read_bytes())
        return sign_jwt(unverified_claims(for_another) | {"aud": "urn:a2a-gateway:agent:guarded"} | changes, key, typ)

    assert "result" in alice.send("guarded").json()
    alice.send("scripted")
    for_another = scripted.headers[0]["Authorization"].removeprefix("Bearer ")
    assert status_with(forged()) == 200
    wrong = [
        forged(load_private_key(generate_pem())),
        forged(typ="at+jwt"),
        forged(iss="https://a.example"),
        forged(exp=int(time.time()) - 31),
    ]
    assert {status_with(token) for token in ("", "junk", alice.token, for_another, *wrong)} == {401}


def test_the_sdk_keeps_callers_apart_by_it_and_a_supervisor_still_gets_through(gateway, alice, guarded):
    gateway.apply_rules('permit (principal in Group::"leads", action == Action::"ReadAnyTask", resource);', "leads")
    lead, made = gateway.add_client("--group", "users", "--group", "leads"), result_of(alice.send("guarded"))["task"]
    assert unlabelled(result_of(lead.rpc("guarded", "GetTask", {"id": made["id"]}))) == unlabelled(made)
