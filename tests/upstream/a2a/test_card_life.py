import datetime
import json
import signal
import time
import uuid

import pytest
import trustme
from starlette.responses import JSONResponse, Response

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.cards.verify import whole_card
from a2a_gateway.jose.keys import generate_pem
from tests.harness.agents import ScriptedAgent, plain_card
from tests.harness.gateway import Gateway, reason_of, wait_until

RULE = 'permit (principal in Group::"users", action, resource is Agent);'


@pytest.fixture(scope="module")
def watchful(tmp_path_factory):
    limits = {"card_refresh_seconds": 0.1, "card_max_age_seconds": 4}
    with Gateway(tmp_path_factory.mktemp("cards"), limits=limits) as gateway:
        gateway.write_rules(RULE, "users")
        yield gateway.start()
        assert "Traceback" not in gateway.log


class Life:
    def __init__(self, gateway, agent):
        self.gateway, self.agent, self.name = gateway, agent, None
        self.caller = gateway.add_client("--group", "users", "--rate", "0")

    def add(self, *options):
        self.name = self.gateway.add_agent(self.agent, *options)
        return self

    def add_with(self, *options):
        self.name = self.caller.name + "-agent"
        return self.gateway.cli("agent", "add", self.name, self.agent.url, "--json", *options)

    def command(self, verb, *options):
        return self.gateway.cli("agent", verb, self.name, *options)

    def becomes(self, state):
        return wait_until(lambda: (report := self.command("show", "--json").json)["state"] == state and report)

    @property
    def public(self):
        """The description that callers see, or why they see none. Calls go through exactly when they do."""
        card, answer = (
            self.gateway.http.get(f"/agents/{self.name}/.well-known/agent-card.json"),
            self.caller.send(self.name),
        )
        if card.is_success != ("result" in answer.json()):
            return "changed between the two"
        return card.json()["description"] if card.is_success else reason_of(answer)

    def sign(self, *keys, **fields):
        card = plain_card(self.agent.url, **fields)
        for key in keys:
            card = sign_card(card, key)
        self.agent.card = card


@pytest.fixture
def life(watchful, own_agent):
    own_agent.publish(description="first")
    life = Life(watchful, own_agent)
    yield life
    watchful.cli("agent", "remove", life.name or "none")


def new_key(kid):
    return load_private_key(generate_pem(), kid=kid)


def key_set(*keys, **members):
    return {"keys": [key.public.as_jwk() | members for key in keys]}


def test_a_card_is_refreshed_in_the_background_and_conditionally(life):
    path = f"/agents/{life.add().name}/.well-known/agent-card.json"
    etag = life.gateway.http.get(path).headers["ETag"]
    wait_until(lambda: life.agent.unchanged_fetches >= 3)
    assert (
        life.agent.card_fetches - life.agent.unchanged_fetches <= 3,
        life.gateway.http.get(path).headers["ETag"],
    ) == (True, etag)


def test_a_change_is_held_until_it_is_approved_and_the_old_card_is_then_dead(life):
    first = life.add().agent.card
    assert "No changed card" in life.command("approve").err
    life.agent.publish(
        description="second\x1b[2J",
        supportedInterfaces=[first["supportedInterfaces"][0] | {"url": life.agent.url + "moved"}],
    )
    assert "agent diff" in life.becomes("held")["warning"]
    assert "agent diff" in life.gateway.cli("status").err
    assert (life.public, life.agent.calls[-1]["path"]) == ("first", "/")

    change, shown = life.command("diff", "--json").json, life.command("diff").out
    assert change["changed"] == ["/description", "/supportedInterfaces/0/url"]
    assert ('-  "description": "first"' in shown, "\x1b" in shown) == (True, False)
    assert life.command("approve", "--digest", change["approved"]["digest"]).code == 1
    assert life.public == "first"
    assert life.command("approve", "--digest", change["pending"]["digest"]).code == 0
    assert (life.public[:6], life.agent.calls[-1]["path"]) == ("second", "/moved")
    [approval] = [
        each
        for each in life.gateway.audit()
        if each["kind"] == "event"
        and each.get("details", {}).get("decision_id")
        and each["action"] == "ApproveCard"
        and life.name in each["resource"]
    ]
    assert (approval["principal"], approval["details"]["digest"]) == ('Client::"admin"', change["pending"]["digest"])

    life.agent.card = first
    assert "superseded" in life.becomes("held")["warning"]
    assert (life.command("approve").code, life.public[:6]) == (1, "second")
    assert "superseded" in life.becomes("expired")["problem"]
    assert life.public == "CARD_NOT_VERIFIED"


