import contextlib
import copy
import json
import os
import resource
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import trustme

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.upstream.mcp.process import file_digest
from tests.harness import damage
from tests.harness.agents import plain_card
from tests.harness.gateway import Gateway, cli, wait_until
from tests.harness.tools import definition

DAY = 86_400


def examine(gateway):
    outcome = gateway.cli("doctor", "--json")
    report = json.loads(outcome.out)
    findings = report["findings"]
    has_problem = any(each["state"] == "problem" for each in findings)
    assert (outcome.code, report["ok"]) == (int(has_problem), not has_problem)
    assert all(bool(each["fix"]) == (each["state"] in ("warning", "problem")) for each in findings)
    assert "could not be finished" not in outcome.out
    return findings


def faults(gateway, topic=None):
    return [each for each in examine(gateway) if each["fix"] and topic in (None, each["topic"])]


def summary(findings):
    return {(each["topic"], each["state"], each["subject"]) for each in findings}


def states(gateway, topic):
    return {each["subject"]: each["state"] for each in examine(gateway) if each["topic"] == topic}


def follow(finding):
    """Run the command as it is printed. The gateway's own run in this process, which is quicker."""
    for step in finding["command"].split(" && ") if finding["command"].startswith("a2a") else [finding["command"]]:
        if step.startswith("a2a-gateway "):
            outcome = cli(*shlex.split(step)[1:])
            assert outcome.code == 0, outcome.err
        else:
            subprocess.run(step, shell=True, check=True, capture_output=True)


def mend(gateway, *expected):
    found = faults(gateway)
    assert summary(found) == set(expected)
    for finding in found:
        follow(finding)
    assert faults(gateway) == []


def contents(home):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in (home, *home.rglob("*"))}


def redate(path, seconds):
    os.utime(path, (time.time() + seconds,) * 2)


def add_entry(gateway, table, **members):
    lines = [f"[{table}]", f'uid = "{os.urandom(16).hex()}"', *(f"{key} = {text}" for key, text in members.items())]
    with (gateway.home / "policy/trust.toml").open("a") as file:
        file.write("\n" + "\n".join(lines) + "\n")


@pytest.fixture(scope="module")
def new_home(tmp_path_factory):
    """With no reserve, so that it does not matter how full the disk is."""
    with Gateway(tmp_path_factory.mktemp("new"), audit={"reserve_bytes": 0}) as gateway:
        yield gateway


@pytest.fixture
def home(new_home, tmp_path):
    """A copy, which is much quicker than `init`, under a name that a shell needs quoted."""
    gateway = copy.copy(new_home)
    gateway.home = shutil.copytree(new_home.home, tmp_path / "my hôme's [1]")
    yield gateway
    gateway.kill()


@contextlib.contextmanager
def provider(ahead=0, keys_at=None):
    """An issuer with a clock of its own. Yields its URL."""
    jwks = {"keys": [load_private_key(generate_pem()).public.as_jwk()]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"issuer": url, "jwks_uri": keys_at or f"{url}/keys"} | jwks).encode())

        def date_time_string(self):
            return ahead if isinstance(ahead, str) else formatdate(time.time() + ahead, usegmt=True)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


@pytest.mark.parametrize("umask", [0o022, 0o002])
def test_a_new_home_has_no_problem_and_is_left_as_it_was(tmp_path, umask):
    earlier = os.umask(umask)
    try:
        with Gateway(tmp_path / "home", audit={"reserve_bytes": 0}) as gateway:
            before, outcome, found = contents(gateway.home), gateway.cli("doctor"), faults(gateway)
    finally:
        os.umask(earlier)
    assert (outcome.code, contents(gateway.home)) == (0, before)
    # Where users share a group, umask 002 does let others in.
    assert [each for each in found if umask == 0o022 or "in its group" not in each["found"]] == []
    assert {"keys", "permissions", "clock", "disk", "snapshot"} <= {
        line.split()[1] for line in outcome.out.splitlines() if line.startswith("ok")
    }
    assert "no other clock to compare with" in outcome.out


def test_a_folder_that_is_no_home_is_not_examined(tmp_path):
    outcome = cli("-C", tmp_path, "doctor", "--json")
    assert (outcome.code, outcome.out) == (78, "")


@pytest.mark.parametrize(("digits", "is_whole"), [(64, True), (40, False)])
def test_the_digest_key_is_measured_as_the_gateway_measures_it(stopped, digits, is_whole):
    key = stopped.home / "keys/digest.key"
    key.write_text(key.read_text()[:digits], encoding="utf-16")
    assert summary(faults(stopped, "keys")) == (set() if is_whole else {("keys", "problem", "keys/digest.key")})
    assert (stopped.cli("key", "list").code == 0) == is_whole


