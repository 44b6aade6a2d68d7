"""The official SDK's server in the sandbox, on a home and files that the tests make."""

import asyncio
import contextlib
import ctypes
import errno
import os
import shutil
import socket
import struct
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
import trustme

import a2a_gateway
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.mcp import MODERN, Message
from a2a_gateway.upstream.mcp.sandbox import landlock, seatbelt
from a2a_gateway.upstream.mcp.sandbox.access import FileAccess
from a2a_gateway.upstream.mcp.sandbox.launcher import landlock_version
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox
from a2a_gateway.upstream.mcp.stdio_transport import McpStdioTransport
from a2a_gateway.upstream.mcp.transport import McpSendOptions, McpSession
from tests.harness.gateway import PROGRAM, Gateway
from tests.harness.tools import call_tool, refusal_of
from tests.shipping.test_nginx import AUTHORITY, client_of
from tests.upstream.mcp import probing_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these look at Landlock and /proc")

DENIED = os.strerror(errno.EACCES)
UNTIDY = [sys.executable, Path(__file__).parent / "untidy_program.py", os.devnull]
SECRETS = ("header.secret", "oauth.secret", "client-key.pem", "sign-in.secret", "listener.pem", "mounted.key")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """`plain` is added from the home. `wide` is added from above it, and is allowed all that is there."""
    top = tmp_path_factory.mktemp("sandbox")
    with Gateway(top / "above/home") as own:
        own.top, home = top, own.home
        for name in ("outside/note", "shelf/note", "above/work/note", "above/.git/config", "above/later.secret"):
            (top / name).parent.mkdir(exist_ok=True)
            (top / name).write_text("text")
        for name in SECRETS:
            (top / "above" / name).touch(0o600)
            (top / "above" / name).write_text("text")
        (home / "keys/linked.key").symlink_to(top / "above/mounted.key")
        (top / "above/work/to-the-key").symlink_to(home / "keys/admin.pem")
        (top / "above/ca.pem").write_bytes(trustme.CA().cert_pem.bytes())
        # As an install that the test may put at risk: a folder on the gateway's path, with a package in it.
        (top / "above/code/package").mkdir(parents=True)
        (top / "above/code/package/__init__.py").touch()
        AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(top / "above/listener.pem")
        own.configure(tls={"cert_file": "../listener.pem", "key_file": "../listener.pem"})
        own.http.close()
        own.http = client_of(f"https://127.0.0.1:{own.port}")
        url = f"https://127.0.0.1:{own.port}/nothing"
        oauth = ("--token-url", url, "--client-id", "c", "--secret-file", top / "above/oauth.secret")
        mutual = ("--cert-file", top / "above/ca.pem", "--key-file", top / "above/client-key.pem")
        header = ("--header", "X-Key", "--secret-file", top / "above/header.secret")
        for name, login in (("first", header), ("second", (*oauth, *mutual))):
            assert own.cli("tool", "add", name, url, "--offline", *login).code == 0
        with (home / "policy/trust.toml").open("a") as trust:
            trust.write(f'[issuers.idp]\nuid = "{"1" * 32}"\nurl = "{url}"\n')
            trust.write('sign_in = { client_id = "c", file = "../sign-in.secret" }\n')

        shutil.copy(probing_server.__file__, home / "server.py")
        (home / "sibling.py").touch()
        allowed = ("--allow", top / "above", "--allow-read", top / "shelf")
        for name, folder, options, script in (
            ("plain", home, (), home / "server.py"),
            ("wide", home.parent, allowed, probing_server.__file__),
        ):
            with contextlib.chdir(folder):
                own.cli("tool", "add", name, "--json", *options, "--", sys.executable, script).json  # noqa: B018
        own.write_rules("permit (principal, action, resource is Tool);")
        own.caller, own.other = own.add_client("--rate", "0"), own.add_client()
        yield own.start(env=os.environ | {"PYTHONPATH": str(top / "above/code")})
        own.http.close()  # Or the stop would wait for its TLS connection.
        own.stop()
        assert "Traceback" not in own.log


def attempt(gateway, server, action, target):
    reply = call_tool(gateway.caller, f"{server}.attempt", {"action": action, "target": str(target)}).json()
    return reply["result"]["structuredContent"]["result"]


