import json
import re
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from a2a_gateway.jose.keys import generate_pem
from tests.harness.agents import plain_card, working_for_ever
from tests.harness.gateway import cli


def test_init_keeps_private_things_private_and_never_overwrites(stopped):
    before = {path: path.read_bytes() for path in stopped.home.rglob("*") if path.is_file()}
    assert {path.stat().st_mode & 0o777 for path in before if path.suffix in (".pem", ".key")} == {0o600}
    assert (stopped.home / "data").stat().st_mode & 0o777 == 0o700
    assert stopped.cli("init").code == 1
    assert {path: path.read_bytes() for path in stopped.home.rglob("*") if path.is_file()} == before


def test_the_home_comes_from_the_option_then_the_variable_then_the_folder(stopped, tmp_path, monkeypatch):
    monkeypatch.chdir(stopped.home)
    assert cli("client", "list").code == 0
    monkeypatch.setenv("A2A_GATEWAY_HOME", str(tmp_path))
    assert (cli("client", "list").code, "not a gateway home" in cli("client", "list").err) == (78, True)
    assert stopped.cli("client", "list").code == 0


@pytest.mark.parametrize("command", ["status", "token", "audit tail", "policy apply", "call store hi"])
def test_a_command_that_needs_the_gateway_exits_69_without_it(stopped, command):
    outcome = stopped.cli(*command.split())
    assert (outcome.code, "a2a-gateway serve" in outcome.err) == (69, True)


@pytest.mark.parametrize(
    "command",
    [
        "client add store",
        "client add a/b",
        "client add a --scope root",
        "client add a --rate nan",
        "agent add a https://agent.example",
        "agent add a ftp://agent.example --vouch",
        "agent add a http://agent.example --vouch",
        "call store",
        "call store --data {",
        "token --client bot",
    ],
)
def test_a_usage_mistake_exits_2(stopped, command):
    assert stopped.cli(*command.split()).code == 2


def test_serve_refuses_bad_configuration_with_78(stopped):
    (stopped.home / "keys/token.pem").chmod(0o644)
    assert stopped.exit_code_of_serve() == 78
    assert "chmod 600" in stopped.log
    stopped.configure(server={"host": "0.0.0.0"})
    assert stopped.exit_code_of_serve() == 78
    assert re.search(r"gateway.toml:\d+: server.host: an address other than loopback needs TLS", stopped.log)


def test_a_second_gateway_on_one_home_is_refused(stopped):
    stopped.configure(store={"lock_wait_seconds": 0.1})
    stopped.start()
    second = subprocess.run([*stopped.program, "-C", stopped.home, "serve"], capture_output=True, text=True, timeout=60)
    assert (second.returncode, "in use" in second.stderr) == (1, True)


def test_tls_is_served_from_files_and_the_command_line_follows(stopped):
    authority = trustme.CA()
    certificate = authority.issue_cert("gateway.example", "127.0.0.1")
    stopped.configure(server={"public_url": "https://gateway.example"}, tls={"cert_file": "c.pem", "key_file": "k.pem"})
    certificate.cert_chain_pems[0].write_to_path(stopped.home / "c.pem")
    (key := stopped.home / "k.pem").write_bytes(generate_pem())
    key.chmod(0o640)
    assert (stopped.exit_code_of_serve(), "chmod 600" in stopped.log) == (78, True)
    key.chmod(0o600)
    assert (stopped.exit_code_of_serve(), "cannot be used" in stopped.log) == (78, True)
    certificate.private_key_pem.write_to_path(key)

    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    stopped.http.close()
    stopped.http = httpx.Client(base_url=stopped.url.replace("http", "https"), verify=trusting, trust_env=False)
    stopped.start()
    assert stopped.http.get("/.well-known/agent-card.json").json()["url"] == "https://gateway.example/agents/store/"
    assert stopped.cli("status", "--json").json["url"] == "https://gateway.example"
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{stopped.url}/healthz", trust_env=False)


def test_sigterm_ends_an_open_stream_records_it_and_exits_0(stopped, own_agent):
    caller, agent = stopped.add_client("--group", "users"), stopped.add_agent(own_agent)
    own_agent.script = working_for_ever
    stopped.start()
    with caller.streaming(agent) as (response, events):
        next(events)
        stopped.stop()
    assert stopped.start().record_of(response)["result"]["reason"] == "INTERRUPTED"
    assert "Traceback" not in stopped.log


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_editing_trust_toml_keeps_every_comment_that_is_not_the_entrys_own(stopped, newline):
    trust = stopped.home / "policy/trust.toml"
    stopped.add_client(name="first")
    trust.write_text(trust.read_text() + "\n# The second is on trial.\n", newline=newline)
    stopped.add_client("--group", "a", "--group", "b", "--project", "p", "--scope", "read", name="second")
    assert 'the client "second" exists already' in stopped.cli("client", "add", "second").err
    stopped.write_rules('permit (principal == Client::"first", action, resource);')
    assert "policy/test.cedar:1 gave it permissions" in stopped.cli("client", "remove", "first").err

    assert trust.read_text().startswith("# Who exists.")
    assert "# The second is on trial.\n\n[clients.second]" in trust.read_text()
    listed = stopped.cli("client", "list", "--json").json
    assert [(c["client_id"], c["groups"], c["project"]) for c in listed[1:]] == [("second", ["a", "b"], "p")]
    assert 'Did you mean "second"?' in stopped.cli("client", "remove", "secnod").err


