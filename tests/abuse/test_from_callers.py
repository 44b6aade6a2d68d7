import asyncio
import gzip
import json
import threading

import pytest

from tests.abuse.capped import HUGE, IN_KERNEL, Capped, answer_on, bomb, has_input, head, rest_of
from tests.abuse.usage import MIB
from tests.harness.agents import task
from tests.harness.gateway import envelope, message, reason_of, result_of, wait_until

MESSAGE_BYTES = 16 * MIB
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
DOORS = {
    "/agents/store": ("message_bytes", MESSAGE_BYTES),
    "/agents/store/message:send": ("message_bytes", MESSAGE_BYTES),
    "/mcp": ("message_bytes", MESSAGE_BYTES),
    "/admin/v1/locks/add": ("for admin requests", 128 * 1024),
    "/oauth/token": ("for OAuth requests", 32 * 1024),
}


def names_its_limit(answer, path):
    return answer.status == 413 and "the limit {} ({})".format(*DOORS[path]) in answer.text


@pytest.mark.parametrize("path", DOORS)
def test_a_huge_length_is_refused_before_any_of_the_body(capped, path):
    connection = capped.connect(head(path, capped.user.headers | FORM | {"Content-Length": HUGE}))
    assert names_its_limit(answer_on(connection), path)


def chunks_until_answered(capped, path, headers):
    connection, sent = capped.connect(head(path, headers | {"Transfer-Encoding": "chunked"})), 0
    while sent < HUGE and not has_input(connection):
        connection.sendall(b"%x\r\n%s\r\n" % (MIB, b"x" * MIB))
        sent += MIB
    return answer_on(connection), sent


@pytest.mark.parametrize("path", DOORS)
def test_endless_chunks_are_refused_at_the_limit(capped, path):
    with capped.growing_at_most(3 * MESSAGE_BYTES):
        answer, sent = chunks_until_answered(capped, path, capped.user.headers | FORM)
    assert names_its_limit(answer, path)
    assert sent <= DOORS[path][1] + IN_KERNEL


def test_a_strangers_body_is_not_read(capped):
    with capped.growing_at_most(4 * MIB):
        answer, sent = chunks_until_answered(capped, "/agents/store", {})
    assert (answer.status, sent <= IN_KERNEL) == (401, True)


@pytest.mark.parametrize("path", DOORS)
def test_a_bomb_is_unpacked_only_up_to_the_limit(capped, path):
    body = bomb()[: DOORS[path][1]]
    headers = capped.user.headers | FORM | {"Content-Encoding": "gzip", "Content-Length": len(body)}
    with capped.growing_at_most(4 * MESSAGE_BYTES):
        assert names_its_limit(answer_on(capped.connect(head(path, headers) + body)), path)


@pytest.mark.parametrize("path", ["/agents/store", "/agents/store/message:send", "/mcp"])
def test_nesting_far_past_the_stack_is_refused(capped, path):
    with capped.growing_at_most(16 * MIB):
        response = capped.http.post(path, content=b"[" * 900_000, headers=capped.user.headers)
    assert (response.status_code, "json_depth (64)" in response.text) == (413, True)