def test_broken_files_stop_no_other_check(home, own_agent):
    home.add_agent(own_agent, name="pricing")
    home.configure(server={"prot": 1})
    home.write_rules("permit (")
    (home.home / "keys/card.pem").write_text("\x1b[2J")
    (home.home / "keys/audit.pem").write_bytes(generate_pem("P-256"))
    (home.home / "keys/digest.key").write_text("short")
    (home.home / "keys/push.key").unlink()
    before, found = contents(home.home), examine(home)
    assert {(topic, subject.partition(":")[0]) for topic, state, subject in summary(found) if state == "problem"} == {
        ("gateway", "gateway.toml"),
        ("policy", "policy/test.cedar"),
        ("keys", "keys/audit.pem"),
        ("keys", "keys/card.pem"),
        ("keys", "keys/digest.key"),
    }
    assert {("keys", "warning", "keys/push.key"), ("upstreams", "ok", "agent pricing")} <= summary(found)
    assert contents(home.home) == before

    (home.home / "policy/trust.toml").write_text("[")
    assert {("upstreams", "skipped", "policy/trust.toml"), ("disk", "ok", "free space")} <= summary(examine(home))


@pytest.mark.skipif(not shutil.which("openssl"), reason="the fix makes its key with openssl")
def test_a_lost_key_is_made_anew(home):
    (home.home / "keys/token.pem").unlink()
    mend(home, ("keys", "problem", "keys/token.pem"))
    assert home.cli("key", "list").code == 0


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(generate_pem())])
def test_an_admin_key_that_cannot_log_in_is_recovered(home, spoil):
    spoil(home.home / "keys/admin.pem")
    mend(home, ("keys", "problem", "keys/admin.pem"))


@pytest.mark.parametrize(
    ("days", "state"), [([-1], "problem"), ([-1, 90], "warning"), ([5], "warning"), ([90], "ok")], ids=str
)
def test_pinned_keys_that_expire(home, days, state):
    keys = [load_private_key(generate_pem()).public.as_jwk() | {"exp": int(time.time()) + n * DAY} for n in days]
    (home.home / "keys/trusted/idp.json").write_text(json.dumps({"keys": keys}))
    add_entry(home, "issuers.idp", url=json.dumps(home.url), audience='"gateway"', keys='"idp.json"')
    assert states(home, "keys")["keys/trusted/idp.json"] == state


def test_secrets_are_looked_for_and_never_shown(home, own_agent):
    home.add_agent(own_agent, name="filed")
    home.add_agent(own_agent, name="unset")
    home.edit_trust("agents", "filed", header={"name": "X-Key", "file": "api key"})
    home.edit_trust("agents", "unset", header={"name": "X-Key", "env": "DOCTOR_TEST_NOT_SET"})
    assert summary(faults(home)) == {("keys", "problem", "[agents.filed]"), ("upstreams", "problem", "agent filed")}

    (home.home / "api key").write_text("hunter2-hunter2")
    (home.home / "api key").chmod(0o644)
    assert "hunter2" not in str(home.cli("doctor"))
    mend(home, ("permissions", "warning", "api key"))
    assert states(home, "upstreams") == {"agent filed": "ok", "agent unset": "skipped"}


def test_permissions_are_mended_by_the_commands_given(home):
    modes = {"keys/card.pem": 0o640, "keys/push.key": 0o604, "gateway.toml": 0o646, "policy/starter.cedar": 0o666}
    modes |= {"policy": 0o757, "keys/trusted": 0o777, home.home: 0o777}
    for name, mode in (modes | {"data": 0o755}).items():
        (home.home / name).chmod(mode)
    mend(home, ("permissions", "warning", "data/"), *(("permissions", "problem", str(name)) for name in modes))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_a_group_that_is_not_the_owners_own_counts_as_others(home):
    os.chown(home.home / "policy", -1, 12345)
    (home.home / "policy").chmod(0o775)
    mend(home, ("permissions", "warning", "policy"))


def issue(path, name="gateway.example", start=-90, end=90):
    now = datetime.now(UTC)
    leaf = trustme.CA().issue_cert(name, not_before=now + timedelta(start), not_after=now + timedelta(end))
    leaf.private_key_and_cert_chain_pem.write_to_path(path)
    path.chmod(0o600)


