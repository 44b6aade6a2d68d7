"""What `tool add` and `agent add` write to trust.toml, and the names in `sensitive`."""

import tomllib

import pytest

from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.config.trust import TrustConfig
from a2a_gateway.errors import ConfigError
from a2a_gateway.policy_editing.pasted_secrets import pasted_secret
from tests.harness.tools import call_tool, definition, refusal_of

TOKEN, PASSWORD = "ghp_" + "a1B2" * 9, "hunter-two"
URL, COMMAND = "http://127.0.0.1:9/mcp", ("--", "/bin/true")


def said(outcome):
    return " ".join((outcome.out + outcome.err).replace("│", " ").split())


@pytest.mark.parametrize(
    ("words", "way"),
    [
        (("tool", "--env", f"GITHUB_TOKEN={TOKEN}", *COMMAND), "--pass-env"),
        (("tool", "--env", f"PLAIN={TOKEN}", *COMMAND), "--pass-env"),
        (("tool", "--env", f"DB_PASSWORD={PASSWORD}", *COMMAND), "--pass-env"),
        (("tool", "--env", TOKEN, *COMMAND), "NAME=VALUE"),
        (("tool", "--pass-env", TOKEN, *COMMAND), "--pass-env"),
        (("tool", *COMMAND, TOKEN), "--pass-env"),
        (("tool", *COMMAND, f"postgres://app:{PASSWORD}@db/app"), "--pass-env"),
        (("tool", *COMMAND, "--api-key", PASSWORD), "--pass-env"),
        (("tool", *COMMAND, f"--password={PASSWORD}"), "--pass-env"),
        (("tool", *COMMAND, "--header", f"Authorization: Bearer {PASSWORD}"), "--pass-env"),
        (("tool", f"{URL}?api_key={PASSWORD}"), "--secret-env"),
        (("tool", f"{URL}/{TOKEN}"), "--secret-env"),
        (("tool", URL, "--header", f"Authorization:Bearer {TOKEN}", "--secret-env", "KEY"), "--secret-env"),
        (("tool", URL, "--header", "X-Key", "--secret-env", TOKEN), "--secret-env"),
        (("agent", f"{URL}?key={PASSWORD}", "--keys-url", URL), "--secret-env"),
        (("agent", URL, "--keys-url", f"{URL}?t={TOKEN}"), "--secret-env"),
        (("agent", URL.replace("//", f"//me:{PASSWORD}@"), "--keys-url", URL), "credentials don't go in URLs"),
    ],
)
def test_a_secret_is_refused_and_not_repeated(gateway, words, way):
    refused = gateway.cli(words[0], "add", "pasted", "--offline", *words[1:])
    assert (refused.code, way in said(refused)) == (2, True)
    everything = said(refused) + (gateway.home / "policy/trust.toml").read_text()
    assert (TOKEN[:12] in everything, PASSWORD in everything) == (False, False)


GENERATED = "8f3a9c0d" * 3


@pytest.mark.parametrize(
    ("text", "secret", "harmless"),
    [
        ("FILES_KEY=%s", GENERATED, "name"),
        ("DB_PASS=%s", PASSWORD, "/run/secrets/db"),
        ("AWS_SECRET_ACCESS_KEY=%s", "/" + "a1B2" * 10, "${KEY}"),
        ("DSN=host=db user=app password=%s", PASSWORD, "$PGPASSWORD"),
        ('HEADERS={"Authorization": "%s"}', f"Bearer {GENERATED}", "none"),
        ('CONFIG={"apiKey":"%s"}', PASSWORD, "keys/tool.pem"),
        ("RUN=serve --stdio --token %s --quiet", PASSWORD, "~/.token"),
    ],
)
def test_a_secret_is_found_in_the_usual_forms_of_a_setting(text, secret, harmless):
    def is_found(setting):
        name, _, value = setting.partition("=")
        return bool(pasted_secret({"env": {name: value}}))

    assert (is_found(text % secret), is_found(text % harmless)) == (True, False)


def test_settings_that_only_sound_like_secrets_are_taken_and_doctor_finds_a_pasted_one(stopped):
    def problems():
        return [each for each in said(stopped.cli("doctor")).split("PROBLEM")[1:] if "holds a secret" in each]

    env = ["MAX_TOKENS=4096", "TOKEN_FILE=token.txt", "USE_TOKEN=true", "SORT_KEY=name", "DB=postgres://app@db/app"]
    arguments = ["--no-token", "serve", "--private-key", "/etc/tool/key.pem", "--token", "--verbose", "key=name"]
    options = [word for each in env for word in ("--env", each)]
    added = stopped.cli("tool", "add", "t", "--offline", "--pass-env", "GITHUB_TOKEN", *options, *COMMAND, *arguments)
    assert (added.code, problems(), pasted_secret({"url": f"{URL}?tenant=acme"})) == (0, [], None)
    stopped.edit_trust("tools", "t", env={"GITHUB_TOKEN": TOKEN})
    [found] = problems()
    assert ("the variable GITHUB_TOKEN" in found, TOKEN in found) == (True, False)


