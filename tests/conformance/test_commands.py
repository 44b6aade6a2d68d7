import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import get_args

import httpx
import pytest
import trustme

from a2a_gateway.demo.process import free_port
from conformance import target
from conformance.catalog import all_checks
from conformance.errors import SetupError
from conformance.files import read_accepted, read_pem
from conformance.interrupts import InterruptHandler
from conformance.run_setup import RunOptions, open_run
from tests.harness.conformance import conformance
from tests.harness.gateway import cli, parser_for


def uncommented(text):
    return re.sub(r"(?m)^# (?=\[|\]|\w+ = |  \")", "", text)


def test_list_shows_each_check_once():
    listed = cli("conformance", "list", "--json").json["checks"]
    assert [each["id"] for each in listed] == [check.id for check in all_checks()]
    assert f"All {len(listed)} checks pass" in (Path(__file__).parents[2] / "docs/conformance.md").read_text()
    assert re.search(r"POP-05 +medium +advice +strict +clients,operator +A proof", cli("conformance", "list").out)


def test_init_writes_a_file_that_explains_every_key_and_never_overwrites(tmp_path):
    file = tmp_path / "target.toml"
    assert cli("conformance", "init", file).code == 0
    assert target.read_target(file).clients == {}
    file.write_text(uncommented(file.read_text()))
    full = target.read_target(file)
    assert (set(full.clients), set(full.operator)) == (set(get_args(target.Role)), set(get_args(target.Command)))
    for table in (
        full,
        full.oauth,
        full.stated,
        full.mocks,
        full.issuer,
        full.browser,
        full.enrollment,
        full.direct,
        full.audit,
    ):
        assert table.model_fields_set == set(type(table).model_fields)
    again = cli("conformance", "init", file)
    assert (again.code, "File exists" in again.err, target.read_target(file)) == (1, True, full)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "set url, or mcp_url"),
        ('url = "gateway.example"', "url: not an http or https URL"),
        ('url = "https://a.example"\nalow = []', "alow: no such key here; did you mean allow?"),
        ('url = "https://a.example"\n[clients.first]\nid = "a"\nsecret = "hunter2"', "clients.first.secret: no such"),
        ('url = "https://a.example"\n[clients.third]\ntoken_env = "A"', "clients.third: Input should be 'first'"),
        ('url = "https://a.example"\n[operator]\nkill = "kill -9 1"', "operator.kill: Input should be a valid list"),
        ('url = "https://a.example"\n[issuer]\naudience = "a"', "[issuer] needs [mocks]"),
        ('url = "https://:hunter2@a.example"', "without a user"),
        ("url = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_target_file_is_named_without_its_value(text, message, tmp_path):
    (tmp_path / "target.toml").write_text(text)
    with pytest.raises(SetupError, match=re.escape(message)) as refusal:
        target.read_target(tmp_path / "target.toml")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_be_utf8_or_marked_utf16(encoding, tmp_path):
    (tmp_path / "accepted").write_bytes("TOK-01 café\r\n".encode(encoding))
    assert read_accepted(tmp_path / "accepted", {"TOK-01"}) == {"TOK-01": "café"}


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le", "cp1252"])
def test_a_file_in_another_encoding_is_refused(encoding, tmp_path):
    (tmp_path / "file").write_bytes("TOK-01 café\r\n".encode(encoding))
    with pytest.raises(SetupError, match="is not UTF-8 text; save it as UTF-8"):
        read_accepted(tmp_path / "file", {"TOK-01"})
    with pytest.raises(SetupError, match="is not UTF-8 text; save it as PEM in UTF-8"):
        read_pem(tmp_path / "file", "CERTIFICATE")


def test_a_ca_file_with_a_damaged_block_is_refused(tmp_path):
    (file := tmp_path / "target.toml").write_text('url = "https://127.0.0.1:1"\nca_file = "ca.pem"')
    pem = trustme.CA().cert_pem.bytes()
    with ExitStack() as stack:
        set_up = partial(open_run, RunOptions(target_file=file), stack, InterruptHandler(), strict=False)
        (tmp_path / "ca.pem").write_bytes(pem)
        assert len(set_up().http.new_tls().get_ca_certs()) == 1
        (tmp_path / "ca.pem").write_bytes(pem.replace(b"MII", "Mé".encode(), 1))
        with pytest.raises(SetupError, match="holds no PEM certificate"):
            set_up()


def test_an_unknown_id_in_the_accepted_failures_is_a_mistake(tmp_path):
    (tmp_path / "accepted").write_text("TOK-01 fine\nTOK-1 a slip")
    with pytest.raises(SetupError, match="line 2"):
        read_accepted(tmp_path / "accepted", {"TOK-01"})


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ((), 2, "give a URL, --target FILE or --self"),
        (("--self", "--only", "TOK-99"), 2, "no check or area TOK-99"),
        (("--self", "--skip", "TOK-99"), 2, "--skip: there is no check or area TOK-99"),
        (("--target", "absent.toml"), 78, "absent.toml: No such file"),
        (("--self", "--program", 'a "b'), 2, "--program"),
        (("--target", "unset.toml"), 78, "clients.first: its variable must hold one line"),
    ],
)
def test_a_run_that_cannot_begin_says_why_and_prints_no_report(arguments, code, message, tmp_path):
    (tmp_path / "unset.toml").write_text('url = "http://127.0.0.1:1"\nclients.first.token_env = "NOT_SET"')
    (tmp_path / "old.xml").write_text("an earlier run's")
    ran = conformance("run", "--json", "--junit", "old.xml", *arguments, cwd=tmp_path)
    assert code == 2 or (tmp_path / "old.xml").read_text() == ""
    assert (ran.code, ran.out, message in ran.err) == (code, "", True), ran.err


