"""A real gateway whose system's clock steps."""

import contextlib
import time
from datetime import datetime

import pytest

from a2a_gateway._lib.text import timestamp
from tests.harness.agents import ScriptedAgent
from tests.harness.clock import SystemClock
from tests.harness.gateway import reason_of, result_of, wait_until
from tests.harness.oauth import (
    EXCHANGE,
    App,
    Browser,
    ProofKey,
    assertion_form,
    claims_of,
    error_of,
    listing,
    register_with_key,
)

MINUTE, HOUR, DAY = 60, 3600, 86_400
YEARS = 1000 * DAY
RECORD = {"collection": "notes", "key": "a"}


@pytest.fixture
def system(stopped, monkeypatch):
    system = SystemClock(stopped, monkeypatch)
    yield system
    system.reset()


@pytest.fixture
def ann(stopped):
    return stopped.add_client("--group", "users", name="ann")


def status(gateway):
    return gateway.cli("status", "--json").json["clock"]


def events(gateway, action):
    return [record for record in gateway.audit() if record.get("action") == action and record["kind"] == "event"]


def doctor_says(gateway):
    lines = gateway.cli("doctor").out.splitlines()
    [state] = [line.split()[0] for line in lines if line.split()[1:3] == ["clock", "gateway:"]]
    return state


def gauge(gateway, scraper, name):
    lines = gateway.http.get("/metrics", headers=scraper.with_token().headers).text.splitlines()
    [value] = [line.split()[1] for line in lines if line.startswith(f"a2a_gateway_{name} ")]
    return float(value)


def add_scraper(gateway):
    scraper = gateway.add_client("--scope", "metrics")
    gateway.cli("grant", scraper.name, "metrics", "--json").json  # noqa: B018
    return scraper


def acquire(caller, lease, seconds):
    return {"lease": lease, "token": caller.skill("leases.acquire", lease=lease, ttl_seconds=seconds)["token"]}


def fenced_write(caller, fence):
    response = caller.with_token().try_skill("records.put", collection="fenced", key="a", value=1, fence=fence)
    return "ok" if "result" in response.json() else reason_of(response)


def put(caller, value):
    """Returns the time that the gateway gave it."""
    caller.skill("records.put", **RECORD, value=value)
    return caller.skill("records.get", **RECORD)["provenance"]["written_at"]