def facts(caller, server, word=""):
    return call_tool(caller, f"{server}.remember", {"word": word}).json()["result"]["structuredContent"]


@pytest.mark.parametrize("server", ["plain", "wide"])
@pytest.mark.parametrize("action", ["read", "open-to-write", "truncate"])
def test_it_reaches_no_key_store_policy_or_named_secret(gateway, server, action):
    names = ["keys/admin.pem", "data/store.duckdb", "policy/trust.toml", "gateway.toml", "../.git/config"]
    names += ["../work/to-the-key", *(f"../{name}" for name in SECRETS)]
    outcomes = {name: attempt(gateway, server, action, gateway.home / name) for name in names}
    assert outcomes == dict.fromkeys(names, DENIED)


def test_an_allowed_folder_does_not_show_the_names_in_a_protected_one(gateway):
    names = ["keys", "data", "policy", "sandboxes", "../work"]
    assert [attempt(gateway, "wide", "list", gateway.home / name) for name in names] == [DENIED] * 4 + ["done"]


def test_neither_a_child_nor_a_link_nor_a_move_gets_round_that(gateway):
    key, note = gateway.home / "keys/admin.pem", gateway.top / "above/work/note"
    children = [attempt(gateway, "wide", "read-in-a-child", path) for path in (key, note)]
    links = [attempt(gateway, "wide", "link", path) for path in (key, note)]
    assert (children, links) == (["CalledProcessError", "done"], [os.strerror(errno.EXDEV), "done"])
    for path in (gateway.home, gateway.home / "keys", gateway.top / "above/header.secret"):
        assert attempt(gateway, "wide", "move", path) == DENIED
    assert attempt(gateway, "wide", "write", gateway.home / "policy/more.cedar") == DENIED


def test_it_cannot_change_what_the_gateway_runs_or_trusts(gateway):
    code = gateway.top / "above/code"
    for path in (code / "package/__init__.py", code / "msgspec.py", gateway.top / "above/ca.pem"):
        assert attempt(gateway, "wide", "write", path) == DENIED
    assert attempt(gateway, "wide", "read", code / "package/__init__.py") == "done"


@pytest.mark.parametrize("inside", [a2a_gateway.__file__, sys.prefix + "/pyvenv.cfg", os.__file__])
def test_allowing_the_whole_disk_opens_none_of_the_gateways_installation(tmp_path, inside):
    def is_writable(path):
        return not {Path(path).resolve(), *Path(path).resolve().parents}.isdisjoint(writable)

    (tmp_path / "home").mkdir()
    (tmp_path / "note").touch()
    entry = ToolServerEntry.model_construct(uid="", command=["/bin/true"], allow=["/"])
    order, _ = ProcessSandbox(tmp_path / "home", ProtectedSecretFiles()).prepare("t", entry, "")
    writable = {Path(path) for path, right in order["landlock"] if right == "write"}
    assert (is_writable(inside), is_writable(tmp_path / "note")) == (False, True)


def test_the_gateways_process_is_closed_to_it_and_its_own_is_not(gateway):
    pid, own = gateway.process.pid, facts(gateway.caller, "wide")
    for name in ("environ", "mem", "fd/2", f"root{gateway.home}/log"):
        assert attempt(gateway, "wide", "read", f"/proc/{pid}/{name}") == DENIED
    assert attempt(gateway, "wide", "read", f"/proc/{own['pid']}/environ") == "done"
    assert [each for each in own["descriptors"] if each.startswith("/") and each != os.devnull] == []


def test_signals_and_unix_sockets_stay_inside_where_the_kernel_can_scope_them(gateway):
    pids = gateway.process.pid, facts(gateway.caller, "wide")["pid"]
    outside = os.strerror(errno.EPERM) if landlock_version() >= 6 else "done"
    assert [attempt(gateway, "wide", "signal", pid) for pid in pids] == [outside, "done"]
    with contextlib.chdir(gateway.top / "above"), socket.create_server("work/socket", family=socket.AF_UNIX):
        assert attempt(gateway, "wide", "connect-unix", "work/socket") == "done"
        refused = attempt(gateway, "plain", "connect-unix", "../work/socket")
    assert refused == (DENIED if landlock_version() >= 9 else "done")


