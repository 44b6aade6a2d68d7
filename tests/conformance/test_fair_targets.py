"""These tests run checks against targets that do nothing wrong, but are not set up as `--self` sets up its gateway."""

from contextlib import ExitStack, contextmanager

import pytest
import tomlkit

from a2a_gateway.demo.process import free_port
from conformance.catalog import all_checks
from conformance.client.agent import interfaces_in
from conformance.interrupts import InterruptHandler
from conformance.mocks.listener import MockReply, redirect
from conformance.protocol.bindings import WireFormat
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner
from tests.harness.gateway import Gateway

CALLBACK = "https://app.conformance.invalid/callback"
CHECKS = {check.id: check for check in all_checks()}


@contextmanager
def suite(file, document):
    file.write_text(tomlkit.dumps(document))
    with ExitStack() as stack:
        yield open_run(RunOptions(target_file=file), stack, InterruptHandler(), strict=False)


def results(run, *ids):
    runner = CheckRunner(run, Report("", "", ""), {}, lambda _: None, runs_strict_checks=True)
    return [(result.outcome, result.reason) for result in (runner.run_check(CHECKS[each]) for each in ids)]


def outcomes(run, *ids):
    return [outcome for outcome, _ in results(run, *ids)]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """Yield a run against a gateway on its defaults. No URL in the target file is at the mocks' origin."""
    folder, ports = tmp_path_factory.mktemp("fair"), [free_port() for _ in range(3)]
    with Gateway(folder / "home") as gateway:
        gateway.write_rules('permit (principal in Group::"users", action, resource);')
        for role in ("first", "second"):
            (folder / role).write_text(gateway.add_client("--group", "users", "--rate", "0", name=role).secret)
        route = f"{gateway.url}/agents/{{name}}/"
        document = {
            "url": route.format(name="conformance-echo"),
            "clients": {role: {"id": role, "secret_file": role} for role in ("first", "second")},
            "mocks": {"ports": ports, "keys": "keys", "route": route, "agents": ["echo"], "webhook": True},
            "issuer": {"audience": "gateway", "claims": {"groups": ["users"]}},
            "browser": {"app": "app", "other_app": "other-app"},
        }
        with suite(folder / "target.toml", document) as run:
            echo, keys = run.mocks.agents["echo"], folder / "keys/echo.jwks.json"
            assert gateway.cli("agent", "add", echo.name, echo.url, "--keys", keys).code == 0
            trust = tomlkit.parse((path := gateway.home / "policy/trust.toml").read_text())
            for number, app in enumerate(("app", "other-app")):
                trust["clients"][app] = {"uid": f"{number:032}", "public": True, "redirect_uris": [CALLBACK]}
            issuer = {"uid": "a" * 32, "url": run.issuer().url, "audience": "gateway", "groups": {"users": "users"}}
            sign_in = {"client_id": "sign-in", "file": str(folder / "first")}
            trust["issuers"] = {"a": issuer | {"sign_in": sign_in}}
            (folder / "first").chmod(0o600)
            path.write_text(tomlkit.dumps(trust))
            run.gateway = gateway.start()
            yield run


def allow_webhooks(run, *urls):
    run.gateway.edit_trust("clients", "first", webhooks=list(urls))


def test_the_browser_follows_a_redirect_to_the_issuer(deployed):
    assert results(deployed, "CLI-02", "COD-02", "COD-06", "COD-09") == [("pass", "")] * 4


@pytest.mark.parametrize(
    ("listed", "outcome", "reason"),
    [
        ((), "not_run", "the target refuses the suite's webhook"),
        (("hook_url", "forbidden_url"), "not_run", "too (see EGR-01): allow only"),
    ],
)
def test_a_webhook_rule_that_is_not_the_suites_is_no_failure(listed, outcome, reason, deployed):
    allow_webhooks(deployed, *(getattr(deployed.mocks, each) for each in listed))
    for found in results(deployed, "EGR-02", "EGR-03"):
        assert (found[0], reason in found[1]) == (outcome, True), found
    assert outcomes(deployed, "EGR-01", "PRO-16") == (["fail", "pass"] if listed else ["not_run"] * 2)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_a_target_of_0_3_alone_gets_whole_requests_of_0_3(binding, deployed):
    allow_webhooks(deployed, deployed.mocks.hook_url)
    with deployed.over(WireFormat(binding, "0.3")):
        assert results(deployed, "EGR-01", "EGR-02", "AZN-05") == [("pass", "")] * 3
        assert outcomes(deployed, "PRO-11") == ["absent"]


