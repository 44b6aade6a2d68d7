import time
from concurrent.futures import ThreadPoolExecutor

from tests.harness.gateway import reason_of


def test_a_lease_has_one_holder_until_it_is_released(gateway, alice, bob, place):
    lease = place["collection"]
    held = alice.skill("leases.acquire", lease=lease, ttl_seconds=60)
    for caller in (alice, bob):
        assert reason_of(caller.try_skill("leases.acquire", lease=lease, ttl_seconds=60)) == "LEASE_HELD"
    fence = {"lease": lease, "token": held["token"]}
    for response in (
        bob.try_skill("leases.renew", **fence),
        bob.try_skill("leases.release", **fence),
        bob.try_skill("records.put", **place, value=1, fence=fence),
        alice.try_skill("records.put", **place, value=1, fence=fence | {"token": held["token"] + 1}),
    ):
        assert reason_of(response) == "STALE_FENCE"
    outsider = gateway.add_client("--group", "users", "--project", "elsewhere")
    assert outsider.skill("leases.acquire", lease=lease, ttl_seconds=60)["token"] == 1

    assert alice.skill("records.put", **place, value=1, fence=fence) == {"version": 1}
    renewed = alice.skill("leases.renew", **fence, ttl_seconds=600)
    assert (renewed["token"], renewed["expires_at"] > held["expires_at"]) == (held["token"], True)
    assert alice.skill("leases.release", **fence) == {"released": True}
    assert reason_of(alice.try_skill("records.delete", **place, fence=fence)) == "STALE_FENCE"
    assert bob.skill("leases.acquire", lease=lease, ttl_seconds=60)["token"] == held["token"] + 1


def test_a_holder_paused_past_its_expiry_is_fenced_off_with_or_without_a_successor(alice, bob, place):
    lease = place["collection"]
    fence = {"lease": lease, "token": alice.skill("leases.acquire", lease=lease, ttl_seconds=0.1)["token"]}
    time.sleep(0.15)
    assert reason_of(alice.try_skill("records.put", **place, value=1, fence=fence)) == "STALE_FENCE"
    assert reason_of(alice.try_skill("leases.renew", **fence)) == "STALE_FENCE"
    assert bob.skill("leases.acquire", lease=lease, ttl_seconds=60)["token"] > fence["token"]
    assert reason_of(alice.try_skill("records.commit", writes=[place | {"value": 1}], fence=fence)) == "STALE_FENCE"


def test_no_write_under_an_old_token_lands_after_one_under_a_new(alice, bob, place):
    def work(caller):
        for _ in range(40):
            taken = caller.try_skill("leases.acquire", lease=place["collection"], ttl_seconds=0.1).json()
            if "result" in taken:
                token = taken["result"]["message"]["parts"][0]["data"]["token"]
                fence = {"lease": place["collection"], "token": token}
                for _ in range(3):
                    caller.try_skill("records.put", **place, value=token, fence=fence)

    alice.skill("records.put", **place, value=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [alice, bob] * 2))
    tokens = [version["value"] for version in alice.skill("records.history", **place, page_size=1000)["versions"]]
    assert tokens == sorted(tokens, reverse=True)
    assert tokens[0] > 0


def test_a_ttl_must_be_positive_and_within_the_limit(alice):
    assert reason_of(alice.try_skill("leases.acquire", lease="l", ttl_seconds=0)) == "INVALID_PARAMS"
    assert "lease_seconds" in alice.try_skill("leases.acquire", lease="l", ttl_seconds=1e300).text


def test_a_lease_and_its_rising_token_survive_a_crash(stopped):
    caller = stopped.add_client("--group", "users")
    stopped.start()
    token = caller.skill("leases.acquire", lease="l", ttl_seconds=600)["token"]
    stopped.kill()
    stopped.start()
    assert reason_of(caller.try_skill("leases.acquire", lease="l", ttl_seconds=600)) == "LEASE_HELD"
    caller.skill("leases.release", lease="l", token=token)
    stopped.kill()
    stopped.start()
    assert caller.skill("leases.acquire", lease="l", ttl_seconds=600)["token"] == token + 1