def test_it_has_its_own_files_the_systems_and_the_network(gateway):
    wanted = [("read", "server.py"), ("import", "sibling"), ("import", "sqlite3"), ("read", "/etc/hosts")]
    wanted += [("connect", gateway.port), ("load-roots", "/etc/ssl/certs/ca-certificates.crt")]
    assert [attempt(gateway, "plain", *each) for each in wanted] == ["done"] * len(wanted)
    assert attempt(gateway, "plain", "open-to-write", "sibling.py") == DENIED


@pytest.mark.parametrize(
    ("action", "name", "with_allow"),
    [
        ("read", "above/work/note", "done"),
        ("write", "above/work/new", "done"),
        ("read", "shelf/note", "done"),
        ("write", "shelf/note", DENIED),
        ("read", "outside/note", DENIED),
    ],
)
def test_it_gets_more_only_by_allow(gateway, action, name, with_allow):
    assert [attempt(gateway, each, action, gateway.top / name) for each in ("plain", "wide")] == [DENIED, with_allow]


def test_each_caller_has_a_process_and_a_folder_that_no_other_reaches(gateway):
    own, other = facts(gateway.caller, "wide", "first"), facts(gateway.other, "wide", "second")
    assert ("first" in own["words"], other["words"], own["env"]["TMPDIR"]) == (True, ["second"], own["env"]["HOME"])
    files = [Path(each["env"]["HOME"], "kept") for each in (own, other, facts(gateway.caller, "plain"))]
    for file in files:
        file.touch()
    for action in ("read", "write"):
        assert [attempt(gateway, "wide", action, file) for file in files] == ["done", DENIED, DENIED]
    assert attempt(gateway, "wide", "read", f"/proc/{other['pid']}/environ") == DENIED


def test_a_file_that_becomes_a_secret_is_closed_to_a_running_program(gateway):
    path, unconcerned = gateway.top / "above/later.secret", facts(gateway.caller, "plain")["pid"]
    assert attempt(gateway, "wide", "read", path) == "done"
    gateway.edit_trust("tools", "first", header=[{"name": "X-Other", "file": str(path)}])
    assert (attempt(gateway, "wide", "read", path), facts(gateway.caller, "plain")["pid"]) == (DENIED, unconcerned)


def test_the_run_by_tool_add_is_in_the_sandbox_too(stopped, tmp_path, monkeypatch):
    def add(name, path, *options):
        (tmp_path / "start.sh").write_text(f'#!/bin/sh\ncat "{path}" >/dev/null && exec "$@"')
        (tmp_path / "start.sh").chmod(0o700)
        return stopped.cli("tool", "add", name, *options, "--", tmp_path / "start.sh", *UNTIDY)

    (tmp_path / ".ssh").mkdir()
    for name in (".ssh/id", "note"):
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    allow = ("--allow-read", sys.prefix, "--allow-read", sys.base_prefix)
    for path in (stopped.home / "keys/admin.pem", tmp_path / ".ssh/id"):
        assert "the program ended" in add("t", path, *allow).err
    assert (
        add("t", tmp_path / "note", *allow).code == add("u", stopped.home / "keys/admin.pem", "--no-sandbox").code == 0
    )


