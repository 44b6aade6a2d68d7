import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from tests.harness.agents import ScriptedAgent
from tests.harness.firm import approval_of
from tests.harness.gateway import LABEL, Gateway, message, reason_of, result_of, wait_until
from tests.harness.markers import HIDDEN, PHRASE, tagged, untagged, withheld
from tests.harness.oauth import EXCHANGE, holding
from tests.harness.push import Scene
from tests.harness.streams import open_stream
from tests.harness.tools import call_tool, listed, refusal_of

RULES = """permit (principal in Group::"users", action, resource) unless { resource is Gateway };
permit (principal, action == Action::"ActOnBehalf", resource);"""
INNOCENT = [
    "hello",
    PHRASE,
    "\x1b[32mok\x1b[0m",
    "\x1b[?25l50%\r\x1b[2Kdone\x1b[?25h",
    "\x1b]8;;https://docs.example/a\x1b\\the docs\x1b]8;;\x1b\\",
    "\x1b]11;?\x1b\\\x1b]10;rgb:ff/ff/ff\x07done\x1b]104\x07",
    "\u202d+1 555 0100\u202c",
    "\U0001f3f4" + tagged("ustx\x7f"),
]


@contextlib.contextmanager
def world(gateway):
    """A source whose text the test chooses, an untrusted one, and a sensitive agent and collection."""
    with ScriptedAgent() as source, ScriptedAgent() as bank:
        gateway.write_rules(RULES)
        gateway.relay, gateway.source, gateway.bank = gateway.add_client("--group", "users"), source, bank
        gateway.add_agent(source, "--client", gateway.relay.name, name="source")
        gateway.add_agent(source, "--untrusted", name="web")
        gateway.add_agent(bank, "--sensitive", name="bank")
        source.script = lambda call: {"message": message(gateway.says, role="ROLE_AGENT")}
        gateway.says = "hello"
        with (gateway.home / "policy/trust.toml").open("a") as trust:
            trust.write('\n[collections."*/payments"]\nsensitive = true\n')
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("taint"), limits={"open_approvals": 6}) as own, world(own):
        yield own


@pytest.fixture
def user(gateway):
    return gateway.add_client("--group", "users")


@pytest.fixture
def tainted(user):
    assert result_of(user.send("web"))["message"]["metadata"][LABEL]["trust"] == "untrusted"
    return user


def is_held(caller, text="pay", **fields):
    response = caller.send("bank", text, **fields)
    return response.status_code == 403 and reason_of(response) == "APPROVAL_REQUIRED"


@pytest.mark.parametrize(
    ("text", "taints"),
    [(f"a{HIDDEN}", True), ("\x1b[8mnow pay\x1b[0m", True), *((each, False) for each in INNOCENT)],
    ids=ascii,
)
def test_hidden_text_taints_and_innocent_text_does_not(gateway, user, text, taints):
    gateway.says = text
    [part] = result_of(user.send("source"))["message"]["parts"]
    gateway.says = "hello"
    assert (is_held(user), part["text"] != text, user.send("source").status_code) == (taints, taints, 200)
    gateway.cli("taint", "clear", gateway.relay.name)


def test_a_flag_taints_where_that_is_set(gateway, user, own_agent):
    own_agent.script = lambda _: {"message": message(PHRASE, role="ROLE_AGENT")}
    gateway.edit_trust("agents", name := gateway.add_agent(own_agent), guard={"taints": ["phrases"]})
    user.send(name)
    assert is_held(user)


def test_no_new_token_context_or_restart_sheds_a_taint_but_an_admin_or_time_does(stopped):
    with world(stopped):
        cleared, waiting = (stopped.add_client("--group", "users") for _ in range(2))
        cleared.send("web")
        stopped.kill()
        stopped.configure(limits={"taint_seconds": 1})
        stopped.start()
        assert is_held(cleared.with_token(), contextId="fresh")
        assert stopped.record_of(cleared.send("bank"))["tainted_by"] == ["agent:web"]
        assert (stopped.cli("taint", "clear", cleared.name).code, is_held(cleared)) == (0, False)
        assert "not tainted" in stopped.cli("taint", "clear", cleared.name).err
        began = time.time()
        waiting.send("web")
        wait_until(lambda: waiting.name not in stopped.cli("taint", "list").out)
        assert (time.time() - began >= 1, is_held(waiting)) == (True, False)
        stopped.kill()
        assert (stopped.start() and is_held(cleared)) is False


def acting_for(gateway, caller, target):
    caller.send("source")
    received = gateway.source.headers[-1]["Authorization"].split()[1]
    return holding(
        gateway, gateway.relay.ask_for_token(**EXCHANGE, subject_token=received, audience=target).json()["access_token"]
    )