@pytest.fixture(scope="module")
def mocked(tmp_path_factory):
    """Yield a run against a mock agent with nothing in front of it. The mocks' documents are its issuer's."""
    ports = [free_port() for _ in range(3)]
    origin = f"http://127.0.0.1:{ports[0]}"
    mocks = {"ports": ports, "keys": "keys", "route": f"{origin}/agents/echo/{{name}}/", "agents": ["echo"]}
    document = {
        "url": f"{origin}/agents/echo/",
        "oauth": {"issuer": origin},
        "mocks": mocks | {"webhook": True},
        "issuer": {"audience": "agent"},
        "browser": {"app": "app", "other_app": "other-app"},
    }
    with suite(tmp_path_factory.mktemp("mocked") / "target.toml", document) as run:
        yield run


def test_a_target_that_leaves_delivery_to_the_agent_has_one_failure(mocked):
    assert outcomes(mocked, "EGR-01", "EGR-02", "EGR-03", "EGR-06") == ["fail", "absent", "not_run", "absent"]


class Pages(dict):
    """The pages are documents of the mocks that are found whatever the query."""

    def get(self, url, default):
        return super().get(url.partition("?")[0], default)


def sign_in_with(run, answer, **metadata):
    """Return the result of a check of the code flow, at an authorization endpoint that gives this answer."""
    origin = run.mocks.url
    endpoints = {"issuer": origin, "authorization_endpoint": f"{origin}/authorize", "token_endpoint": f"{origin}/token"}
    served = {"/.well-known/oauth-authorization-server": MockReply(endpoints | metadata), "/authorize": answer}
    run.mocks.documents = Pages({origin + path: reply for path, reply in served.items()})
    vars(run.oauth).pop("discovery", None)
    return results(run, "COD-03")[0]


def test_a_sign_in_that_the_browser_cannot_finish_is_not_run(mocked):
    elsewhere, before = mocked.mocks.forbidden_url, mocked.mocks.forbidden.connections
    fix = f"the target points to {elsewhere}; if that is yours too, add it to `origins`"
    assert sign_in_with(mocked, redirect(f"{elsewhere}/login")) == ("not_run", fix)
    assert sign_in_with(mocked, None, authorization_endpoint=elsewhere, issuer=elsewhere) == ("not_run", fix)
    assert mocked.mocks.forbidden.connections == before
    outcome, reason = sign_in_with(mocked, MockReply(b"<form><input type=password></form>"))
    assert (outcome, "`links` under [browser]" in reason) == ("not_run", True)
    assert sign_in_with(mocked, MockReply(status=403))[0] == "fail"
    assert sign_in_with(mocked, redirect(f"{CALLBACK}?error=access_denied"))[0] == "fail"


def test_the_endpoints_of_an_issuer_that_the_file_names_may_be_at_another_origin(mocked, monkeypatch):
    monkeypatch.setattr(mocked.http, "origins", set(mocked.http.origins))
    sign_in_with(mocked, None, authorization_endpoint=f"{mocked.mocks.forbidden_url}/authorize")
    assert mocked.mocks.forbidden_requests[-1].path.startswith("/authorize?")


@pytest.mark.parametrize(
    ("version", "keeps_interfaces", "spoken", "run_checks"),
    [
        (None, True, ["1.0"], ["PRO-11"]),
        ("1.0", True, ["1.0"], ["PRO-11"]),
        ("1.0.0", False, ["1.0"], ["PRO-11"]),
        ("0.3.0", True, ["1.0", "0.3"], ["PRO-11", "PRO-31"]),
        ("0.3.0", False, ["0.3"], ["PRO-31"]),
        ("0.2.5", False, ["0.3"], []),
        (None, False, ["0.3"], []),
    ],
)
def test_only_a_version_that_the_card_declares_is_checked(
    version, keeps_interfaces, spoken, run_checks, mocked, monkeypatch
):
    card = mocked.mocks.agents["echo"].card
    card = card | {"url": interfaces_in(card)[0]["url"], "protocolVersion": version}
    agent = mocked.agent_at(mocked.target.url)
    agent.card = card if keeps_interfaces else card | {"supportedInterfaces": None}
    assert [wire.version for wire in agent.interfaces] == spoken
    monkeypatch.setattr(mocked, "endpoint", agent)
    ids = ["PRO-11", "PRO-21", "PRO-31", "PRO-41"]
    found = outcomes(mocked, *ids)
    assert [each for each, outcome in zip(ids, found, strict=True) if outcome != "absent"] == run_checks
