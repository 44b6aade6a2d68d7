import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from a2a_gateway.protocol.bindings import A2aWireFormat
from tests.harness.agents import Webhook, task
from tests.harness.gateway import LABEL, Gateway, message, reason_of, result_of, wait_until
from tests.harness.markers import PHRASE
from tests.harness.push import CREATE, DELETE, Relay, Scene
from tests.harness.wires import call

QUICK = {"push_pause_seconds": 0.02, "push_configs": 2, "push_backlog_bytes": 50_000}


@pytest.fixture(scope="module")
def quick_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("push"), limits=QUICK) as gateway:
        gateway.write_rules('permit (principal in Group::"users", action, resource is Agent);', "users")
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture
def scene(quick_gateway, own_agent, webhook):
    return Scene(quick_gateway, own_agent, webhook)


def test_each_side_knows_only_its_own_credentials(scene):
    relay = scene.relay(id="callers-id")
    assert relay.given["url"].startswith(f"{scene.gateway.url}/push/")
    assert "callers" not in json.dumps(scene.agent.calls)
    assert scene.webhook.url not in json.dumps(scene.agent.calls)

    accepted = relay.post(n=2**70)
    [post] = wait_until(lambda: scene.webhook.posts)
    assert (post.path, scene.delivered(), post.headers["Content-Type"]) == ("/hooks/a", [2**70], "application/a2a+json")
    assert (post.headers["Authorization"], post.headers["X-A2A-Notification-Token"]) == (
        "Basic callers-credentials",
        "callers-token",
    )
    shown = json.dumps([scene.configs(relay.task["id"]), dict(post.headers)])
    assert relay.given["token"] not in shown
    assert "credentials" not in json.dumps(scene.configs(relay.task["id"]))
    record = scene.gateway.record_of(accepted)
    assert (record["via"], record["principal_uid"], record["outcome"]) == ("push", scene.caller.uid, "allow")
    assert scene.fate_of(accepted)["outcome"] == "ok"


@pytest.mark.parametrize("path", ["elsewhere", "hooks/../elsewhere"])
def test_a_webhook_that_is_not_allowed_is_refused_alone_or_in_a_message(scene, path):
    made, url = result_of(scene.caller.send(scene.name))["task"], scene.webhook.url + path
    for refused in (scene.create(made["id"], url=url), scene.send_with({"url": url})):
        assert (refused.status_code, reason_of(refused)) == (403, "WEBHOOK_NOT_ALLOWED")
    assert len(scene.agent.calls) == 1


def test_a_config_in_a_message_needs_the_right_to_make_one(scene):
    rule = f'forbid (principal == Client::"{scene.caller.name}", action == Action::"{CREATE}", resource);'
    scene.gateway.apply_rules(rule, scene.caller.name)
    assert reason_of(scene.send_with({"url": scene.webhook.url + "hooks/"})) == "POLICY_DENIED"
    assert "result" in scene.caller.send(scene.name).json()


@pytest.mark.parametrize(
    "fields",
    [
        {"token": "a\r\nX: y"},
        {"token": "x" * 9000},
        {"authentication": {"scheme": "a b"}},
        {"authentication": {"credentials": "é"}},
        {"taskId": ""},
    ],
)
def test_a_config_that_could_not_be_delivered_to_is_refused(scene, fields):
    assert reason_of(scene.create(result_of(scene.caller.send(scene.name))["task"]["id"], **fields)) == "INVALID_PARAMS"


def test_an_event_needs_its_own_credential_and_its_own_task(scene):
    relay, other = scene.relay(), scene.relay()
    for token in ("", "wrong", other.given["token"], scene.caller.token):
        assert relay.post(token=token).status_code == 401
    assert scene.caller.post(scene.name, {"Authorization": f"Bearer {relay.given['token']}"}).status_code == 401

    stranger = scene.gateway.add_client("--group", "users")
    theirs = result_of(stranger.send(scene.name))["task"]
    for event in (
        {"task": other.task},
        {"task": task()},
        {"task": relay.task | {"contextId": theirs["contextId"]}},
        {"task": relay.task | {"history": [message(taskId=theirs["id"])]}},
        {"message": message()},
        {"kind": "nonsense"},
    ):
        assert reason_of(relay.post(event)) == "INVALID_PARAMS"
    assert relay.post(n=1).status_code == 200
    assert len(wait_until(lambda: scene.webhook.posts)) == 1