def test_commands_run_at_once_lose_no_entry(stopped):
    def add(name):
        return subprocess.run(
            [*stopped.program, "-C", stopped.home, "client", "add", name], capture_output=True
        ).returncode

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add, "abcd")) == [0] * 4
    assert {client["client_id"] for client in stopped.cli("client", "list", "--json").json} == {"admin", *"abcd"}


def test_policy_check_works_on_a_checkout_of_the_policy_alone(stopped):
    (stopped.home / "gateway.toml").unlink()
    assert stopped.cli("policy", "check", "--json").json["rules"] == 6
    stopped.write_rules("\npermit (principal, action, resource) when { context.tiem };")
    refused = stopped.cli("policy", "check", "--json")
    [problem] = json.loads(refused.out)["problems"]
    assert (refused.code, problem["line"], problem["fix"]) == (78, 2, 'did you mean "time"?')


def test_card_sign_and_verify_need_no_home(tmp_path, monkeypatch, own_agent):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.pem").touch(0o600)
    (tmp_path / "key.pem").write_bytes(own_agent.pem)
    (tmp_path / "card.json").write_text(json.dumps(plain_card()))
    signed = cli("card", "sign", "card.json", "--key", "key.pem", "--kid", "mine").json
    (tmp_path / "card.json").write_text(json.dumps(signed | {"extra": 1}))
    verified = cli("card", "verify", "card.json", "--keys", "key.pem", "--json").json
    assert (verified["card"], verified["kid"], verified["unsigned"]) == (plain_card(), "mine", ["/extra"])
    assert cli("card", "verify", own_agent.url, "--keys", "key.pem", "--json").json["kid"] == "signer"

    (tmp_path / "card.json").write_text(json.dumps(signed | {"name": "Other"}))
    refused = cli("card", "verify", "card.json", "--keys", "key.pem", "--json")
    assert (refused.code, refused.out) == (1, "")
    assert "missing.json: No such file" in cli("card", "verify", "missing.json", "--keys", "key.pem").err


def test_call_sends_streams_gets_cancels_and_is_refused_like_anyone(gateway, alice, echo, monkeypatch):
    def call(*arguments):
        return gateway.cli("call", *arguments, "--client", "alice")

    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", alice.secret)
    assert call(echo, "hi\x1b[2J\x08").out == "echo: hi\\x1b[2J\\x08\n"
    assert len(call(echo, "hi", "--stream", "--json").out.splitlines()) == 4
    task_id = call(echo, "ask", "--json").json["task"]["id"]
    assert call(echo, "--get", task_id).out == "Which?\n"
    assert "canceled" in call(echo, "--cancel", task_id).err
    assert call("store", "--skill", "records.put", "--input", '{"collection":"cli","key":"k","value":1}').json == {
        "version": 1
    }
    refused = gateway.cli("call", echo, "hi")
    assert (refused.code, "POLICY_DENIED" in refused.err) == (1, True)
    assert re.search(
        r'deny +Client::"admin" +SendMessage +Agent::"echo" +POLICY_DENIED', gateway.cli("audit", "tail").out
    )


def test_token_logs_in_with_a_pem_key_whatever_id_was_registered(gateway, own_agent, tmp_path):
    (tmp_path / "public.json").write_text(own_agent.public_jwk)
    (tmp_path / "private.pem").touch(0o600)
    (tmp_path / "private.pem").write_bytes(own_agent.pem)
    client = gateway.add_client("--key", tmp_path / "public.json")
    assert client.secret is None
    answer = gateway.cli(
        "token", "--client", client.name, "--key", tmp_path / "private.pem", "--scope", "read", "--json"
    )
    assert answer.json["scope"] == "read"


@pytest.mark.parametrize("mode", [0o640, 0o604])
@pytest.mark.parametrize("command", ["token", "card sign card.json"])
def test_a_given_key_that_others_can_read_is_refused(gateway, tmp_path, command, mode):
    (key := tmp_path / "my key.pem").write_bytes(generate_pem())
    key.chmod(mode)
    refused = gateway.cli(*command.split(), "--key", key)
    assert (refused.code, refused.out, f"chmod 600 '{key}'" in refused.err) == (78, "", True)


def test_help_loads_neither_duckdb_nor_the_sdk():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "a2a_gateway", "--help"], capture_output=True, text=True
    )
    assert "serve" in done.stdout
    assert not re.search(r"\| +(duckdb|a2a)$", done.stderr, re.MULTILINE)


def test_a_secret_is_saved_to_a_new_private_file_or_no_client_is_added(stopped):
    file = stopped.home / "keys/bot.secret"
    added = stopped.cli("client", "add", "bot", "--save-secret", file, "--json").json
    secret = file.read_text()
    assert ("client_secret" in added, secret[:5], file.stat().st_mode & 0o777) == (False, "a2ag_", 0o600)
    assert stopped.cli("client", "add", "other", "--save-secret", file).code == 1
    assert (file.read_text(), "other" in stopped.cli("client", "list").out) == (secret, False)