def test_a_team_can_register_the_mocks_and_nothing_is_changed_until_the_file_allows_it(stopped, tmp_path):
    for role in ("first", "expendable"):
        (tmp_path / role).write_text(stopped.add_client("--group", "users", name=role).secret)
    forbid = 'printf \'forbid (principal == Client::\\"%s\\", action, resource);\' \\"$1\\" > \\"$0/policy/x.cedar\\"'
    apply = f'{sys.executable} -m a2a_gateway -C \\"$0\\" policy apply'
    description = f"""
        url = "{stopped.url}/agents/conformance-echo/"
        clients.first = {{ id = "first", secret_file = "first" }}
        clients.expendable = {{ id = "expendable", secret_file = "expendable" }}
        operator.deny = ["sh", "-c", "touch ran; {forbid}; {apply}", "{stopped.home}", "{{client}}"]
        operator.permit = ["sh", "-c", "{forbid}; {apply}", "{stopped.home}", "nobody"]
        [mocks]
        ports = {[free_port() for _ in range(3)]}
        keys = "keys"
        route = "{stopped.url}/agents/{{name}}/"
        agents = ["echo"]
    """
    (file := tmp_path / "conformance.toml").write_text(description)
    command = [sys.executable, "-m", "a2a_gateway", "conformance", "serve"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as serving:
        _, name, url, keys = serving.stdout.readline().split()
        added = stopped.cli("agent", "add", name, url, "--keys", keys)
        serving.send_signal(signal.SIGINT)
        serving.communicate(timeout=30)
    assert (added.code, serving.returncode, (tmp_path / "keys/echo.key").stat().st_mode & 0o077) == (0, 0, 0)
    stopped.start()

    ran = conformance("run", "--target", file, "--json", "--only", "DLG-01,AZN-09")
    assert (ran.having("pass"), ran.having("not_run"), (tmp_path / "ran").exists()) == (["DLG-01"], ["AZN-09"], False)
    assert 'add "change" to `allow`' in ran.checks["AZN-09"]["reason"]
    file.write_text(f'allow = ["change"]{description}')
    ran = conformance("run", "--target", file, "--json", "--only", "AZN-09")
    assert (ran.having("pass"), (tmp_path / "ran").exists()) == (["AZN-09"], True), ran.err


def test_an_interrupted_run_stops_its_gateway_and_writes_no_report(tmp_path):
    options = ["run", "--self", "--verbose", "--keep", tmp_path / "kept", "--html", tmp_path / "report.html"]
    command = [sys.executable, "-m", "a2a_gateway", "conformance", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert "Transport\n" in run.stdout
        run.terminate()
        _, said = run.communicate(timeout=60)
    assert (run.returncode, "Interrupted" in said, (tmp_path / "report.html").exists()) == (1, True, False)
    with pytest.raises(httpx.ConnectError, match="refused"):
        httpx.get(target.read_target(tmp_path / "kept/target.toml").url, trust_env=False)


@pytest.mark.parametrize(("undo", "said"), [("touch undone", ""), ("touch undone; false", "may have left the target")])
def test_a_change_is_undone_though_every_step_is_interrupted(undo, said, gateway, echo, alice, tmp_path):
    (tmp_path / "secret").write_text(alice.secret)
    (tmp_path / "target.toml").write_text(f"""
        url = "{gateway.url}/agents/{echo}/"
        allow = ["change"]
        clients.expendable = {{ id = "alice", secret_file = "secret" }}
        operator.deny = ["sh", "-c", "kill -HUP $PPID; sleep 0.2"]
        operator.permit = ["sh", "-c", "kill -INT $PPID; sleep 0.2; {undo}"]
    """)
    ran = conformance("run", "--target", tmp_path / "target.toml", "--json", "--only", "AZN-09,PRO-11")
    assert (ran.code, ran.out, (tmp_path / "undone").exists()) == (1, "", True)
    assert "Interrupted" in ran.err
    assert said in ran.err


def test_without_the_extra_only_the_suite_is_missing(stopped, monkeypatch):
    parser_for.cache_clear()
    for name in ("a2a_gateway.cli.conformance", "conformance.commands"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "pytest", None)
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: version("not-installed" if name == "pytest" else name))
    assert stopped.cli("client", "add", "conformance").code == 0
    refused = stopped.cli("conformance", "list")
    assert (refused.code, "needs pytest" in refused.err, ".[conformance]" in refused.err) == (1, True, True)
