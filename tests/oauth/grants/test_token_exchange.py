import contextlib
from itertools import pairwise

import pytest

from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import Gateway, reason_of, result_of, unlabelled
from tests.harness.oauth import EXCHANGE, App, Browser, ProofKey, claims_of, error_of, holding, listing
from tests.harness.streams import open_stream

RULES = """
@id("callers") permit (principal in Group::"users", action, resource is Agent);
@id("actors") permit (principal in Group::"actors", action, resource is Agent) unless { resource == Agent::"a" };
@id("for-users") permit (principal in Group::"actors", action == Action::"ActOnBehalf", resource)
when { context.subject in Group::"users" };
"""


class Chain:
    def __init__(self, gateway, stack):
        self.gateway, self.agents, self.clients = gateway, {}, {}
        for name in "abcd":
            self.clients[name] = gateway.add_client("--group", "actors", name=f"{name}-bot")
            self.agents[name] = stack.enter_context(ScriptedAgent())
            gateway.add_agent(self.agents[name], "--client", f"{name}-bot", name=name)
        self.alice = gateway.add_client("--group", "users", name="alice")

    def received(self, caller, name):
        result_of(caller.send(name))
        return self.agents[name].headers[-1]["Authorization"].removeprefix("Bearer ")

    def exchange(self, actor, token, target, **form):
        toward = {"subject_token": token, "resource": f"{self.gateway.url}/agents/{target}/"}
        return self.clients[actor].ask_for_token(**EXCHANGE | toward | form)

    def along(self, caller, names, **form):
        """The token with which the last of them is called."""
        for actor, target in pairwise(names):
            answer = self.exchange(actor, self.received(caller, actor), target, **form)
            assert answer.is_success, answer.text
            caller = holding(self.gateway, answer.json()["access_token"])
        return caller

    @contextlib.contextmanager
    def with_rule(self, text):
        self.gateway.apply_rules(text)
        yield
        self.gateway.apply_rules("")


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with (
        Gateway(tmp_path_factory.mktemp("chain"), limits={"delegation_depth": 2}) as gateway,
        contextlib.ExitStack() as stack,
    ):
        gateway.write_rules(RULES, "chain")
        made = Chain(gateway, stack)
        gateway.start()
        yield made
        assert "Traceback" not in gateway.log


def test_the_subject_stays_and_the_chain_is_in_the_tokens_and_the_log(chain):
    delegate = chain.along(chain.alice, "abc")
    response, uid = delegate.send("c"), {name: client.uid for name, client in chain.clients.items()}
    act = {"sub": uid["b"], "client_id": "b-bot", "act": {"sub": uid["a"], "client_id": "a-bot"}}
    for token in (delegate.token, chain.agents["c"].headers[-1]["Authorization"].split()[1]):
        assert {"sub": chain.alice.uid, "client_id": "b-bot", "act": act}.items() <= claims_of(token).items()
    record = chain.gateway.record_of(response)
    assert (record["principal"], record["actors"]) == ('Client::"alice"', ['Client::"a-bot"', 'Client::"b-bot"'])
    assert (record["rules"], record["tokens"][0]) == (
        ["actors", "callers", "for-users"],
        claims_of(chain.alice.token)["jti"],
    )


def test_scope_life_and_audience_only_narrow(chain):
    token = chain.received(chain.alice.with_token(scope="write"), "a")
    assert error_of(chain.exchange("a", token, "b", scope="read write")) == "invalid_scope"
    answer = chain.exchange("a", token, "b").json()
    assert (answer["scope"], answer["issued_token_type"], "refresh_token" in answer) == (
        "write",
        EXCHANGE["subject_token_type"],
        False,
    )
    assert claims_of(answer["access_token"])["exp"] <= claims_of(token)["exp"]
    assert reason_of(holding(chain.gateway, answer["access_token"]).send("c")) == "INVALID_TOKEN"
    for form in (
        {"resource": chain.gateway.url},
        {"resource": ""},
        {"audience": "c"},
        {"resource": "https://x.example"},
    ):
        assert error_of(chain.exchange("a", token, "b", **form)) == "invalid_target"
    assert chain.exchange("a", token, "b", resource="", audience="b").is_success


