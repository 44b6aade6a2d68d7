import asyncio

import httpx
import pytest
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

from a2a_gateway.cards import CardError, load_private_key, load_public_keys
from a2a_gateway.client import GatewayAuth, LoginError, connect
from a2a_gateway.jose.keys import generate_pem
from tests.harness.agents import SdkAgent
from tests.harness.oauth import PEM, register_with_key


async def say(sdk, text="hello"):
    request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
    return "".join([get_stream_response_text(event) async for event in sdk.send_message(request)])


def once(gateway, agent, **options):
    async def run():
        async with connect(gateway.url + "/", agent, **options) as sdk:
            return await say(sdk)

    return asyncio.run(run())


def records(gateway, client, action):
    return gateway.cli("audit", "tail", "--principal", client.name, "--action", action, "--json").json


@pytest.mark.parametrize("dpop", [True, False])
def test_it_logs_in_by_a_key_with_dpop_or_without(gateway, echo, dpop):
    client = register_with_key(gateway)
    gateway.edit_trust("clients", client.name, groups=["users"])
    assert once(gateway, echo, client_id=client.name, key=load_private_key(PEM), dpop=dpop) == "echo: hello"
    assert [record["proof"] for record in records(gateway, client, "SendStreamingMessage")] == [
        "dpop" if dpop else "bearer"
    ]


def test_it_shares_a_token_renews_it_and_outlasts_a_restart_and_a_revocation(stopped):
    async def run():
        async with connect(stopped.url, name, client_id=client.name, secret=client.secret) as sdk:
            answers = await asyncio.gather(*(say(sdk) for _ in range(5)))
            assert len(records(stopped, client, "IssueToken")) == 1
            stopped.kill()
            stopped.configure(limits={"access_token_seconds": 2})
            stopped.start()
            await asyncio.sleep(0.1)
            answers.append(await say(sdk))
            assert (
                stopped.cli("key", "rotate", "token").code == stopped.cli("key", "retire", "token", "--now").code == 0
            )
            answers.append(await say(sdk))
            await asyncio.sleep(2)
            return [*answers, await say(sdk)]

    with SdkAgent() as agent:
        client, name = stopped.add_client("--group", "users"), stopped.add_agent(agent)
        stopped.start()
        assert asyncio.run(run()) == ["echo: hello"] * 8
    assert len(records(stopped, client, "IssueToken")) == 3
    assert "expired" not in [record.get("cause") for record in stopped.audit()]


def test_a_card_by_another_key_and_a_wrong_secret_are_errors(gateway, alice, echo):
    with pytest.raises(CardError, match="no trusted key"):
        once(gateway, echo, client_id="alice", secret=alice.secret, card_keys=load_public_keys(generate_pem()))
    with pytest.raises(CardError, match="HTTP 404"):
        once(gateway, "nobody", client_id="alice", secret=alice.secret)
    with pytest.raises(LoginError) as refused:
        once(gateway, echo, client_id="alice", secret="wrong")
    assert refused.value.error == "invalid_client"


def test_credentials_go_only_to_the_gateway_and_never_in_the_clear(gateway, alice, webhook):
    async def run():
        async with httpx.AsyncClient(
            auth=GatewayAuth(gateway.url, client_id="alice", secret=alice.secret), trust_env=False
        ) as http:
            return [(await http.get(url)).status_code for url in (f"{gateway.url}/agents", webhook.url)]

    assert asyncio.run(run()) == [200, 200]
    assert not {"authorization", "dpop"} & set(webhook.posts[0].headers)
    with pytest.raises(ValueError, match="unencrypted"):
        GatewayAuth("http://gateway.example", client_id="alice", secret="s")


def test_a_renewal_that_is_put_off_does_not_fail_a_call(stopped):
    async def run():
        async with httpx.AsyncClient(
            auth=GatewayAuth(stopped.url, client_id=client.name, secret=client.secret), trust_env=False
        ) as http:
            first = await http.get(f"{stopped.url}/agents")
            await asyncio.sleep(3.1)
            while client.ask_for_token().is_success:
                pass
            return first.status_code, (await http.get(f"{stopped.url}/agents")).status_code

    client = stopped.add_client("--rate", "1")
    stopped.configure(limits={"access_token_seconds": 6})
    stopped.start()
    assert asyncio.run(run()) == (200, 200)