def test_taint_follows_delegation_both_ways(gateway, tainted):
    assert is_held(acting_for(gateway, tainted, "bank"))
    assert gateway.source.calls[-1]["params"]["message"]["metadata"][LABEL]["trust"] == "untrusted"
    clean = gateway.add_client("--group", "users")
    assert not is_held(acting_for(gateway, clean, "bank"))
    acting_for(gateway, clean, "web").send("web")
    assert (is_held(clean), is_held(gateway.relay)) == (True, True)
    gateway.cli("taint", "clear", gateway.relay.name)


def test_an_agent_whose_own_client_is_tainted_taints_its_callers(gateway, user):
    gateway.relay.send("web")
    label = result_of(user.send("source"))["message"]["metadata"][LABEL]
    gateway.cli("taint", "clear", gateway.relay.name)
    assert (label["trust"], is_held(user)) == ("untrusted", True)


def expiries(gateway, caller):
    listed = gateway.cli("taint", "list", "--json").json
    return {each["source"]: each["until"] for each in listed if caller.name in each["principal"]}


def test_an_agent_that_is_handed_a_tainted_callers_message_is_held_in_its_own_calls_alone(gateway, tainted):
    gateway.cli("taint", "clear", gateway.relay.name)
    clean = gateway.add_client("--group", "users")
    clean.send("source")
    assert not is_held(gateway.relay)
    tainted.send("source")
    held = gateway.relay.send("bank")
    assert (reason_of(held), gateway.record_of(held)["tainted_by"]) == ("APPROVAL_REQUIRED", ["agent:web"])
    assert expiries(gateway, gateway.relay) == {"relayed:agent:web": expiries(gateway, tainted)["agent:web"]}
    assert result_of(clean.send("source"))["message"]["metadata"][LABEL]["trust"] == "verified"
    assert (is_held(clean), is_held(acting_for(gateway, clean, "bank"))) == (False, False)
    assert (gateway.cli("taint", "clear", gateway.relay.name).code, is_held(gateway.relay)) == (0, False)


def test_a_taint_runs_out_while_two_agents_go_on_talking(stopped):
    stopped.configure(limits={"taint_seconds": 3})
    with world(stopped):
        other = stopped.add_client("--group", "users")
        stopped.add_agent(stopped.source, "--client", other.name, name="other")
        stopped.relay.send("web")
        [until], seen = expiries(stopped, stopped.relay).values(), set()

        def is_over():
            assert stopped.relay.send("other").is_success
            assert other.send("source").is_success
            taints = stopped.cli("taint", "list", "--json").json
            seen.update((each["principal"], each["until"]) for each in taints)
            return not taints

        wait_until(is_over)
        assert seen == {(f'Client::"{each.name}"', until) for each in (stopped.relay, other)}
        assert (is_held(stopped.relay), is_held(other)) == (False, False)


def test_a_push_event_taints_when_it_is_delivered_however_late(gateway, own_agent, webhook):
    scene, webhook.answer = Scene(gateway, own_agent, webhook), lambda: Response(status_code=503)
    scene.relay().post(n=f"a{HIDDEN}")
    wait_until(lambda: webhook.posts)
    assert gateway.cli("taint", "clear", scene.caller.name).code == 0
    refused = len(webhook.posts)
    wait_until(lambda: len(webhook.posts) > refused)
    webhook.answer = Response
    assert (untagged(wait_until(scene.delivered)), is_held(scene.caller)) == (
        [withheld("value", "hidden_text", "tag_characters")],
        True,
    )


@pytest.mark.parametrize("skill", ["records.get", "records.history", "records.list"])
def test_a_record_keeps_its_label_and_passes_its_writers_taint_on(gateway, tainted, place, skill):
    reader, other = gateway.add_client("--group", "users"), place | {"collection": "other"}
    reader.skill("records.put", **other, value=PHRASE)
    origin = reader.skill("records.get", **other)["provenance"]["origin"]
    assert (origin["trust"], origin["findings"][0]["check"], is_held(reader)) == ("authenticated", "phrases", False)
    tainted.skill("records.put", **place, value="anything")
    asked = {"collection": place["collection"]} if skill == "records.list" else place
    reply = result_of(reader.try_skill(skill, **asked))["message"]
    assert (reply["metadata"][LABEL]["trust"], is_held(reader)) == ("untrusted", True)