def test_an_exchanged_token_ends_no_later_than_the_callers_own(stopped):
    stopped.configure(limits={"access_token_seconds": 60})
    stopped.write_rules(RULES, "chain")
    with contextlib.ExitStack() as stack:
        chain = Chain(stopped, stack)
        stopped.start()
        assert claims_of(chain.along(chain.alice, "abc").token)["exp"] == claims_of(chain.alice.token)["exp"]


def test_only_the_agents_own_client_exchanges_only_the_token_minted_for_it(chain):
    token = chain.received(chain.alice, "a")
    refused = [
        chain.exchange("b", token, "c"),
        chain.exchange("a", chain.alice.token, "b"),
        chain.exchange("a", token[:-4] + "AAAA", "b"),
        chain.exchange("a", token, "b", subject_token_type="other"),
        chain.exchange("a", token, "b", actor_token=chain.clients["b"].token),
    ]
    assert list(map(error_of, refused)) == ["invalid_request"] * 5
    assert listing(chain.gateway, token).status_code == 401
    assert chain.exchange("a", token, "b").is_success


def test_depth_is_capped(chain):
    refused = chain.exchange("c", chain.received(chain.along(chain.alice, "abc"), "c"), "d")
    assert (error_of(refused), "delegation_depth (2)" in refused.text) == ("invalid_request", True)


def test_acting_for_another_takes_a_rule_that_names_it(chain):
    token = chain.received(chain.gateway.add_client("--group", "actors"), "b")
    with chain.with_rule("permit (principal, action, resource);"):
        assert error_of(chain.exchange("b", token, "c")) == "invalid_target"
    with chain.with_rule('permit (principal, action == Action::"ActOnBehalf", resource == Agent::"c");'):
        assert (chain.exchange("b", token, "c").status_code, chain.exchange("b", token, "d").status_code) == (200, 400)


@pytest.mark.parametrize(
    ("forbidden", "is_served"),
    [
        ('principal == Client::"alice", action == Action::"SendMessage", resource == Agent::"c"', False),
        ('principal == Client::"b-bot", action == Action::"SendMessage", resource', False),
        ('principal == Client::"a-bot", action == Action::"ActOnBehalf", resource', False),
        ('principal == Client::"a-bot", action == Action::"SendMessage", resource == Agent::"c"', True),
    ],
)
def test_each_call_is_put_to_policy_for_the_subject_the_actor_and_every_step(chain, forbidden, is_served):
    delegate = chain.along(chain.alice, "abc")
    with chain.with_rule(f"forbid ({forbidden});"):
        assert delegate.send("c").status_code == (200 if is_served else 403)


def test_an_earlier_actors_right_adds_nothing(chain):
    with chain.with_rule('permit (principal == Client::"a-bot", action, resource);'):
        assert reason_of(chain.along(chain.alice, "aba").send("a")) == "POLICY_DENIED"
        assert "result" in chain.along(chain.alice, "aa").send("a").json()


def test_policy_sees_the_depth_and_the_weakest_proof(chain):
    key, token = ProofKey(chain.gateway), chain.received(chain.alice, "a")
    bound = key.token_for(chain.clients["a"], **EXCHANGE, subject_token=token, audience="b")
    path = "/agents/b/tasks"
    asking = lambda: chain.gateway.http.get(path, headers=key.headers("GET", path, bound) | {"A2A-Version": "1.0"})  # noqa: E731
    with chain.with_rule('forbid (principal in Group::"actors", action, resource) when { context.proof != "dpop" };'):
        assert asking().status_code == 200
    with chain.with_rule('forbid (principal in Group::"users", action, resource) when { context.proof != "dpop" };'):
        assert asking().status_code == 403
    with chain.with_rule("forbid (principal, action, resource) when { context.delegation_depth > 1 };"):
        assert (
            error_of(chain.exchange("b", chain.received(chain.along(chain.alice, "ab"), "b"), "c")) == "invalid_target"
        )


def test_tasks_belong_to_the_pair(chain):
    bob, agent = chain.gateway.add_client("--group", "users"), chain.agents["c"]
    made = result_of(chain.along(chain.alice, "bc").send("c"))["task"]
    same_pair = chain.along(chain.alice, "abc")
    others = [chain.alice, chain.clients["b"], chain.along(bob, "bc"), chain.along(chain.alice, "ac")]
    assert [reason_of(each.rpc("c", "GetTask", {"id": made["id"]})) for each in others] == ["TASK_NOT_FOUND"] * 4
    agent.script = lambda _: made
    assert unlabelled(result_of(same_pair.rpc("c", "GetTask", {"id": made["id"]}))) == unlabelled(made)
    agent.reset()


