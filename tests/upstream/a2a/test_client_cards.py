import json

import pytest

from a2a_gateway.cards import load_private_key, sign_card
from tests.harness.agents import ScriptedAgent, plain_card
from tests.harness.gateway import Gateway, reason_of, wait_until
from tests.harness.oauth import GRANT, error_of, listing
from tests.harness.streams import open_stream

ACME = {"organization": "Acme", "url": "https://acme.example"}
RULE = """permit (principal, action, resource is Agent) when {
  principal has card_signer && principal.card_signer == "signer" &&
  principal has card_provider && principal.card_provider == "Acme"
};"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("cards"), limits={"card_refresh_seconds": 0.1}) as own:
        own.write_rules(RULE)
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture
def home_page(tmp_path):
    with ScriptedAgent() as agent:
        agent.publish(provider=ACME)
        agent.options = ("--card", agent.url, "--card-keys", tmp_path / "signer.json")
        (tmp_path / "signer.json").write_text(agent.public_jwk)
        yield agent


def test_policy_sees_the_cards_signer_and_provider_and_the_card_is_no_credential(gateway, home_page, own_agent):
    name, client = gateway.add_agent(own_agent), gateway.add_client(*home_page.options)
    assert (client.send(name).status_code, gateway.add_client().send(name).status_code) == (200, 403)
    only_card = GRANT | {"client_id": client.name, "card": json.dumps(home_page.card)}
    assert error_of(gateway.http.post("/oauth/token", data=only_card)) == "invalid_client"
    with open_stream(client, own_agent, name) as stream:
        home_page.publish(provider=ACME | {"organization": "Other"})
        assert stream.ending() == "POLICY_DENIED"


@pytest.mark.parametrize("fault", ["tampered", "anothers"])
def test_a_client_is_served_only_while_its_card_verifies(gateway, home_page, own_agent, fault):
    name, client, good = gateway.add_agent(own_agent), gateway.add_client(*home_page.options), home_page.card
    with open_stream(client, own_agent, name) as stream:
        other = sign_card(plain_card(name="Another", provider=ACME), home_page.key)
        home_page.card = good | {"description": "changed"} if fault == "tampered" else other
        assert stream.ending() == reason_of(client.send(name)) == "CLIENT_CARD_NOT_VERIFIED"
    assert error_of(client.ask_for_token()) == "unauthorized_client"
    assert f"client {client.name}: its card" in gateway.cli("status").err
    home_page.card = good
    wait_until(lambda: client.send(name).status_code == 200)


def test_an_outage_does_not_undo_a_card_but_after_a_restart_none_is_assumed(stopped, home_page):
    client = stopped.add_client(*home_page.options)
    assert listing(stopped.start(), client.token).status_code == 200
    home_page.stop()
    assert (stopped.cli("policy", "apply").code, listing(stopped, client.token).status_code) == (0, 200)
    stopped.kill()
    assert reason_of(listing(stopped.start(), client.token)) == "CLIENT_CARD_NOT_VERIFIED"


def test_a_card_in_a_file_is_part_of_the_revision_and_its_signer_can_be_locked(gateway, home_page, tmp_path):
    (tmp_path / "card.json").write_text(json.dumps(home_page.card))
    client = gateway.add_client("--card", tmp_path / "card.json", *home_page.options[2:])
    token, copy = client.token, gateway.home / f"policy/cards/{client.name}.json"
    gateway.cli("lock", "add", target := f"key:{home_page.key.public.thumbprint}", "--reason", "leaked")
    assert reason_of(listing(gateway, token)) == "LOCKED"
    gateway.cli("lock", "remove", target)
    copy.write_text(copy.read_text().replace("Acme", "Other"))
    assert "its card" in gateway.cli("policy", "apply").err
    assert reason_of(listing(gateway, token)) == "CLIENT_CARD_NOT_VERIFIED"


def test_a_signer_cannot_name_itself(gateway, home_page, own_agent, tmp_path):
    (tmp_path / "signer.json").write_bytes(home_page.pem)
    assert load_private_key(home_page.pem).kid != home_page.key.kid == "signer"
    assert reason_of(gateway.add_client(*home_page.options).send(gateway.add_agent(own_agent))) == "POLICY_DENIED"


def test_a_card_that_does_not_verify_adds_no_client(gateway, home_page):
    home_page.card |= {"name": "Changed"}
    refused = gateway.cli("client", "add", "never", *home_page.options)
    assert (refused.code, "no trusted key" in refused.err, "never" in gateway.cli("client", "list").out) == (
        1,
        True,
        False,
    )


def test_pinning_a_signers_next_key_needs_no_fetch(gateway, home_page):
    client = gateway.add_client(*home_page.options)
    assert listing(gateway, client.token).status_code == 200
    home_page.stop()
    keys = [json.loads(home_page.public_jwk), load_private_key(ScriptedAgent().pem, kid="next").public.as_jwk()]
    (gateway.home / f"keys/trusted/client-{client.name}.json").write_text(json.dumps({"keys": keys}))
    assert (gateway.cli("policy", "apply").code, listing(gateway, client.token).status_code) == (0, 200)


def test_an_admin_with_a_card_is_not_counted_on(gateway, home_page):
    gateway.add_client("--group", "admins", "--scope", "admin", *home_page.options)
    assert "last admin" in gateway.cli("lock", "add", "client:admin", "--reason", "test").err