def test_an_event_that_comes_before_the_reply_binds_the_config_to_its_task(scene):
    def pushing_first(call):
        made = task("TASK_STATE_WORKING", contextId=call["params"]["message"]["contextId"])
        relays.append(Relay(scene.gateway, made, call["params"]["configuration"]["taskPushNotificationConfig"]))
        assert relays[0].post(n=1).status_code == 200
        return Response(status_code=502)

    relays, scene.agent.script = [], pushing_first
    assert reason_of(scene.send_with({"url": scene.webhook.url + "hooks/"}, contextId="mine")) == "UPSTREAM_UNAVAILABLE"
    [post] = wait_until(lambda: scene.webhook.posts)
    assert post.body["statusUpdate"]["contextId"] == "mine"
    assert [each["id"] for each in scene.configs(relays[0].task["id"])["configs"]] == [relays[0].task["id"]]
    assert reason_of(relays[0].post({"task": task()})) == "INVALID_PARAMS"


def test_configs_are_replaced_limited_paged_and_deleted(scene):
    replaced = scene.relay(id="a")
    made, current = replaced.task, scene.relay(replaced.task, id="a", token="newer")
    assert replaced.given == current.given
    assert scene.relay(made, id="b").given["id"] not in (current.given["id"], scene.relay(id="b").given["id"])
    assert "push_configs" in scene.create(made["id"], id="c").text
    first = scene.configs(made["id"], pageSize=1)
    assert (
        first["configs"][0]["token"],
        scene.configs(made["id"], pageToken=first["nextPageToken"])["configs"][0]["id"],
    ) == ("newer", "b")

    for _ in range(2):
        assert result_of(scene.caller.rpc(scene.name, DELETE, {"taskId": made["id"], "id": "a"})) == {}
    assert scene.agent.calls[-1]["params"] == {"taskId": made["id"], "id": current.given["id"]}
    assert (current.post().status_code, len(scene.configs(made["id"])["configs"])) == (401, 1)


def test_a_config_that_the_agent_refuses_is_not_kept_and_its_credential_not_shown(scene):
    made = result_of(scene.caller.send(scene.name))["task"]
    scene.agent.script = lambda call: JSONResponse(
        {"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32602, "message": f"Bad: {call['params']}"}}
    )
    refused = scene.create(made["id"])
    assert (reason_of(refused), scene.configs(made["id"])["configs"]) == ("INVALID_PARAMS", [])
    assert scene.agent.calls[-1]["params"]["token"] not in refused.text


def test_delivery_is_retried_in_order_and_a_backlog_is_bounded(scene):
    relay, scene.webhook.answer = scene.relay(), lambda: Response(status_code=503)
    accepted = [relay.post(n=number, padding="x" * 15_000) for number in range(4)]
    assert [each.status_code for each in accepted] == [200, 200, 200, 429]
    wait_until(lambda: len(scene.webhook.posts) >= 3)
    scene.webhook.answer = Response
    assert scene.fate_of(accepted[2])["details"]["attempts"] == 1
    assert (scene.delivered(), scene.fate_of(accepted[0])["details"]["attempts"] > 3) == ([0, 1, 2], True)
    assert relay.post(n=3, padding="x" * 15_000).status_code == 200


def test_events_that_are_waiting_go_to_the_config_that_replaces_theirs(scene):
    relay, scene.webhook.answer = scene.relay(), lambda: Response(status_code=401)
    relay.post(n=1)
    wait_until(lambda: scene.webhook.posts)
    scene.agent.script = lambda _: {"message": message(role="ROLE_AGENT")}
    scene.send_with({"url": scene.webhook.url + "hooks/new", "token": "newer"}, taskId=relay.task["id"])
    scene.webhook.answer = Response
    scene.fate_of(relay.post(n=2))
    assert (scene.delivered(), scene.webhook.posts[-1].headers["X-A2A-Notification-Token"]) == ([1, 2], "newer")

    scene.agent.script = lambda call: error(call, -32602)
    assert reason_of(scene.create(relay.task["id"], token="refused")) == "INVALID_PARAMS"
    assert [each["token"] for each in scene.configs(relay.task["id"])["configs"]] == ["newer"]


def error(call, code):
    return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code}})