def test_a_vouched_cards_change_is_held_shown_and_approved_and_so_is_a_rollback(life):
    life.sign(description="first")
    first = life.agent.card
    assert "only an admin" in life.add_with("--vouch", "--on-change", "accept").err
    life.add_with("--vouch")
    life.gateway.edit_trust("agents", life.name, on_change="accept")
    life.sign(description="second")
    shown = life.command("diff", "--json").json
    assert (shown["state"], shown["changed"], life.public) == ("held", ["/description"], "first")
    assert f"agent diff {life.name}" in life.gateway.cli("doctor").out

    life.sign(description="third")
    pending = life.command("diff", "--json").json["pending"]
    assert "Nothing was approved" in life.command("approve", "--digest", shown["pending"]["digest"]).err
    assert life.command("approve", "--digest", pending["digest"], "--json").json["state"] == "vouched"
    assert life.public == "third"
    events = [
        each for each in life.gateway.audit() if each["kind"] == "event" and life.name in each.get("resource", "")
    ]
    assert [each["details"]["digest"] for each in events if each["action"] == "ApproveCard"] == [pending["digest"]]

    life.agent.card = first
    assert (life.becomes("held")["pending_digest"], life.public) == (shown["approved"]["digest"], "third")
    life.gateway.edit_trust("agents", life.name, on_change="block")
    assert (life.becomes("blocked")["state"], life.public) == ("blocked", "CARD_NOT_VERIFIED")
    assert (life.command("approve").code, life.public) == (0, "first")


def test_pinning_another_digest_withdraws_the_approvals(life):
    life.sign(description="first")
    life.add_with("--vouch")
    second = plain_card(life.agent.url, description="second")
    life.gateway.edit_trust("agents", life.name, vouched_digest=whole_card(second, 9999).digest)
    assert (life.becomes("blocked")["state"], life.public) == ("blocked", "CARD_NOT_VERIFIED")
    life.agent.card = second
    assert (life.becomes("vouched")["warning"], life.public) == (None, "second")


def test_a_restart_that_only_shuffles_a_vouched_card_needs_no_approval_and_publishes_nothing_new(life):
    def deploy(*tags, **fields):
        skills = [{"id": f"{tag}-{uuid.uuid4()}", "name": tag, "tags": list(tags)} for tag in tags]
        life.sign(skills=skills, **fields)

    deploy("a", "b")
    life.add_with("--vouch")
    path = f"/agents/{life.name}/.well-known/agent-card.json"
    published = life.gateway.http.get(path).json()["skills"]
    deploy("b", "a", startedAt="noon")
    assert life.command("diff", "--json").json["state"] == "vouched"
    assert life.gateway.http.get(path).json()["skills"] == published
    deploy("b", "c")
    assert life.command("diff", "--json").json["state"] == "held"


def test_block_takes_the_route_away_until_approval(life):
    life.add("--on-change", "block").agent.publish(description="second")
    life.becomes("blocked")
    assert life.public == "CARD_NOT_VERIFIED"
    assert (life.command("approve").code, life.public) == (0, "second")


def test_accept_takes_a_change_at_once_but_never_a_superseded_card(life):
    first = life.add("--on-change", "accept").agent.card
    life.agent.publish(description="second")
    wait_until(lambda: life.public == "second")
    life.agent.card = first
    life.becomes("held")
    assert life.public == "second"