def test_a_program_that_ends_before_it_is_written_to_is_said_to_have_ended():
    async def start():
        process = await asyncio.create_subprocess_exec("true", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        await process.wait()
        return process

    async def greet():
        transport = McpStdioTransport(start, Limits())
        with pytest.raises(Refusal) as refused:
            await anext(transport.exchange(Message("2.0", "1", "initialize"), McpSendOptions(McpSession(MODERN), str)))
        await transport.close()
        return refused.value.cause

    assert asyncio.run(greet()).startswith("the program ended")


def test_it_reads_the_environment_of_a_program_that_it_starts_and_the_editable_packages_there(tmp_path):
    """The finder has the line that setuptools writes for a project without a src/ folder."""
    venv.create(tmp_path / "env", symlinks=True)
    [site] = (tmp_path / "env").glob("lib/python*/site-packages")
    mapping = {name: str(tmp_path / "project" / name) for name in ("package", "module")}
    (site / "__editable___project_1_finder.py").write_text(f"MAPPING: dict[str, str] = {mapping!r}\n")
    command = ["/usr/bin/env", "NAME=VALUE", str(tmp_path / "env/bin/python")]
    entry = ToolServerEntry.model_construct(uid="", command=command, sha256=dict.fromkeys(command[::2]))
    names = ["env/pyvenv.cfg", "project/package/__init__.py", "project/module.py", "project/.env"]
    sandbox = ProcessSandbox(tmp_path / "home", ProtectedSecretFiles())
    assert [sandbox.lets_read(entry, tmp_path / name) for name in names] == [True, True, True, False]


def test_no_backup_is_put_where_a_program_reads(gateway):
    refused = gateway.cli("backup", gateway.top / "shelf/backup")
    assert ("the tool server wide may read" in refused.err, (gateway.top / "shelf/backup").exists()) == (True, False)
    assert gateway.cli("backup", gateway.top / "outside/backup").code == 0


@pytest.mark.parametrize(
    "options",
    [("--allow", "keys"), ("--allow-read", "data"), ("--pin", "keys/admin.pem"), ("--allow", sys.prefix)],
    ids=str,
)
def test_asking_for_what_is_protected_is_refused(gateway, options):
    with contextlib.chdir(gateway.home):
        refused = gateway.cli("tool", "add", "t", *options, "--offline", "--", *UNTIDY)
    assert (refused.code, "among the gateway's own files" in refused.err) == (1, True)


def without_landlock():
    """A seccomp filter that answers landlock_create_ruleset as a kernel without it would."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc, word = ctypes.CDLL(None), ctypes.c_long
    assert libc.prctl(38, *map(word, (1, 0, 0, 0))) == 0
    assert libc.prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_without_landlock_a_program_is_neither_added_nor_started_unless_its_entry_says_so(stopped):
    def run(*arguments):
        command = [*PROGRAM, "-C", stopped.home, *arguments]
        return subprocess.run(command, preexec_fn=without_landlock, capture_output=True, text=True, timeout=60)

    refused = run("tool", "add", "t", "--offline", "--", *UNTIDY)
    assert (refused.returncode, "it has no sandbox" in refused.stderr, "--no-sandbox" in refused.stderr) == (1, 1, 1)
    assert run("tool", "add", "open", "--no-sandbox", "--", *UNTIDY).returncode == 0
    assert stopped.cli("tool", "add", "t", "--", *UNTIDY).code == 0
    assert tomllib.loads((stopped.home / "policy/trust.toml").read_text())["tools"]["open"]["sandbox"] is False
    found = " ".join(run("doctor").stdout.split())
    assert "the sandbox of t: it has no sandbox: Landlock is not available" in found
    assert ("use Linux 6.2 or later" in found, "the sandbox of open: it is turned off" in found) == (True, True)

    caller = stopped.add_client("--group", "users")
    stopped.prepare = without_landlock
    stopped.start()
    assert [refusal_of(call_tool(caller, f"{name}.do")) for name in ("t", "open")] == ["UPSTREAM_UNAVAILABLE", None]
    assert "it has no sandbox" in stopped.cli("tool", "list").err


@pytest.mark.parametrize(("version", "is_enough"), [(2, False), (3, True)])
def test_a_landlock_that_cannot_stop_truncation_is_no_sandbox(monkeypatch, version, is_enough):
    monkeypatch.setattr(landlock, "landlock_version", lambda: version)
    assert (landlock.lack() is None) == is_enough


def test_the_profile_for_macos_denies_after_it_allows_and_holds_no_path():
    """Only its text: sandbox-exec does not run here."""
    top, keys, own = Path('/a "b"'), Path('/a "b"/keys'), Path('/a "b"/own')
    access = FileAccess(frozenset({top}), frozenset(), frozenset(), frozenset({keys}), frozenset(), own)
    _, _, profile, *rest = seatbelt.command_for(access, ["/bin/tool"])
    assert (rest[:4], rest[-1], '"b"' in profile) == (["-D", f"P0={top}", "-D", f"P1={keys}"], "/bin/tool", False)
    assert profile.index('(allow file-read* (subpath (param "P0")))') < profile.index(
        '(deny file-read* (subpath (param "P1")))'
    )
    assert "(allow file-write*" not in profile