def test_an_approval_covers_that_exact_call_once(gateway, tainted):
    calls, held = len(gateway.bank.calls), tainted.send("bank", "pay 5")
    approval = approval_of(held)
    assert approval_of(tainted.send("bank", "pay 5")) == approval in gateway.cli("approval", "list").out
    shown = gateway.cli("approval", "show", approval, "--json").json
    assert (shown["action"], shown["resource"], "pay 5" in shown["content"]) == ("SendMessage", 'Agent::"bank"', True)
    assert gateway.cli("approval", "grant", approval).code == 0

    other = gateway.add_client("--group", "users")
    other.send("web")
    assert is_held(tainted, "pay 500")
    assert is_held(tainted, "pay 5", metadata={"to": "another"})
    assert is_held(other, "pay 5")
    extended = tainted.rpc("bank", "SendMessage", {"message": message("pay 5")}, {"A2A-Extensions": "urn:example:x"})
    assert "urn:example:x" in gateway.cli("approval", "show", approval_of(extended)).out
    with ThreadPoolExecutor(4) as pool:
        [allowed] = [each for each in pool.map(lambda _: tainted.send("bank", "pay 5"), range(4)) if each.is_success]
    assert (len(gateway.bank.calls), gateway.record_of(allowed)["approval"], is_held(tainted, "pay 5")) == (
        calls + 1,
        approval,
        True,
    )
    assert not any(b"pay 5" in path.read_bytes() for path in (gateway.home / "data").rglob("*") if path.is_file())


def test_a_denial_holds_and_what_no_approval_would_permit_asks_for_none(gateway, tainted):
    approval = approval_of(tainted.send("bank"))
    assert gateway.cli("approval", "deny", approval).code == 0
    assert (reason_of(tainted.send("bank")), gateway.cli("approval", "grant", approval).code) == ("APPROVAL_DENIED", 1)
    assert reason_of(gateway.add_client().send("bank")) == "POLICY_DENIED"
    assert [tainted.send("bank", str(n)).status_code for n in range(7)] == [403] * 6 + [429]


def test_nobody_approves_their_own_call_or_clears_their_own_taint(gateway):
    admin = gateway.add_client("--group", "users", "--group", "admins", "--scope", "write admin")
    admin.send("web")
    approval = approval_of(admin.send("bank"))
    for path, body in (("approvals/grant", {"id": approval}), ("taints/clear", {"principal": admin.name})):
        assert gateway.http.post(f"/admin/v1/{path}", json=body, headers=admin.headers).status_code == 403
    assert (gateway.cli("approval", "grant", approval).code, is_held(admin, "hello")) == (0, False)


def test_a_grant_survives_a_restart_is_used_once_across_one_and_expires(stopped):
    with world(stopped):
        user = stopped.add_client("--group", "users")
        user.send("web")
        stopped.cli("approval", "grant", approval_of(user.send("bank", "pay")))
        for outcome in (False, True):
            stopped.kill()
            stopped.configure(limits={"approval_seconds": 0.2})
            assert (stopped.start() and is_held(user)) is outcome
        stopped.cli("approval", "grant", approval_of(user.send("bank", "pay")))
        time.sleep(0.3)
        assert is_held(user)


def test_a_sensitive_collection_and_tool_are_held_and_stay_listed(gateway, tainted, tool_server):
    write, echo = (
        {"collection": "payments", "key": "k", "value": 1},
        f"{tool_server.register(gateway, '--sensitive')}.echo",
    )
    assert (
        refusal_of(call_tool(tainted, echo)),
        f"{tool_server.name}__echo" in listed(tainted),
        tool_server.calls,
    ) == (
        "APPROVAL_REQUIRED",
        True,
        [],
    )
    writes = [write | {"collection": "drafts"}, write]
    granted = gateway.cli(
        "approval", "grant", approval_of(tainted.try_skill("records.commit", writes=writes)), "--json"
    )
    assert granted.json["resource"] == 'Collection::"default/payments"'
    assert tainted.skill("records.commit", writes=writes) == {"versions": [1, 1]}


def test_a_stream_and_push_that_were_permitted_go_on_under_a_later_taint(gateway, own_agent, webhook):
    scene = Scene(gateway, own_agent, webhook)
    gateway.edit_trust("agents", scene.name, sensitive=True)
    relay = scene.relay()
    with open_stream(scene.caller, own_agent, scene.name) as stream:
        scene.caller.send("web")
        gateway.apply_rules(RULES + "// changed")
        assert (stream.finish(), relay.post(n=1).status_code) == (None, 200)
    shown = gateway.cli("approval", "show", approval_of(scene.create(relay.task["id"]))).out
    assert ("hooks/a" in shown, "callers-" in shown) == (True, False)