def test_each_header_is_sent_with_its_own_secret(stopped, tool_server, own_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("SECOND", "two")
    (tmp_path / "first").write_text("one")
    (tmp_path / "third").write_text("three")
    options = ["--header", "X-First", "--secret-file", tmp_path / "first"]
    options += ["--header", "Authorization:Bearer", "--secret-env=SECOND"]
    options += ["--header", "X-Third", "--secret-file", tmp_path / "third"]
    tools, agent = tool_server.register(stopped, *options), stopped.add_agent(own_agent, *options)
    caller = stopped.add_client("--group", "users")
    stopped.start(cwd=".")  # Not a fork, which would not have the variable.
    call_tool(caller, f"{tools}.echo")
    caller.send(agent)
    for [headers] in (tool_server.headers, own_agent.headers):
        assert [headers[name] for name in ("X-First", "Authorization", "X-Third")] == ["one", "Bearer two", "three"]


def test_one_secret_serves_several_headers(stopped):
    options = ("--header", "A", "--header", "B", "--secret-env", "KEY")
    assert stopped.cli("tool", "add", "t", URL, "--offline", *options).code == 0
    saved = tomllib.loads((stopped.home / "policy/trust.toml").read_text())["tools"]["t"]["header"]
    assert saved == [{"name": "A", "env": "KEY"}, {"name": "B", "env": "KEY"}]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((URL, "--header", "A", "--header", "a", "--secret-env", "X"), "named twice"),
        ((URL, "--header", "A", "--secret-env", "X", "--secret-env", "Y"), "one for each --header"),
        ((URL, "--ca-file", "a.pem", "--ca-file", "b.pem"), "given twice"),
        (("--env", "A=1", "--env", "A=2", *COMMAND), "each name once"),
        ((URL, "--no-sandbox"), "are for a command"),
        (("--allow", "/no/such/folder", *COMMAND), "does not exist"),
    ],
)
def test_no_option_is_dropped_in_silence(gateway, options, cause):
    refused = gateway.cli("tool", "add", "dropped", "--offline", *options)
    assert (refused.code, cause in said(refused)) == (2, True)


@pytest.mark.parametrize("form", ['{ name = "A", %s = "KEY" }', '[{ name = "A", %s = "KEY" }]'])
def test_a_header_is_one_table_or_a_list_of_them(form):
    text = f'[tools.t]\nuid = "{"0" * 32}"\nurl = "{URL}"\nheader = {form}'
    assert [each.env for each in parse_toml("trust.toml", text % "env", TrustConfig).tools["t"].header] == ["KEY"]
    with pytest.raises(ConfigError, match='did you mean "env"'):
        parse_toml("trust.toml", text % "envv", TrustConfig)


def test_a_name_in_sensitive_holds_or_takes_the_server_out_of_service(gateway, tool_server):
    def outcomes(*names):
        gateway.edit_trust("tools", server, sensitive=list(names))
        return [refusal_of(call_tool(caller, f"{server}.{tool}")) for tool in ("pay", "echo")]

    tool_server.tools.append(definition("pay"))
    server, caller = tool_server.register(gateway, "--untrusted"), gateway.add_client("--group", "users")
    assert refusal_of(call_tool(caller, f"{server}.echo")) is None  # That taints it.
    assert outcomes("pay") == outcomes(f"{server}.pay") == ["APPROVAL_REQUIRED", None]
    for slip in ("Pay", "pay ", "other.pay", "pya"):
        assert outcomes(slip) == ["UPSTREAM_UNAVAILABLE"] * 2
    assert 'sensitive names "pya"' in gateway.cli("policy", "apply").err
    assert outcomes() == [None, None]
    gateway.cli("tool", "remove", server)


def test_a_variable_that_the_command_lacks_is_not_blamed_on_the_gateway(stopped, monkeypatch):
    monkeypatch.delenv("FILES_KEY", raising=False)
    add = "tool", "add", "t", "--pass-env", "FILES_KEY"
    assert "FILES_KEY is not set; both `serve` and `tool add` need it" in said(stopped.cli(*add, *COMMAND))
    assert stopped.cli(*add, "--offline", *COMMAND).code == 0