@pytest.mark.parametrize(("code", "status"), [(-32603, 200), (-32602, 401)])
def test_a_messages_config_outlives_the_agents_failure_but_not_its_refusal(scene, code, status):
    scene.agent.script = lambda call: error(call, code)
    scene.send_with({"url": scene.webhook.url + "hooks/"})
    given = scene.agent.calls[-1]["params"]["configuration"]["taskPushNotificationConfig"]
    assert Relay(scene.gateway, task(), given).post().status_code == status


def test_callers_racing_cannot_pass_the_limit_on_configs(scene):
    task_id = result_of(scene.caller.send(scene.name))["task"]["id"]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda number: scene.create(task_id, id=str(number)).status_code, range(8)))
    assert (sorted(statuses), len(scene.configs(task_id)["configs"])) == ([200] * 2 + [413] * 6, 2)


@pytest.mark.parametrize("may_get", [True, False])
def test_a_0_3_webhook_gets_tasks_in_order_and_no_more_than_its_owner_may_get(scene, may_get):
    made, rule = result_of(scene.caller.send(scene.name))["task"], 'action == Action::"GetTask", resource'
    config = {"taskId": made["id"], "url": scene.webhook.url + "hooks/"}
    call(scene.caller, scene.name, A2aWireFormat("JSONRPC", "0.3"), CREATE, config)
    relay = Relay(scene.gateway, made, scene.agent.calls[-1]["params"])
    if not may_get:
        scene.gateway.apply_rules(f'forbid (principal == Client::"{scene.caller.name}", {rule});', scene.caller.name)
    scene.agent.script = lambda _: asyncio.sleep(0.2, made | {"history": [message()]})
    relay.post(n=PHRASE)
    scene.fate_of(relay.post({"task": made | {"status": {"state": "TASK_STATE_COMPLETED"}}}))
    seen = [(post.body["kind"], post.body["status"]["state"], "history" in post.body) for post in scene.webhook.posts]
    assert seen == [("task", "working", may_get), ("task", "completed", False)]
    assert [each["kind"] for each in scene.webhook.posts[0].body["metadata"][LABEL]["findings"]] == ["override"]


def test_an_agent_over_its_rate_is_slowed_and_takes_nothing_from_the_caller(scene):
    relay = scene.relay()
    scene.gateway.edit_trust("clients", scene.caller.name, rate=5)
    assert [relay.post(n=number).status_code for number in range(14)] == [200] * 14
    assert "result" in scene.caller.send(scene.name).json()


def test_a_redirect_is_not_followed(scene):
    with Webhook() as elsewhere:
        scene.webhook.answer = lambda: RedirectResponse(elsewhere.url)
        fate = scene.fate_of(scene.relay().post(n=1))
    assert (fate["outcome"], fate["cause"], elsewhere.posts) == ("failed", "the webhook answered HTTP 307", [])


WITHDRAWALS = {
    "rule": lambda scene, _: scene.gateway.apply_rules(
        f'forbid (principal == Client::"{scene.caller.name}", action, resource);', scene.caller.name
    ),
    "allow-list": lambda scene, _: scene.gateway.edit_trust("clients", scene.caller.name, webhooks=[]),
    "client": lambda scene, _: scene.gateway.cli("client", "remove", scene.caller.name),
    "agent": lambda scene, _: scene.gateway.cli("agent", "remove", scene.name),
    "config": lambda scene, relay: scene.caller.rpc(scene.name, DELETE, {"taskId": relay.task["id"], "id": "a"}),
}