def test_a_card_is_the_same_card_in_whichever_form_it_verifies(life):
    life.agent.publish(description="first", vendor="signed by the second signature alone")
    first = life.add("--on-change", "accept").agent.card
    life.agent.publish(description="second", vendor="likewise")
    second = life.agent.card
    wait_until(lambda: life.public == "second")
    for replay in (first | {"unsigned": 1}, first | {"signatures": first["signatures"][:1]}):
        life.agent.card = replay
        assert ("superseded" in life.command("diff").err, life.public) == (True, "second")
        life.agent.card = second | {"unsigned": 1}
        assert life.command("diff", "--json").json["state"] == "verified"


def test_a_superseded_card_cannot_come_back_as_the_extended_one(life):
    life.agent.publish(description="first", capabilities={"extendedAgentCard": True})
    first = life.add("--on-change", "accept").agent.card
    life.agent.publish(description="second", capabilities={"extendedAgentCard": True})
    life.command("diff")
    for card, status in ((first, 500), (life.agent.card, 200)):
        life.agent.script = lambda _, card=card: card
        assert life.caller.rest(life.name, "GET", "/extendedAgentCard").status_code == status


def test_a_fetch_begun_under_an_earlier_entry_approves_nothing(life):
    life.add("--on-change", "accept").agent.serves_card.clear()
    fetches = life.agent.card_fetches
    wait_until(lambda: life.agent.card_fetches > fetches)
    life.agent.publish(description="second")
    trust, revisions = life.gateway.home / "policy/trust.toml", life.gateway.log.count("is active")
    trust.write_text(trust.read_text().replace('"accept"', '"hold"'))
    life.gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: life.gateway.log.count("is active") > revisions)
    life.agent.serves_card.set()
    assert (life.becomes("held")["state"], life.public) == ("held", "first")


def test_a_key_without_an_id_stays_revoked_under_another_and_one_good_signature_is_enough(life, tmp_path):
    pems = [generate_pem(), generate_pem()]
    (keys := tmp_path / "keys.pem").write_bytes(b"".join(pems))
    life.sign(*(load_private_key(pem, kid=kid) for pem, kid in zip(pems, ["old", "new"], strict=True)))
    assert life.add_with("--keys", keys).json["kid"] == "old"
    life.gateway.edit_trust("agents", life.name, revoked_keys=["old"])
    assert "revoked_keys has a thumbprint" in life.becomes("refused")["problem"]
    life.gateway.edit_trust("agents", life.name, revoked_keys=[load_private_key(pems[0]).public.thumbprint])
    assert life.becomes("verified")["kid"] == "new"


def test_a_card_that_stops_verifying_takes_the_route_away_until_it_is_mended(life):
    good = life.add().agent.card
    life.agent.card = good | {"description": "forged"}
    life.becomes("refused")
    assert (life.public, life.command("approve").code) == ("CARD_NOT_VERIFIED", 1)
    life.agent.card = good
    wait_until(lambda: life.public == "first")


def test_a_card_outlasts_an_outage_up_to_its_maximum_age(life):
    good, life.agent.card = life.add().agent.card, Response(status_code=503)
    assert "HTTP 503" in wait_until(lambda: life.command("show", "--json").json["warning"])
    assert life.public == "first"
    assert "card_max_age_seconds" in life.becomes("expired")["problem"]
    assert life.public == "CARD_NOT_VERIFIED"
    life.agent.card = good
    wait_until(lambda: life.public == "first")


def test_keys_in_a_file_rotate_with_overlap_and_can_be_revoked(life):
    old, new = life.add().agent.key, new_key("next")
    (life.gateway.home / f"keys/trusted/{life.name}.json").write_text(json.dumps(key_set(old, new)))
    life.gateway.cli("policy", "apply")
    assert life.public == "first"
    life.sign(new, description="first")
    wait_until(lambda: life.command("show", "--json").json["kid"] == "next")
    life.sign(new, description="second")
    life.gateway.edit_trust("agents", life.name, revoked_keys=["signer"])
    assert (life.becomes("held")["kid"], life.public) == ("next", "first")

    life.sign(old, new, description="first")
    life.becomes("verified")
    listed = {key["kid"]: key["thumbprint"] for key in life.command("show", "--json").json["keys"]}
    life.gateway.edit_trust("agents", life.name, revoked_keys=["signer", listed["next"]])
    assert ("is revoked" in life.becomes("refused")["problem"], life.public) == (True, "CARD_NOT_VERIFIED")