def seconds_of(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def locked(gateway):
    return [lock["target"] for lock in gateway.cli("lock", "list", "--json").json]


@pytest.mark.parametrize("meanwhile", ["running", "killed", "rebooted", "without its clock's file"])
def test_a_step_back_revives_nothing_and_keeps_as_of_right(stopped, system, ann, meanwhile):
    stopped.configure(limits={"access_token_seconds": 120})
    stopped.start()
    short, long, old_token = acquire(ann, "short", 60), acquire(ann, "long", 900), ann.token
    first = put(ann, 1)
    assert fenced_write(ann, short) == "ok"
    system.step(5 * MINUTE)
    assert fenced_write(ann, short) == "STALE_FENCE"
    between = timestamp(time.time())

    if meanwhile != "running":
        stopped.kill()
    system.step(-HOUR)
    if meanwhile == "rebooted":
        system.reboot()
    if meanwhile == "without its clock's file":
        (stopped.home / "data/clock").write_bytes(b"\xff")
    if meanwhile != "running":
        stopped.start()

    assert (fenced_write(ann, short), fenced_write(ann, long)) == ("STALE_FENCE", "ok")
    assert reason_of(listing(stopped, old_token)) == "INVALID_TOKEN"
    ann = ann.with_token()
    second = put(ann, 2)
    ann.skill("records.put", collection="notes", key="b", value=1)
    assert first < between < second
    assert [ann.skill("records.get", **RECORD, as_of=at)["value"] for at in (between, second)] == [1, 2]
    assert [each["key"] for each in ann.skill("records.list", collection="notes", as_of=between)["records"]] == ["a"]
    assert status(stopped)["ahead_seconds"] == pytest.approx(HOUR, abs=30)
    wait_until(lambda: any(each["details"]["seconds"] < -50 * MINUTE for each in events(stopped, "ClockStep")))
    times = [record["time"] for record in stopped.audit() if record.get("action") not in ("RecoverStore", "ClockStep")]
    assert times == sorted(times)
    # Time still passes.
    brief = acquire(ann, "brief", 0.2)
    wait_until(lambda: fenced_write(ann, brief) == "STALE_FENCE")


@pytest.mark.parametrize("step", [-2 * HOUR, YEARS], ids=["ahead", "behind"])
def test_what_peers_write_and_read_goes_by_the_systems_clock(stopped, system, ann, issuer, step):
    stopped.write_rules(
        '@id("acts") permit (principal == Client::"bot", action == Action::"ActOnBehalf", resource);', "acts"
    )
    bot, signer = stopped.add_client("--group", "users", name="bot"), register_with_key(stopped)
    issuer.register(stopped, "--audience", "gateway")
    with ScriptedAgent() as agent, Browser(stopped) as browser:
        stopped.add_agent(agent, "--client", "bot", name="first")
        stopped.add_agent(agent, name="second")
        stopped.start()
        system.step(step)
        assert status(stopped)["ahead_seconds"] == pytest.approx(-step, abs=1)

        result_of(ann.send("first"))
        minted = agent.headers[-1]["Authorization"].removeprefix("Bearer ")
        assert claims_of(minted)["iat"] == pytest.approx(time.time(), abs=30)
        assert bot.ask_for_token(**EXCHANGE, subject_token=minted, audience="second").is_success
        facts = stopped.http.post("/oauth/introspect", data={"token": ann.token}, auth=(ann.name, ann.secret)).json()
        assert facts["iat"] == pytest.approx(time.time(), abs=30)

        app = App(stopped)
        assert app.refresh(app.tokens_of(browser.sign_in())["refresh_token"]).is_success

    assert listing(stopped, issuer.token()).is_success
    assert reason_of(listing(stopped, issuer.token(exp=int(time.time()) - MINUTE))) == "INVALID_TOKEN"
    form = assertion_form(signer)
    assert [error_of(stopped.http.post("/oauth/token", data=form)) for _ in range(2)] == [None, "invalid_client"]
    key = ProofKey(stopped)
    headers = key.headers("GET", "/agents", key.token_for(ann))
    assert stopped.http.get("/agents", headers=headers).is_success
    assert reason_of(stopped.http.get("/agents", headers=headers)) == "INVALID_PROOF"


def test_a_step_back_lets_no_assertion_or_proof_be_used_again(stopped, system, ann):
    stopped.configure(store={"retention_seconds": 0.1, "retry_seconds": 60})
    signer, key = register_with_key(stopped), ProofKey(stopped.start())
    form, token = assertion_form(signer), key.token_for(ann)
    unused = key.headers("GET", "/agents", token)
    assert stopped.http.post("/oauth/token", data=form).is_success
    put(ann, 1)
    system.step(5 * MINUTE)
    wait_until(lambda: not rows(stopped)["retries"])
    system.step(-5 * MINUTE)
    assert "used before" in stopped.http.post("/oauth/token", data=form).text
    # A proof that was used may be forgotten by now, so none from before the step is taken.
    assert reason_of(stopped.http.get("/agents", headers=unused)) == "NONCE_REQUIRED"
    assert key.listing(token).is_success


def rows(gateway):
    return {table["name"]: table["rows"] for table in gateway.cli("store", "status", "--json").json["tables"]}


@contextlib.contextmanager
def losing_nothing(gateway):
    """For as long as retention, which the tests run ten times a second, takes to come round several times."""
    yield
    time.sleep(0.5)
    assert (rows(gateway)["retries"] > 0, rows(gateway)["owners"] > 0, events(gateway, "ArchiveAudit")) == (
        True,
        True,
        [],
    )


@pytest.fixture
def task(stopped, system, ann, own_agent):
    """A started gateway, with rows that a day makes old. Gives a function that reads ann's task."""
    stopped.configure(
        store={"retention_seconds": 0.1, "ownership_seconds": DAY, "retry_seconds": DAY},
        audit={"archive_after_seconds": DAY},
    )
    name = stopped.add_agent(own_agent)
    stopped.start()
    put(ann, 1)
    made = result_of(ann.send(name))["task"]
    own_agent.script = lambda _: {"id": made["id"], "contextId": made["contextId"], "status": made["status"]}
    return lambda: ann.with_token().rpc(name, "GetTask", {"id": made["id"]})


@pytest.mark.parametrize("meanwhile", ["running", "stopped"])
def test_a_wrong_step_of_years_is_not_followed_and_leaves_nothing_behind(stopped, system, ann, task, meanwhile):
    scraper, fence = add_scraper(stopped), acquire(ann, "job", 900)
    stopped.cli("lock", "add", f"client:{stopped.add_client().name}", "--reason", "A test.", "--for", "1h")
    with losing_nothing(stopped):
        if meanwhile != "running":
            stopped.stop()
        system.step(YEARS)
        if meanwhile != "running":
            assert doctor_says(stopped) == "PROBLEM"
            stopped.start()
        written_at = put(ann.with_token(), 2)
        assert (fenced_write(ann, fence), len(locked(stopped)), task().json().get("error")) == ("ok", 1, None)

    [reported] = wait_until(lambda: events(stopped, "ClockStep"))
    assert reported["details"]["seconds"] == pytest.approx(YEARS, abs=60)
    assert "CLOCK: a step forward by 1000 days" in stopped.log
    assert "has not followed; retention is paused" in stopped.cli("status").err
    assert (doctor_says(stopped), gauge(stopped, scraper, "retention_paused")) == ("PROBLEM", 1)
    assert gauge(stopped, scraper, "clock_ahead_seconds") == pytest.approx(-YEARS, abs=60)

    with losing_nothing(stopped):
        system.step(-YEARS)
    assert seconds_of(written_at) == pytest.approx(time.time(), abs=60)
    assert (status(stopped)["problem"], status(stopped)["ahead_seconds"]) == (None, 0)
    assert (doctor_says(stopped), gauge(stopped, scraper, "retention_paused")) == ("ok", 0)


def test_a_home_that_was_stopped_for_years_has_no_token_or_lease_left(stopped, system, ann, task):
    fence, token = acquire(ann, "job", 900), ann.token
    assert (listing(stopped, token).is_success, fenced_write(ann, fence)) == (True, "ok")
    with losing_nothing(stopped):
        stopped.stop()
        system.step(YEARS)
        system.reboot()
        stopped.start()
    assert (reason_of(listing(stopped, token)), fenced_write(ann, fence)) == ("INVALID_TOKEN", "STALE_FENCE")
    assert (status(stopped)["ahead_seconds"], status(stopped)["retention_paused"]) == (0, True)


@pytest.mark.parametrize("step", [3 * DAY, YEARS])
def test_retention_waits_for_a_step_to_be_accepted_even_across_a_crash(stopped, system, ann, task, step):
    with losing_nothing(stopped):
        system.step(step)
        wait_until(lambda: events(stopped, "ClockStep"))
        stopped.kill()
        stopped.start()
        assert status(stopped)["retention_paused"]
    refused = stopped.http.post("/admin/v1/clock/accept", headers=ann.with_token().headers)
    assert refused.status_code == 403

    accepted = stopped.cli("clock", "accept", "--json").json
    assert (accepted["ahead_seconds"], accepted["retention_paused"], accepted["problem"]) == (0, False, None)
    wait_until(lambda: events(stopped, "ArchiveAudit") and not rows(stopped)["owners"])
    stopped.kill()
    assert status(stopped.start())["problem"] is None


def test_a_wrong_step_that_was_followed_is_corrected(stopped, system, ann, task):
    app, names = App(stopped), [stopped.add_client().name for _ in range(2)]
    stopped.cli("lock", "add", f"client:{names[0]}", "--reason", "Before.", "--for", "1h")
    expired = acquire(ann, "expired", 900)
    with losing_nothing(stopped):
        system.step(3 * DAY)
        assert (fenced_write(ann, expired), locked(stopped)) == ("STALE_FENCE", [])
        wait_until(lambda: events(stopped, "ClockStep"))
        assert (doctor_says(stopped), task().json().get("error")) == ("WARNING", None)
        ann = ann.with_token()
        live = acquire(ann, "live", 900)
        put(ann, 2)
        stopped.cli("lock", "add", f"client:{names[1]}", "--reason", "Meanwhile.", "--for", "1h")
        with Browser(stopped) as browser:
            refresh_token = app.tokens_of(browser.sign_in())["refresh_token"]
        system.step(-3 * DAY)

    assert "clock correct" in status(stopped)["fix"]
    assert "cannot go back while it runs" in stopped.cli("clock", "accept").err
    assert "stop it first" in stopped.cli("clock", "correct").err
    stopped.stop()
    assert stopped.cli("clock", "correct", "--json").json["seconds"] == pytest.approx(3 * DAY, abs=1)
    assert "is not ahead" in stopped.cli("clock", "correct").err
    with losing_nothing(stopped):
        stopped.start()

    assert (status(stopped)["problem"], status(stopped)["ahead_seconds"]) == (None, 0)
    assert (fenced_write(ann, expired), fenced_write(ann, live)) == ("STALE_FENCE", "ok")
    assert stopped.record_of(listing(stopped, ann.token))["cause"] == "issued in an earlier epoch"
    assert app.refresh(refresh_token).is_success
    assert seconds_of(put(ann.with_token(), 3)) == pytest.approx(time.time(), abs=60)
    assert (len(locked(stopped)), len(events(stopped, "CorrectClock"))) == (2, 1)
    assert stopped.cli("audit", "verify").code == 0
    system.step(2 * HOUR)
    assert (fenced_write(ann, live), locked(stopped)) == ("STALE_FENCE", [])