def test_the_listeners_certificate(home):
    chain, files = home.home / "tls.pem", {"cert_file": "tls.pem", "key_file": "tls.pem"}
    home.configure(server={"public_url": "https://gateway.corp.example"}, tls=files)
    for options, expected, words in [
        ({"name": "gateway.corp.example"}, None, ""),
        ({"name": "*.corp.example", "start": -1, "end": 5}, None, ""),
        ({"name": "*.example"}, "problem", "does not cover gateway.corp.example"),
        ({"name": "*.corp.example", "end": 5}, "warning", "expires at"),
        ({"name": "*.corp.example", "end": -1}, "problem", "expired at"),
        ({"name": "*.corp.example", "start": 1}, "problem", "not valid before"),
    ]:
        issue(chain, **options)
        found = [(each["state"], words in each["found"]) for each in faults(home)]
        assert found == ([(expected, True)] if expected else []), options

    issue(chain, "gateway.corp.example")
    issue(home.home / "other.pem")
    home.configure(tls={"key_file": "other.pem", "client_ca_file": "gateway.toml"})
    mismatch, authorities = faults(home)
    assert "is not the certificate of the key" in mismatch["found"]
    assert authorities["subject"] == "[tls] client_ca_file"


def test_the_certificates_for_upstreams(home, own_agent):
    url = json.dumps(own_agent.url.replace("http", "https"))
    trustme.CA().cert_pem.write_to_path(home.home / "ca.pem")
    issue(home.home / "old.pem", end=-1)
    (home.home / "mixed.pem").write_bytes((home.home / "old.pem").read_bytes() + (home.home / "ca.pem").read_bytes())
    add_entry(home, "tools.web", url=url, ca_file='"ca.pem"', cert_file='"old.pem"')
    add_entry(home, "tools.mixed", url=url, ca_file='"mixed.pem"')
    add_entry(home, "issuers.idp", url=url, audience='"gateway"', ca_file='"gone.pem"')
    assert states(home, "certificates") == {
        "[tls]": "skipped",
        "[tools.web] ca_file": "ok",
        "[tools.web] cert_file": "problem",
        "[tools.mixed] ca_file": "warning",
        "[issuers.idp] ca_file, gone.pem": "problem",
    }


@pytest.mark.parametrize(
    ("ahead", "proof_seconds", "expected"),
    [
        (0, 60, {"upstreams": "ok"}),
        (22, 60, {"issuer idp": "warning"}),
        (22, 10, {"issuer idp": "problem"}),
        (-45, 60, {"issuer idp": "problem"}),
        ("Mon, 99 Jan 99999999999 00:00:00 GMT", 60, {"upstreams": "skipped"}),
    ],
)
def test_the_clock_is_compared_with_the_upstreams(home, ahead, proof_seconds, expected):
    home.configure(limits={"proof_seconds": proof_seconds})
    with provider(ahead) as url:
        add_entry(home, "issuers.idp", url=json.dumps(url), audience='"gateway"')
        assert states(home, "clock") == expected | {"store": "ok"}


def test_a_store_from_the_future(home):
    redate(home.home / "data/store.duckdb", 3600)
    mend(home, ("clock", "problem", "store"))


def test_upstreams_are_looked_at_directly_while_it_is_stopped(home, own_agent, tool_server):
    home.add_agent(own_agent, name="pricing")
    tools = f"tool server {tool_server.register(home)}"
    home.add_client(name="bot")
    home.edit_trust("clients", "bot", card_url=own_agent.url, card_keys="pricing.json")
    with provider() as near, provider(keys_at=f"{near}/keys") as far:
        add_entry(home, "issuers.near", url=json.dumps(near), audience='"gateway"')
        add_entry(home, "issuers.far", url=json.dumps(far), audience='"gateway"')
        subjects = ["agent pricing", tools, "client bot", "issuer near"]
        assert states(home, "upstreams") == dict.fromkeys(subjects, "ok") | {"issuer far": "skipped"}

    own_agent.card = sign_card(plain_card(own_agent.url), load_private_key(generate_pem(), kid="\x1b[2J"))
    tool_server.stop()
    assert states(home, "upstreams") == dict.fromkeys([*subjects, "issuer far"], "problem")
    assert "\x1b" not in home.cli("doctor").out


def test_upstreams_that_never_answer_are_waited_for_together(home):
    home.configure(limits={"connect_seconds": 0.2})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for number in range(30):
            url = f'"http://127.0.0.1:{silent.getsockname()[1]}/{number}"'
            add_entry(home, f"issuers.idp{number}", url=url, audience='"gateway"')
        began, found = time.monotonic(), faults(home)
        assert time.monotonic() - began < 30 * 0.2
    assert ["timed out" in each["found"] for each in found] == [True] * 30


