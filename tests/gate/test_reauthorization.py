import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from tests.harness.agents import frame
from tests.harness.gateway import Gateway, envelope, reason_of, result_of, wait_until
from tests.harness.oauth import claims_of, listing
from tests.harness.push import Scene
from tests.harness.streams import open_stream

USERS = 'permit (principal in Group::"users", action, resource is Agent);'


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("open"), limits={"push_pause_seconds": 0.005}) as gateway:
        gateway.write_rules(USERS, "users")
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture
def scene(quick, own_agent, webhook):
    return Scene(quick, own_agent, webhook)


def lock_client(scene):
    scene.gateway.cli("lock", "add", f"client:{scene.caller.name}", "--reason", "test")


def lock_agent(scene):
    scene.gateway.cli("lock", "add", f"agent:{scene.name}", "--reason", "test")


def revoke(scene):
    scene.gateway.http.post(
        "/oauth/revoke", data={"token": scene.caller.token}, auth=(scene.caller.name, scene.caller.secret)
    )


def forbid(scene):
    scene.gateway.apply_rules(f'forbid (principal == Client::"{scene.caller.name}", action, resource);')


def remove_client(scene):
    scene.gateway.cli("client", "remove", scene.caller.name)


def remove_agent(scene):
    scene.gateway.cli("agent", "remove", scene.name)


def revoke_signer(scene):
    scene.gateway.edit_trust("agents", scene.name, revoked_keys=["signer"])


def move_project(scene):
    scene.gateway.edit_trust("clients", scene.caller.name, project="elsewhere")


ENDINGS = [
    (lock_client, "LOCKED"),
    (lock_agent, "LOCKED"),
    (revoke, "INVALID_TOKEN"),
    (forbid, "POLICY_DENIED"),
    (remove_client, "INVALID_TOKEN"),
    (remove_agent, "AGENT_NOT_FOUND"),
    (revoke_signer, "CARD_NOT_VERIFIED"),
    (move_project, "INVALID_TOKEN"),
]


@pytest.mark.parametrize(("change", "reason"), ENDINGS)
def test_a_change_ends_the_silent_stream_and_the_push_that_it_forbids(scene, change, reason):
    relay = scene.relay()
    scene.webhook.answer = lambda: Response(status_code=503)
    assert relay.post(n=1).status_code == 200
    wait_until(lambda: scene.webhook.posts)
    with open_stream(scene.caller, scene.agent, scene.name) as stream:
        change(scene)
        assert stream.ending() == reason
    scene.webhook.answer = Response
    assert relay.post(n=2).status_code in (401, 403, 503)
    time.sleep(1.6)  # The longest pause between retries.
    assert scene.delivered() == []


def test_a_delivery_that_is_under_way_is_broken_off(quick, own_agent, webhook):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        webhook.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        scene = Scene(quick, own_agent, webhook)
        scene.relay().post(n=1)
        with listener.accept()[0] as connection:
            lock_client(scene)
            connection.settimeout(5)  # Far below webhook_seconds.
            assert connection.makefile("rb").read().startswith(b"POST")


def test_no_event_gets_through_once_a_lock_has_been_answered(scene):
    with open_stream(scene.caller, scene.agent, scene.name) as stream:
        lock_client(scene)
        assert stream.finish() == "LOCKED"


def test_changes_that_forbid_nothing_of_it_leave_a_stream_alone(scene):
    with open_stream(scene.caller, scene.agent, scene.name) as stream:
        scene.gateway.cli("lock", "add", f"client:{scene.gateway.add_client().name}", "--reason", "test")
        scene.gateway.edit_trust("agents", scene.name, on_change="block")
        assert scene.gateway.cli("client", "rotate", scene.caller.name).code == 0
        time.sleep(1)
        assert stream.finish() is None


def test_a_call_that_waits_for_its_answer_is_ended_too(scene):
    scene.agent.script = lambda _: asyncio.sleep(5, Response(status_code=500))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(scene.caller.send, scene.name)
        wait_until(lambda: scene.agent.calls)
        lock_client(scene)
    assert (answer.result().status_code, scene.gateway.record_of(answer.result())["result"]["reason"]) == (
        403,
        "LOCKED",
    )


def test_a_supervisors_stream_ends_with_that_right(scene):
    async def silent(call):
        yield frame(call, {"task": made})
        await asyncio.sleep(20)

    made, lead = result_of(scene.caller.send(scene.name))["task"], scene.gateway.add_client("--group", "users")
    scene.gateway.apply_rules('permit (principal, action == Action::"ReadAnyTask", resource);')
    scene.agent.script, body = silent, envelope("SubscribeToTask", {"id": made["id"]})
    with scene.gateway.http.stream("POST", f"/agents/{scene.name}/", headers=lead.headers, json=body) as response:
        lines = response.iter_lines()
        assert "result" in next(lines)
        scene.gateway.apply_rules("")
        assert "POLICY_DENIED" in "".join(lines)


def test_a_rule_on_the_time_ends_a_stream_when_that_time_comes(gateway, own_agent):
    name, caller = gateway.add_agent(own_agent), gateway.add_client("--group", "users")
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(closing := int(time.time()) + 3))
    rule = f'forbid (principal, action, resource == Agent::"{name}") when {{ context.time >= datetime("{soon}") }};'
    gateway.apply_rules(rule, "closing")
    with open_stream(caller, own_agent, name) as stream:
        assert (stream.ending(), time.time() >= closing) == ("POLICY_DENIED", True)
    gateway.apply_rules("", "closing")


def test_an_event_that_was_accepted_waits_out_a_lock(scene):
    relay = scene.relay()
    scene.webhook.answer = lambda: Response(status_code=503)
    relay.post(n=1)
    lock_client(scene)
    time.sleep(0.1)
    scene.webhook.answer = Response
    time.sleep(1.6)
    assert scene.delivered() == []
    scene.gateway.cli("lock", "remove", f"client:{scene.caller.name}")
    relay.post(n=2)
    wait_until(lambda: scene.delivered() == [1, 2])


@pytest.mark.parametrize("strict", [False, True])
def test_a_stream_outlives_its_token_unless_strict_and_push_outlives_it_until_it_is_revoked(
    stopped, own_agent, webhook, strict
):
    stopped.configure(limits={"access_token_seconds": 3}, oauth={"strict": strict})
    scene = Scene(stopped.start(), own_agent, webhook)
    relay = scene.relay()
    with open_stream(scene.caller, scene.agent, scene.name) as stream:
        if strict:
            assert stream.ending() == "INVALID_TOKEN"
            assert time.time() >= claims_of(scene.caller.token)["exp"]
        else:
            wait_until(lambda: reason_of(scene.caller.send("store")) == "INVALID_TOKEN")
            time.sleep(1)
            assert stream.finish() is None
    assert (listing(stopped, scene.caller.token).status_code, relay.post(n=1).status_code) == (401, 200)
    wait_until(lambda: scene.delivered() == [1])
    revoke(scene)
    stopped.kill()
    stopped.start()
    assert relay.post(n=2).status_code == 401