def test_keys_from_a_url_rotate_and_a_key_that_leaves_it_counts_no_more(life):
    old, new = life.agent.key, new_key("next")
    with ScriptedAgent("/keys") as signer:
        signer.card = key_set(old)
        assert life.add_with("--keys-url", signer.url + "keys").json["state"] == "verified"
        signer.card = key_set(old, new)
        fetches = signer.card_fetches
        wait_until(lambda: signer.card_fetches > fetches + 1)
        life.sign(new, description="first")
        wait_until(lambda: life.command("show", "--json").json.get("kid") == "next")

        for withdrawn in (key_set(old), {"keys": []}, JSONResponse({"padding": "x" * 600_000})):
            signer.card = key_set(new)
            wait_until(lambda: life.public == "first")
            signer.card = withdrawn
            wait_until(lambda: life.public == "CARD_NOT_VERIFIED")
        signer.card = key_set(new)
        wait_until(lambda: life.public == "first")
        signer.card = Response(status_code=302, headers={"Location": "/elsewhere"})
        assert "redirects are not followed" in wait_until(lambda: life.command("show", "--json").json["warning"])
        assert life.public == "first"
        life.becomes("refused")


def test_a_key_expires_by_the_clock_without_waiting_for_a_refresh(gateway, own_agent):
    own_agent.publish(description="first")
    life = Life(gateway, own_agent)
    own_agent.public_jwk = json.dumps(key_set(own_agent.key, exp=(expiry := int(time.time()) + 5)))
    assert life.add().public == "first"
    time.sleep(max(0, expiry - time.time()))
    assert (reason_of(life.caller.send(life.name)), "expired at" in life.becomes("refused")["problem"]) == (
        "CARD_NOT_VERIFIED",
        True,
    )
    life.command("remove")


@pytest.mark.parametrize(("days", "code"), [(1, 0), (-1, 1)])
def test_a_certificates_key_is_trusted_until_its_end(life, tmp_path, days, code):
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
    certificate = trustme.CA().issue_cert("signer.example", not_after=end)
    certificate.cert_chain_pems[0].write_to_path(path := tmp_path / "signer.crt")
    life.sign(load_private_key(certificate.private_key_pem.bytes(), kid="by-certificate"))
    assert life.gateway.cli("card", "verify", life.agent.url, "--keys", path).code == code
    assert life.add_with("--keys", path).code == code
    if not code:
        assert json.loads((life.gateway.home / f"keys/trusted/{life.name}.json").read_text())["keys"][0]["exp"] == int(
            end.timestamp()
        )
        life.gateway.edit_trust("agents", life.name, revoked_keys=["by-certificate"])
        assert "is revoked" in life.becomes("refused")["problem"]


def test_approvals_outlive_a_crash_and_begin_with_the_card_that_was_added(stopped, own_agent):
    own_agent.publish(description="first")
    life, vouched = Life(stopped, own_agent).add(), Life(stopped, own_agent)
    vouched.add_with("--vouch")
    own_agent.publish(description="second")
    second = own_agent.card
    stopped.start()
    assert (life.public, life.command("approve").code, life.public) == ("CARD_NOT_VERIFIED", 0, "second")
    assert (vouched.public, vouched.command("approve").code, vouched.public) == ("CARD_NOT_VERIFIED", 0, "second")

    own_agent.publish(description="third")
    stopped.kill()
    stopped.start()
    assert (life.public, life.command("approve").code, life.public) == ("second", 0, "third")
    assert (vouched.becomes("held")["state"], vouched.public) == ("held", "second")
    own_agent.card = second
    stopped.kill()
    assert "only the running gateway knows" in vouched.command("show", "--json").json["problem"]
    assert "only the running gateway knows" in stopped.cli("doctor").out
    stopped.start()
    assert (vouched.becomes("vouched")["warning"], vouched.public) == (None, "second")
    assert (life.public, life.command("approve").code) == ("CARD_NOT_VERIFIED", 1)