def test_a_program_is_held_to_its_pins_and_never_started(home, tmp_path):
    program = tmp_path / "tool.py"
    program.write_text(f"#!{sys.executable}\nopen({str(tmp_path / 'started')!r}, 'w')")
    program.chmod(0o700)
    assert home.cli("tool", "add", "local", "--offline", "--", program).code == 0
    program.chmod(0o600)
    mend(home, ("upstreams", "problem", "tool server local"))

    program.write_text(program.read_text() + "\n")
    [finding] = faults(home)
    assert file_digest(program) in finding["fix"]
    assert not (tmp_path / "started").exists()


def test_too_little_room(home):
    free, database = shutil.disk_usage(home.home).free, home.home / "data/store.duckdb"
    home.configure(audit={"reserve_bytes": 2 * free})
    assert summary(faults(home)) == {("disk", "warning", "reserve")}
    for share, state in [(0.75, "warning"), (2, "problem")]:
        os.truncate(database, int(share * free))  # A hole, which takes no room.
        assert states(home, "disk")["free space"] == state
    database.unlink()


def test_a_store_that_has_gone(home):
    shutil.rmtree(home.home / "data")
    mend(home, ("disk", "problem", "store"))


def test_a_store_that_was_written_for_long_without_a_snapshot(home):
    home.configure(store={"snapshot_seconds": 10})
    assert states(home, "snapshot")["age"] == "ok"
    redate(home.home / "data/acknowledged", 120)
    assert states(home, "snapshot")["age"] == "warning"


def test_a_running_gateways_upstreams_policy_and_snapshots(home, own_agent, tool_server):
    # A checkpoint that fell due while the disk refuses writes would rightly stay a finding until its next try.
    home.configure(limits={"connect_seconds": 1}, audit={"checkpoint_seconds": 3600})
    home.add_agent(own_agent, name="pricing")
    tools, snapshots = tool_server.register(home), home.home / "data/snapshots"
    home.start().cli("store", "snapshot")
    assert {
        ("gateway", "ok", "admin API"),
        ("upstreams", "ok", "agent pricing"),
        ("upstreams", "ok", f"tool server {tools}"),
        ("snapshot", "ok", "newest"),
    } <= summary(examine(home))

    home.write_rules('permit (principal in Group::"nobody", action, resource);')
    redate(damage.newest(snapshots), -DAY)
    mend(home, ("policy", "warning", "in force"), ("snapshot", "warning", "age"))

    damage.damage_block(broken := damage.newest(snapshots), "audit")
    mend(home, ("snapshot", "problem", "newest"))

    (home.home / "data/set-aside").mkdir()
    broken.rename(home.home / "data/set-aside" / broken.name)
    mend(home, ("snapshot", "warning", "set aside"))

    own_agent.publish(version="2.0.0")
    tool_server.tools = [definition(description="Says something else.")]
    home.cli("policy", "apply")
    waiting = faults(home)
    assert summary(waiting) == {("upstreams", "warning", name) for name in ("agent pricing", f"tool server {tools}")}
    for finding in waiting:
        follow(finding)
    home.cli("agent", "approve", "pricing")
    home.cli("tool", "approve", tools)

    if hasattr(resource, "prlimit"):
        resource.prlimit(home.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        assert summary(faults(home)) == {("disk", "problem", "store")}
        resource.prlimit(home.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: home.http.get("/readyz").is_success)

    own_agent.stop()
    [finding] = faults(home)
    assert (finding["subject"], "does not answer now" in finding["found"]) == ("agent pricing", True)

    (home.home / "keys/admin.pem").write_bytes(generate_pem())
    assert {("gateway", "problem", "admin API"), ("upstreams", "problem", "agent pricing")} <= summary(faults(home))

    home.stop()
    before = contents(home.home)
    assert states(home, "snapshot")["newest"] == "ok"
    assert contents(home.home) == before
    shutil.rmtree(snapshots)
    assert states(home, "snapshot")["journal"] == "problem"

    [checkpoint] = (path.name for path in (home.home / "data/checkpoints").iterdir())
    assert states(home, "keys")[checkpoint] == "ok"
    (home.home / "keys/audit.pem").write_bytes(generate_pem("Ed25519"))
    assert states(home, "keys")[checkpoint] == "problem"
