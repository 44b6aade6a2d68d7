import itertools
import shutil

import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import Response

from a2a_gateway.telemetry.metrics import PrometheusMetrics
from tests.harness.agents import working_for_ever
from tests.harness.gateway import envelope, reason_of, wait_until
from tests.harness.push import Scene
from tests.harness.tools import call_tool, definition, listed


class Scrape(dict):
    def __init__(self, scraper):
        response = scraper.gateway.http.get("/metrics", headers=scraper.headers)
        self.text = response.raise_for_status().text
        for family in text_string_to_metric_families(self.text):
            for sample in family.samples:
                self[sample.name.removeprefix("a2a_gateway_"), frozenset(sample.labels.items())] = sample.value

    def __call__(self, name, **labels):
        return sum(value for (each, has), value in self.items() if each == name and has >= labels.items())


@pytest.fixture(scope="module")
def scraper(gateway):
    scraper = gateway.add_client("--scope", "metrics")
    assert gateway.cli("grant", scraper.name, "metrics").code == 0
    return scraper


@pytest.fixture
def growth(scraper):
    before = Scrape(scraper)
    return lambda name, **labels: Scrape(scraper)(name, **labels) - before(name, **labels)


def test_a_scrape_needs_the_scope_and_a_rule_and_they_give_nothing_else(gateway, scraper, alice):
    def get(path, caller):
        return gateway.http.get(path, headers=caller.headers)

    response = get("/metrics", scraper)
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert gateway.record_of(response)["action"] == "ReadMetrics"
    assert reason_of(gateway.http.get("/metrics")) == "UNAUTHENTICATED"
    assert reason_of(get("/metrics", alice)) == "INSUFFICIENT_SCOPE"
    assert reason_of(get("/metrics", gateway.add_client("--scope", "metrics"))) == "POLICY_DENIED"
    assert reason_of(get("/admin/v1/status", scraper)) == "INSUFFICIENT_SCOPE"


def test_decisions_results_and_upstreams_are_counted(gateway, alice, scripted, growth):
    alice.send("scripted")
    scripted.script = lambda _: Response(status_code=500)
    alice.send("scripted")
    alice.with_token(scope="read").send("scripted")
    send, upstream = {"action": "SendMessage"}, {"kind": "agent", "upstream": "scripted"}
    assert growth("decisions_total", **send, outcome="allow") == 2
    assert growth("decisions_total", **send, outcome="deny", stage="authorize", reason="INSUFFICIENT_SCOPE") == 1
    for name, labels in (("results_total", send), ("upstream_requests_total", upstream)):
        assert growth(name, **labels, outcome="ok") == 1
        assert growth(name, **labels, outcome="failed", reason="UPSTREAM_UNAVAILABLE") == 1
    assert growth("call_duration_seconds_count", **send) == growth("upstream_response_seconds_count", **upstream) == 2


def test_oauth_requests_are_counted(gateway, alice, growth):
    alice.ask_for_token()
    gateway.http.post("/oauth/token", data={"grant_type": "client_credentials"}, auth=("made-up", "wrong"))
    gateway.http.get("/oauth/authorize")
    assert growth("oauth_requests_total", action="IssueToken", outcome="allow") == 1
    assert growth("oauth_requests_total", action="IssueToken", reason="invalid_client") == 1
    assert growth("oauth_requests_total", action="Authorize", outcome="deny") == 1


def test_a_stream_counts_while_it_is_open(alice, scripted, scraper, growth):
    scripted.script = working_for_ever
    with alice.streaming("scripted") as (_, events):
        next(events)
        assert (growth("open_streams"), growth("open_calls")) == (1, 1)
        assert growth("decisions_total", action="SendStreamingMessage") == 1
    wait_until(lambda: growth("results_total", action="SendStreamingMessage", reason="INTERRUPTED"))
    assert (growth("open_streams"), growth("open_calls")) == (0, 0)


def test_findings_are_counted_in_requests_and_replies(gateway, alice, own_agent, growth):
    reply = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "a\u202eb"}]}
    name = gateway.add_agent(own_agent)
    gateway.edit_trust("agents", name, guard={"file_name": "block"})
    alice.send(name, "a\u202eb")
    alice.send(name, parts=[{"raw": "AA==", "filename": "../x"}])
    own_agent.script = lambda _: {"message": reply}
    gateway.add_client("--group", "users").send(name)
    assert growth("guard_findings_total", check="hidden_text", treatment="redacted") == 1
    assert growth("guard_findings_total", check="hidden_text", treatment="blocked") == 1
    assert growth("guard_findings_total", check="file_name", treatment="blocked") == 1


