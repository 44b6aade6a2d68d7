import json
import time

import pytest

from a2a_gateway.cards import load_public_keys
from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import reason_of, wait_until
from tests.harness.oauth import ProofKey, assertion_form, error_of, listing, register_with_key, unique


def lock(gateway, target, *options):
    return gateway.cli("lock", "add", target, "--reason", "a private reason", "--json", *options)


@pytest.mark.parametrize("kind", ["client", "group"])
def test_a_lock_refuses_calls_and_tokens_until_it_is_removed(gateway, alice, echo, kind):
    name = unique("locked")
    client = gateway.add_client("--group", "users", "--group", name, name=name)
    assert client.send(echo).status_code == 200
    assert lock(gateway, f"{kind}:{name}").json["locked_by"] == 'Client::"admin"'
    refused = client.send(echo)
    assert (refused.status_code, reason_of(refused), "private" in refused.text) == (403, "LOCKED", False)
    assert (gateway.record_of(refused)["cause"], gateway.record_of(refused)["principal_uid"]) == (
        f"the lock on {kind}:{name}",
        client.uid,
    )
    assert (error_of(client.ask_for_token()), alice.send(echo).status_code) == ("unauthorized_client", 200)
    assert "a private reason" in gateway.cli("lock", "list").out
    assert gateway.cli("lock", "remove", f"{kind}:{name}").code == 0
    assert (client.send(echo).status_code, name in gateway.cli("lock", "list").out) == (200, False)
    events = gateway.cli("audit", "tail", "--resource", f"{kind}:{name}", "--json").json
    assert [event["action"] for event in events] == ["AddLock", "RemoveLock"]


def test_an_agent_is_locked_by_its_name_or_its_cards_key_which_only_the_permitted_can_tell(gateway, alice, own_agent):
    name = gateway.add_agent(own_agent)
    for target in (f"agent:{name}", f"key:{own_agent.key.public.thumbprint}"):
        lock(gateway, target)
        assert (reason_of(alice.send(name)), reason_of(gateway.add_client().send(name))) == ("LOCKED", "POLICY_DENIED")
        assert [
            each["available"] for each in listing(gateway, alice.token).json()["agents"] if each["name"] == name
        ] == [False]
        gateway.cli("lock", "remove", target)
    assert (len(own_agent.calls), alice.send(name).status_code) == (0, 200)


def test_of_two_keys_without_ids_only_the_one_that_signed_locks_an_agent(gateway, alice, own_agent, tmp_path):
    unused, name = ScriptedAgent(), unique("agent")
    (tmp_path / "keys.pem").write_bytes(own_agent.pem + unused.pem)
    assert gateway.cli("agent", "add", name, own_agent.url, "--keys", tmp_path / "keys.pem").code == 0
    lock(gateway, f"key:{unused.key.public.thumbprint}")
    assert alice.send(name).status_code == 200
    lock(gateway, f"key:{own_agent.key.public.thumbprint}")
    assert reason_of(alice.send(name)) == "LOCKED"


def test_a_key_lock_ends_what_that_key_logged_in_or_proved(stopped):
    keyed, plain = register_with_key(stopped), stopped.add_client()
    login = stopped.start().http.post("/oauth/token", data=assertion_form(keyed))
    key = ProofKey(stopped)
    bound = key.token_for(plain)
    for thumbprint in (key.thumbprint, load_public_keys((stopped.home / "client.pem").read_bytes())[0].thumbprint):
        lock(stopped, f"key:{thumbprint}")
    assert reason_of(listing(stopped, login.json()["access_token"])) == reason_of(key.listing(bound)) == "LOCKED"
    assert listing(stopped, plain.token).status_code == 200


def test_a_lock_lapses_at_its_time(gateway):
    client = gateway.add_client()
    token, began = client.token, time.time()
    lock(gateway, f"client:{client.name}", "--for", "2s")
    wait_until(lambda: listing(gateway, token).status_code == 200)
    assert (time.time() - began >= 2, client.name in gateway.cli("lock", "list").out) == (True, False)


def test_locking_again_never_shortens_a_lock(gateway):
    target = f"client:{gateway.add_client().name}"
    ends = [
        lock(gateway, target, *options).json["until"]
        for options in (["--for", "1h"], ["--for", "1s"], [], ["--for", "1s"])
    ]
    assert ends == [ends[0], ends[0], None, None]


def test_a_lock_survives_a_crash_and_a_new_name(stopped):
    locked, freed = stopped.add_client(name="first"), stopped.add_client()
    stopped.start()
    tokens = [locked.token, freed.token]
    lock(stopped, "client:first", "--for", "1h")
    lock(stopped, f"client:{freed.name}")
    stopped.cli("lock", "remove", f"client:{freed.name}")
    stopped.kill()
    trust = stopped.home / "policy/trust.toml"
    trust.write_text(trust.read_text().replace("[clients.first]", "[clients.renamed]"))
    stopped.start()
    assert [listing(stopped, token).status_code for token in tokens] == [403, 200]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["client:alicee"], 'Did you mean "alice"'),
        (["alice"], "KIND:NAME"),
        (["key:"], "KIND:NAME"),
        (["group:nobodys"], "no group"),
        (["user:ada"], "ISSUER/SUBJECT"),
        (["token:eyJ.a.b"], "hex digits"),
        (["client:alice", "--for", "soon"], "30s"),
        (["client:alice", "--for", "0"], "seconds"),
        (["client:alice", "--reason", " "], "reason"),
    ],
)
def test_a_lock_with_a_slip_in_it_is_refused(gateway, alice, arguments, complaint):
    refused = lock(gateway, *arguments)
    assert (refused.code > 0, complaint in refused.err) == (True, True), refused.err
    assert listing(gateway, alice.token).status_code == 200


def test_neither_locks_nor_policy_shut_out_the_last_admin_and_recover_is_the_way_back(stopped):
    [own] = load_public_keys(old_key := (stopped.home / "keys/admin.pem").read_bytes())
    [token_key] = [key["kid"] for key in stopped.cli("key", "list", "--json").json if key["purpose"] == "token"]
    stopped.start()
    for target in ("client:admin", "group:admins", f"key:{own.thumbprint}", f"key:{token_key}"):
        assert "last admin" in lock(stopped, target).err

    deputy = stopped.add_client("--group", "admins", "--scope", "admin")
    assert lock(stopped, "client:admin").code == 0
    assert "locked" in stopped.cli("status").err
    last = stopped.http.post(
        "/admin/v1/locks/add", headers=deputy.headers, json={"target": f"client:{deputy.name}", "reason": "x"}
    )
    assert "last admin" in last.text
    stopped.write_rules(f'forbid (principal == Client::"{deputy.name}", action, resource);')
    assert "last admin" in stopped.http.post("/admin/v1/policy/apply", headers=deputy.headers).text

    assert "stop it first" in stopped.cli("admin", "recover").err
    stopped.stop()
    assert stopped.cli("admin", "recover", "--json").json["locks_removed"] == ["client:admin"]
    (stopped.home / "old.pem").touch(0o600)
    (stopped.home / "old.pem").write_bytes(old_key)
    assert "RecoverAdmin" in json.dumps(stopped.start().audit())
    assert "invalid_client" in stopped.cli("token", "--key", stopped.home / "old.pem").err
