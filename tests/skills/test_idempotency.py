from concurrent.futures import ThreadPoolExecutor

from tests.harness.gateway import reason_of


def test_a_retry_gives_the_first_result_and_writes_nothing_also_after_a_crash(stopped, place):
    caller = stopped.add_client("--group", "users")
    stopped.start()
    first = caller.try_skill("records.put", "m1", **place, value={"a": 1, "b": 2}, if_version=0)
    caller.skill("records.put", **place, value="later")
    stopped.kill()
    stopped.start()
    assert caller.skill("records.put", "m1", **place, value={"b": 2, "a": 1}, if_version=0) == {"version": 1}
    assert caller.skill("records.get", **place)["version"] == 2
    retries = [record.get("result", {}).get("details", {}).get("retry_of") for record in stopped.audit()]
    assert list(filter(None, retries)) == [first.headers["Decision-Id"]]


def test_the_same_id_with_other_content_is_refused_but_is_free_to_another_client(alice, bob, place):
    message_id = place["collection"]
    alice.skill("records.put", message_id, **place, value=1)
    assert reason_of(alice.try_skill("records.put", message_id, **place, value=2)) == "IDEMPOTENCY_CONFLICT"
    assert reason_of(alice.try_skill("records.delete", message_id, **place)) == "IDEMPOTENCY_CONFLICT"
    assert bob.skill("records.put", message_id, **place, value=1) == {"version": 2}


def test_an_idempotency_key_holds_across_message_ids_and_at_the_same_moment(alice, place):
    def put(value):
        return alice.skill("records.put", **place, value=value, idempotency_key=place["collection"])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(put, [1] * 8)) == [{"version": 1}] * 8
    assert alice.skill("records.get", **place)["version"] == 1


def test_neither_a_refusal_nor_a_read_uses_up_an_id(alice, place):
    message_id = place["collection"]
    assert reason_of(alice.try_skill("records.put", message_id, **place, value=1, if_version=5)) == "VERSION_CONFLICT"
    assert alice.skill("records.put", message_id, **place, value=1) == {"version": 1}
    assert alice.skill("records.get", message_id, **place)["value"] == 1
