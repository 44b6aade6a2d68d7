"""A gateway with JSON logs and spans, from start to stop."""

import json
import secrets
import subprocess
import sys
import time

from starlette.responses import Response

from tests.harness.gateway import message, result_of, wait_until
from tests.harness.tools import call_tool
from tests.telemetry.collector import attributes_of

PARENT = "00f067aa0ba902b7"


def traced(flags="01"):
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"}


def send(watched, headers=None, text="hello"):
    return watched.user.rpc("scripted", "SendMessage", {"message": message(text)}, headers)


def line_of(watched, response):
    [line] = wait_until(lambda: watched.lines(message="call", decision_id=response.headers["Decision-Id"]))
    return line


def test_a_call_has_a_line(watched):
    trace_id, headers = traced()
    line = line_of(watched, response := send(watched, headers))
    assert (line.pop("time")[-1], line.pop("duration_ms") > 0) == ("Z", True)
    assert line == {
        "level": "info",
        "logger": "a2a_gateway.calls",
        "message": "call",
        "decision_id": response.headers["Decision-Id"],
        "trace_id": trace_id,
        "principal": f'Client::"{watched.user.name}"',
        "action": "SendMessage",
        "resource": 'Agent::"scripted"',
        "outcome": "ok",
    }
    refused = line_of(watched, watched.user.with_token(scope="read").send("scripted"))
    assert (refused["outcome"], refused["stage"], refused["reason"]) == ("deny", "authorize", "INSUFFICIENT_SCOPE")


def test_the_line_of_a_refused_reply_has_the_field_and_the_reason(watched, monkeypatch):
    monkeypatch.setattr(watched.agent, "script", lambda _: {"task": {"id": "t", "status": "private"}})
    assert line_of(watched, send(watched))["cause"].endswith(": at $.task.status, expected `object`, got `str`")
    assert line_of(watched, watched.user.ask_for_token())["action"] == "IssueToken"


def test_what_is_logged_during_a_request_has_its_id(watched):
    watched.apply_rules("// A new revision.")
    [applied] = wait_until(lambda: watched.lines(action="ApplyPolicy"))
    assert watched.lines(logger="a2a_gateway.reload.active_policy")[-1]["decision_id"] == applied["decision_id"]


def test_the_agents_parent_is_the_client_span_under_the_callers(watched):
    trace_id, headers = traced()
    client, server = watched.collector.spans_of(response := send(watched, headers))
    assert watched.agent.headers[-1]["traceparent"] == f"00-{trace_id}-{client.span_id.hex()}-01"
    assert (client.name, client.kind) == ("SendStreamingMessage scripted", client.SPAN_KIND_CLIENT)
    assert (client.parent_span_id, server.parent_span_id.hex()) == (server.span_id, PARENT)
    assert server.start_time_unix_nano < client.start_time_unix_nano < server.end_time_unix_nano
    assert attributes_of(server) == {
        "a2a_gateway.decision_id": response.headers["Decision-Id"],
        "a2a_gateway.principal": f'Client::"{watched.user.name}"',
        "a2a_gateway.action": "SendMessage",
        "a2a_gateway.resource": 'Agent::"scripted"',
        "a2a_gateway.outcome": "ok",
    }
    assert (watched.collector.resource["service.name"], watched.collector.headers["x-team"]) == ("a2a-gateway", "blue")


def test_a_call_without_a_trace_begins_one(watched):
    client, server = watched.collector.spans_of(response := call_tool(watched.user, f"{watched.tools.name}.echo"))
    assert (server.parent_span_id, watched.record_of(response)["trace_id"]) == (b"", server.trace_id.hex())
    assert watched.tools.calls[-1]["_meta"]["traceparent"][3:52] == f"{server.trace_id.hex()}-{client.span_id.hex()}"


def test_an_upstreams_failure_is_an_error_and_a_refusal_is_not(watched, monkeypatch):
    monkeypatch.setattr(watched.agent, "script", lambda _: Response(status_code=500))
    failed = watched.collector.spans_of(send(watched))
    assert [(span.status.code, attributes_of(span)["error.type"]) for span in failed] == [
        (2, "UPSTREAM_UNAVAILABLE")
    ] * 2
    [refused] = watched.collector.spans_of(watched.user.send("nobody"))
    assert (refused.status.code, attributes_of(refused)["a2a_gateway.reason"]) == (0, "AGENT_NOT_FOUND")


def test_a_trace_that_is_not_sampled_is_passed_on_and_not_sent(watched):
    trace_id, headers = traced("00")
    send(watched, headers)
    assert watched.agent.headers[-1]["traceparent"].split("-")[1::2] == [trace_id, "00"]
    watched.collector.spans_of(send(watched))
    assert watched.collector.in_trace(trace_id) == []


def test_strangers_get_few_lines_and_spans_and_are_all_counted(watched):
    trace_id, headers = traced()
    for _ in range(50):
        watched.http.post("/agents/scripted/", headers=headers)
        watched.http.post("/oauth/token", headers=headers)
    watched.collector.spans_of(send(watched))
    most = 2 * watched.strangers_per_minute  # A new minute may begin.
    assert 0 < len(watched.collector.in_trace(trace_id)) == len(watched.lines(trace_id=trace_id)) <= most
    scraper = watched.add_client("--scope", "metrics", "--group", "admins")
    counted = 'decisions_total{action="",outcome="deny",reason="UNAUTHENTICATED",stage="authenticate"} 50.0'
    assert counted in watched.http.get("/metrics", headers=scraper.headers).text


def test_no_secret_or_content_is_logged_or_sent(watched):
    word = "hunter2"  # It is in OTEL_EXPORTER_OTLP_HEADERS too.
    watched.user.rest("scripted", "GET", f"/tasks/{word}", params={"access_token": word})
    watched.user.rpc("scripted", word, {})
    watched.user.try_skill("records.put", collection="notes", key="k", value=word)
    watched.collector.spans_of(send(watched, {"X-Note": word, "tracestate": f"a={word}"} | traced()[1], word))
    seen = watched.log + str(watched.collector.spans)
    assert [each for each in (word, watched.user.token, watched.user.secret) if each in seen] == []


def test_a_collector_that_hangs_holds_up_neither_calls_nor_the_stop(watched):
    """It stops the gateway, so it is the last to use it."""
    watched.collector.hangs = True
    send(watched)
    wait_until(lambda: watched.collector.is_hanging)
    began = time.monotonic()
    for _ in range(5):
        assert result_of(send(watched))
    watched.stop()
    assert time.monotonic() - began < 8  # One export waits for 10.
    assert watched.lines()[-1]["message"] == "stopped"


def test_opentelemetry_is_needed_only_once_it_is_switched_on(stopped):
    program = """if True:
        import sys
        from pathlib import Path
        from a2a_gateway.cli.main import main
        from a2a_gateway.config.home import Home
        from a2a_gateway.config.settings import Settings
        from a2a_gateway.telemetry.sinks import open_telemetry
        import a2a_gateway.server

        with open_telemetry(Home(Path()), Settings()):
            print([name for name in sys.modules if name.startswith("opentelemetry")])
        sys.modules["opentelemetry.sdk"] = None
        main()
    """
    stopped.configure(otel={"enabled": True, "endpoint": stopped.url})
    command = [sys.executable, "-c", program, "-C", stopped.home, "serve", "--log-format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (78, "[]\n"), done.stderr
    assert "[otel]" in json.loads(done.stderr)["message"]