def test_a_shadows_disagreements_are_counted(gateway, alice, scripted, growth, tmp_path):
    shutil.copytree(gateway.home / "keys/trusted", tmp_path / "keys/trusted")
    shutil.copytree(gateway.home / "policy", tmp_path / "policy")
    (tmp_path / "policy/draft.cedar").write_text('forbid (principal, action, resource == Agent::"scripted");')
    draft = gateway.cli("policy", "shadow", "start", "--draft", tmp_path, "--json").json["draft"]
    alice.send("scripted")
    is_named = growth("policy_info", shadow=draft)
    gateway.cli("policy", "shadow", "stop")
    assert (is_named, growth("shadow_disagreements_total", in_force="allow", would="deny")) == (1, 1)


def test_push_events_count_until_they_are_delivered(gateway, own_agent, webhook, growth):
    relay, webhook.answer = Scene(gateway, own_agent, webhook).relay(), lambda: Response(status_code=503)
    relay.post(n=1)
    assert (growth("push_backlog_events"), growth("push_backlog_bytes")) == (1, 1024)
    webhook.answer = Response
    wait_until(lambda: growth("push_backlog_events") == 0)


def test_made_up_names_add_no_series(gateway, alice, scraper):
    names = (f"made-up-{number}" for number in itertools.count())

    def call():
        alice.send(next(names))
        alice.rpc("store", next(names), {})
        alice.try_skill("records.get", collection=next(names), key=next(names))
        call_tool(alice, f"{next(names)}.{next(names)}")
        gateway.http.post(f"/agents/{next(names)}/", json=envelope(next(names), {}))
        gateway.http.get(f"/agents/{next(names)}/.well-known/agent-card.json")
        gateway.http.post("/oauth/token", data={"grant_type": next(names)}, auth=(alice.name, alice.secret))
        gateway.http.get(f"/admin/v1/{next(names)}", headers=alice.headers)

    call()
    Scrape(scraper)
    before = Scrape(scraper)
    for _ in range(91):  # Over 1,000 names.
        call()
    after = Scrape(scraper)
    assert after.keys() == before.keys()
    assert after("decisions_total") - before("decisions_total") > 7 * 91
    assert "made-up" not in after.text
    assert alice.name not in after.text


def test_an_agents_series_go_with_it(gateway, alice, own_agent, scraper, growth):
    alice.send(name := gateway.add_agent(own_agent))
    assert (growth("upstream_ready", upstream=name), growth("upstream_requests_total", upstream=name)) == (1, 1)
    assert Scrape(scraper)("agents", state="verified") >= 1
    assert gateway.cli("agent", "remove", name).code == 0
    assert name not in Scrape(scraper).text


def test_gauges_follow_what_an_admin_must_see_to(gateway, tool_server, scraper, growth):
    name, reader = tool_server.register(gateway, "--untrusted"), gateway.add_client("--group", "users")
    call_tool(reader, f"{name}.echo")
    assert (growth("tainted_callers"), growth("upstream_requests_total", kind="tool_server", upstream=name)) == (1, 1)
    tool_server.tools.append(definition("new"))
    gateway.cli("tool", "diff", name)
    assert growth("tools_withheld", upstream=name) == 1
    gateway.edit_trust("tools", name, sensitive=True)
    listed(reader)
    call_tool(reader, f"{name}.echo")
    assert growth("approvals_pending") == 1
    gateway.cli("lock", "add", f"client:{reader.name}", "--reason", "a test")
    assert growth("locks") == 1
    gateway.cli("lock", "remove", f"client:{reader.name}")

    now, revision = Scrape(scraper), gateway.record_of(reader.ask_for_token())["revision"]
    assert (now("policy_info", revision=revision), now("store_healthy")) == (1, 1)
    assert 0 < now("store_snapshot_age_seconds") < 7200


def test_counters_and_histograms_read_as_the_prometheus_librarys_own_do():
    registry, metrics = CollectorRegistry(), PrometheusMetrics()
    labels, bounds = (
        ["kind", "upstream"],
        [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300],
    )
    counter = Counter("a2a_gateway_upstream_requests", "", [*labels, "outcome", "reason"], registry=registry)
    histogram = Histogram("a2a_gateway_upstream_response_seconds", "", labels, registry=registry, buckets=bounds)
    for seconds, name, reason in itertools.product([0, 0.003, *bounds, 301], "ab", [None, "UPSTREAM_TIMEOUT"]):
        metrics.count_upstream(("agent", name), reason, seconds)
        counter.labels("agent", name, "failed" if reason else "ok", reason or "").inc()
        histogram.labels("agent", name).observe(seconds)

    def lines(text):
        of_upstreams = (line for line in text.decode().splitlines() if "a2a_gateway_upstream_" in line)
        return [line for line in of_upstreams if "_created" not in line and not line.startswith("# HELP")]

    assert len(expected := lines(generate_latest(registry))) == 42
    assert lines(metrics.exposition([])) == expected