def test_revoking_a_token_ends_its_descendants_and_their_streams_and_nothing_above_it(chain):
    first = chain.alice.with_token()
    second, sibling = chain.along(first, "ab"), chain.along(first, "ab")
    third, kept = chain.along(second, "bc"), chain.received(first, "a")
    with open_stream(third, chain.agents["c"], "c") as stream:
        chain.gateway.http.post(
            "/oauth/revoke", data={"token": second.token}, auth=("a-bot", chain.clients["a"].secret)
        )
        assert stream.ending() == "INVALID_TOKEN"
    assert [each.send(name).status_code for each, name in ((third, "c"), (sibling, "b"), (first, "a"))] == [
        401,
        200,
        200,
    ]
    chain.gateway.http.post("/oauth/revoke", data={"token": first.token}, auth=("alice", chain.alice.secret))
    assert (sibling.send("b").status_code, error_of(chain.exchange("a", kept, "b"))) == (401, "invalid_request")


@pytest.mark.parametrize("target", ["client:alice", "client:a-bot", "agent:a", "group:actors", "key:"])
def test_a_lock_on_any_link_cuts_the_chain(chain, target):
    delegate = chain.along(chain.alice, "abc")
    target += chain.agents["a"].key.public.thumbprint * (target == "key:")
    with open_stream(delegate, chain.agents["c"], "c") as stream:
        chain.gateway.cli("lock", "add", target, "--reason", "test")
        assert stream.ending() == reason_of(delegate.send("c")) == "LOCKED"
    assert chain.gateway.cli("lock", "remove", target).code == 0


def test_an_agent_acts_for_a_person_and_can_ask_about_its_token(chain):
    with Browser(chain.gateway) as browser:
        tokens = (app := App(chain.gateway)).tokens_of(browser.sign_in("--group", "users"))
    person = holding(chain.gateway, tokens["access_token"])
    record = chain.gateway.record_of(chain.along(person, "ab").send("b"))
    assert (record["principal"], record["actors"]) == (f'User::"local/{browser.user}"', ['Client::"a-bot"'])
    with chain.with_rule(
        f'forbid (principal, action, resource == Agent::"b") when {{ context.client == "{app.name}" }};'
    ):
        assert reason_of(chain.along(person, "ab").send("b")) == "POLICY_DENIED"
    form = {"token": chain.received(person, "a")}
    answers = [
        chain.gateway.http.post("/oauth/introspect", data=form, auth=(f"{n}-bot", chain.clients[n].secret))
        for n in "ab"
    ]
    assert [each.json()["active"] for each in answers] == [True, False]


def test_an_agent_whose_card_is_refused_acts_for_nobody(chain):
    delegate = chain.along(chain.alice, "ab")
    chain.gateway.edit_trust("agents", "a", revoked_keys=["signer"])
    assert reason_of(delegate.send("b")) == "CLIENT_CARD_NOT_VERIFIED"
    chain.gateway.edit_trust("agents", "a", revoked_keys=[])
    assert delegate.send("b").status_code == 200


def test_one_callers_flood_leaves_an_agent_its_exchanges_for_others(chain):
    chain.gateway.edit_trust("clients", "d-bot", rate=0.5)
    flooding, other = (
        chain.received(each, "d") for each in (chain.alice, chain.gateway.add_client("--group", "users"))
    )
    assert [chain.exchange("d", token, "b").status_code for token in (flooding, flooding, other)] == [200, 429, 200]


@pytest.mark.parametrize(
    ("test", "is_valid"),
    [
        ('context.subject == Client::"x"', False),
        ('(context["subject"]) != Client::"x"', False),
        ("context.subject is Client", False),
        ('context.subject in Client::"x" && context.subject.project == "p"', True),
    ],
)
def test_a_rule_that_would_never_match_a_subject_is_a_mistake(stopped, test, is_valid):
    stopped.write_rules(f'forbid (principal, action == Action::"ActOnBehalf", resource) when {{ {test} }};')
    checked = stopped.cli("policy", "check")
    assert (checked.code == 0, "only with `in`" in checked.err) == (is_valid, not is_valid)