def test_json_that_would_swell_is_refused_unparsed(capped):
    body = b"[" + b"[]," * (MESSAGE_BYTES // 3 - 1) + b"0]"
    with capped.growing_at_most(10 * len(body)):  # Parsed, it would take over 20 times its size.
        response = capped.user.post("store", content=body)
    assert (response.status_code, "json_values (1000000)" in response.text) == (413, True)


def test_a_value_or_a_commit_as_large_as_a_message_is_refused_by_its_own_limit(capped):
    writes = [{"collection": "c", "key": str(number), "value": 1} for number in range(100_000)]
    value = capped.user.try_skill("records.put", collection="c", key="k", value="word " * 3 * MIB)
    assert (value.status_code, "record_bytes (1048576)" in value.text) == (413, True)
    commit = capped.user.try_skill("records.commit", writes=writes)
    assert (commit.status_code, "commit_writes (1000)" in commit.text) == (413, True)


def test_refused_bodies_are_not_kept(capped):
    garbage = head("/agents/store", capped.user.headers | {"Content-Length": MESSAGE_BYTES}) + b"x" * MESSAGE_BYTES
    with capped.growing_at_most(6 * MESSAGE_BYTES):
        for _ in range(6):
            assert chunks_until_answered(capped, "/agents/store", capped.user.headers)[0].status == 413
            assert "PARSE_ERROR" in answer_on(capped.connect(garbage)).text


def test_a_head_of_many_tiny_fields_is_refused(capped):
    def asked_with(fields):
        return answer_on(capped.connect(b"GET /healthz HTTP/1.1\r\n" + b"ab:cd\r\n" * fields + b"\r\n"))

    assert asked_with(256).status == 200
    assert (asked_with(257).status, "header_fields (256)" in asked_with(257).text) == (413, True)


def test_one_callers_unfinished_uploads_are_capped_whatever_its_tokens_and_leave_others_served(capped):
    def upload():
        headers = capped.user.with_token().headers | {"Content-Length": MESSAGE_BYTES}
        return capped.connect(head("/agents/store", headers) + b" " * (MESSAGE_BYTES - 1))

    large = json.dumps(envelope("GetTask", {"id": "none"})) + " " * MIB
    with capped.growing_at_most(224 * MIB):
        uploads = [upload() for _ in range(18)]
        wait_until(lambda: sum(map(has_input, uploads)) >= 10)
    refusals = [answer_on(each) for each in uploads if has_input(each)]
    assert {(each.status, "held_bytes_each (134217728)" in each.text) for each in refusals} == {(429, True)}
    assert len(refusals) < 18
    assert capped.user.skill("records.put", collection="small", key="k", value=1)
    assert reason_of(capped.bystander.post("store", content=large)) == "TASK_NOT_FOUND"
    capped.sockets.close()
    wait_until(lambda: reason_of(capped.user.post("store", content=large)) == "TASK_NOT_FOUND")


def test_a_large_request_counts_unpacked_and_until_its_call_ends(tmp_path, own_agent):
    async def held_up(_):
        await asyncio.to_thread(may_answer.wait, 30)
        return {"task": task()}

    may_answer, own_agent.script = threading.Event(), held_up
    with Capped(tmp_path, limits={"message_bytes": 200_000, "held_bytes": 200_000}) as gateway:
        first, second, agent = gateway.add_user(), gateway.add_user(), gateway.add_agent(own_agent)
        waiting = gateway.start().begin(first, agent, "word " * 30_000)
        wait_until(lambda: own_agent.calls)
        packed = gzip.compress(json.dumps(envelope("SendMessage", {"message": message("word " * 30_000)})).encode())
        refused = second.post(agent, {"Content-Encoding": "gzip"}, content=packed)
        may_answer.set()
        assert (refused.status_code, reason_of(refused), refused.headers["Retry-After"]) == (503, "OVERLOADED", "1")
        assert "held_bytes (200000)" in refused.text
        assert answer_on(waiting).status == 200
        assert result_of(second.post(agent, {"Content-Encoding": "gzip"}, content=packed))


def test_a_sender_that_drips_gains_no_time_by_it(tmp_path):
    with Capped(tmp_path, limits={"request_seconds": 0.5}) as gateway:
        caller = gateway.add_user()
        gateway.start()
        in_body = gateway.connect(head("/agents/store", caller.headers | {"Content-Length": 10_000}))
        in_head = gateway.connect(b"GET /healthz HTTP/1.1\r\nX-Padding: ")

        def drip():
            for connection in (waiting := [each for each in (in_body, in_head) if not has_input(each)]):
                connection.send(b"x")
            return not waiting

        wait_until(drip)
        answer = answer_on(in_body)
        assert (answer.status, "request_seconds (0.5)" in answer.text, rest_of(in_head)) == (408, True, b"")


def test_a_flood_of_bad_tokens_costs_few_records_and_no_memory_and_its_address_is_still_served(capped):
    def flood(rounds):
        for number in range(rounds):
            forged = f"{signed}.{signature[:20]}{number:06}{signature[26:]}"
            for connection, token in zip(connections, (forged, f"{number}{'x' * 60_000}", ""), strict=True):
                login = {"Authorization": f"Bearer {token}"} if token else {"Authorization": "Basic bm86Ym9keQ=="}
                path, body = "/agents/store" if token else "/oauth/token", b"grant_type=client_credentials"
                connection.sendall(head(path, login | FORM | {"Content-Length": len(body)}) + body)
            answers = [answer_on(each) for each in connections]
            assert [each.status for each in answers[:2]] == [401, 401]
        return answers[2]

    signed, _, signature = capped.user.token.rpartition(".")
    connections, before = [capped.connect() for _ in range(3)], len(capped.audit())
    flood(20)
    with capped.growing_at_most(8 * MIB):  # The garbage alone is 15 MB.
        login = flood(250)
    assert (login.status, "failed_logins_per_minute (60)" in login.text) == (429, True)
    assert capped.bystander.with_token().skill("records.put", collection="flood", key="k", value=1)
    assert len(capped.audit()) - before <= 2 * 30 + 10  # The flood may cross into a second minute.


def test_a_client_gets_its_burst_and_is_then_held_to_its_rate(capped):
    hasty = capped.add_user()
    request = head("/nowhere", hasty.headers | {"Content-Length": 0})
    connections, answers = [capped.connect() for _ in range(200)], []
    while len(answers) < 5000 and not any(each.status == 429 for each in answers):
        for connection in connections:
            connection.sendall(request)
        answers += map(answer_on, connections)
    assert {each.status for each in answers[:400]} == {404}
    assert any(each.status == 429 and "calls_per_second (200)" in each.text for each in answers)