@pytest.mark.parametrize("what", WITHDRAWALS)
def test_what_is_withdrawn_stops_the_retries_and_new_events(scene, what):
    relay, scene.webhook.answer = scene.relay(id="a"), lambda: Response(status_code=503)
    accepted = relay.post(n=1)
    wait_until(lambda: scene.webhook.posts)
    WITHDRAWALS[what](scene, relay)
    assert scene.fate_of(accepted)["outcome"] == "failed"
    assert relay.post(n=2).status_code in (401, 403)


def stored_bytes(gateway):
    return b"".join(path.read_bytes() for path in (gateway.home / "data").rglob("*") if path.is_file())


def test_events_outlive_a_crash_and_nothing_secret_is_stored_in_the_clear(stopped, own_agent, webhook):
    stopped.configure(limits={"push_pause_seconds": 0.02})
    scene = Scene(stopped.start(), own_agent, webhook)
    relay = scene.relay()
    assert scene.fate_of(relay.post(n=0))["outcome"] == "ok"
    webhook.answer = lambda: Response(status_code=503)
    accepted = [relay.post(n=number, remark="callers-content" * 1000) for number in (1, 2)]
    stopped.kill()
    assert relay.task["id"].encode() in stored_bytes(stopped)
    for secret in ("callers-token", "callers-credentials", relay.given["token"], "hooks/a"):
        assert secret.encode() not in stored_bytes(stopped) + stopped.log.encode()

    stopped.configure(store={"retention_seconds": 0.2})
    own_agent.card = Response(status_code=503)
    stopped.start()
    wait_until(lambda: rows_in(stopped, "push_events") == 2)
    webhook.answer = Response
    assert scene.fate_of(accepted[1])["outcome"] == "ok"
    assert (scene.delivered(), webhook.posts[-1].headers["Authorization"]) == ([0, 1, 2], "Basic callers-credentials")
    assert webhook.posts[-1].body["statusUpdate"]["metadata"]["remark"] == "callers-content" * 1000
    assert scene.fate_of(relay.post(n=3))["outcome"] == "ok"
    wait_until(lambda: rows_in(stopped, "push_events") == 0)
    assert stopped.cli("store", "verify").code == 0


def rows_in(gateway, table):
    return {each["name"]: each["rows"] for each in gateway.cli("store", "status", "--json").json["tables"]}[table]


def test_an_event_is_given_up_at_its_age(stopped, own_agent, webhook):
    stopped.configure(limits={"push_pause_seconds": 0.02, "push_retry_seconds": 0.3})
    scene, webhook.answer = Scene(stopped.start(), own_agent, webhook), lambda: Response(status_code=503)
    fate = scene.fate_of(scene.relay().post(n=1))
    assert (fate["outcome"], fate["details"]["attempts"]) == ("failed", len(webhook.posts))


def test_a_home_without_a_push_key_gets_one_and_what_a_lost_key_sealed_is_dead(stopped, own_agent, webhook):
    scene, key = Scene(stopped.start(), own_agent, webhook), stopped.home / "keys/push.key"
    relay = scene.relay()
    stopped.stop()
    key.unlink()
    stopped.start()
    assert (key.stat().st_mode & 0o777, relay.post().status_code, scene.configs(relay.task["id"])["configs"]) == (
        0o600,
        401,
        [],
    )
    assert scene.relay().post(n=1).status_code == 200

    stopped.stop()
    key.unlink()
    key.symlink_to(stopped.home / "no/such/folder")
    assert (stopped.exit_code_of_serve(), "keys/push.key: it is missing, and cannot be made" in stopped.log) == (
        78,
        True,
    )
