"""One gateway on default settings, with real servers that `tool add` has added."""

import contextlib
import os
import socket
import subprocess

import pytest

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import Gateway, wait_until
from tests.interop.mcp.drivers import CALLERS, ENVIRONMENTS, HERE, SdkDriver

_PACKAGES, _BIN = HERE / "node_modules/@modelcontextprotocol", ENVIRONMENTS / "servers/bin"
_EVERYTHING = _PACKAGES / "server-everything/dist/index.js"
_OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}


@contextlib.contextmanager
def _listening(command, port, path):
    def is_up():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    environment = {"PATH": os.environ["PATH"], "PORT": str(port)} | _OFFLINE
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up, 60)
            yield f"http://127.0.0.1:{port}{path}"
        finally:
            process.kill()


def everything_over(transport, path):
    return _listening(["node", "--import", HERE / "loopback.js", _EVERYTHING, transport], free_port(), path)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A git repository with a public and a private folder."""
    folder = tmp_path_factory.mktemp("files")
    for name, text in (("docs/guide.txt", "Read me first."), ("payroll/june.txt", "Not for readers.")):
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    for arguments in (["init", "--initial-branch", "main"], ["add", "."], ["commit", "--message", "Add the guide"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    return folder


@pytest.fixture(scope="session")
def servers(files):
    """Each server's URL or command, by its name."""
    with contextlib.ExitStack() as stack:
        port = free_port()
        yield {
            "everything": ["node", _EVERYTHING, "stdio"],
            "everything-http": stack.enter_context(everything_over("streamableHttp", "/mcp")),
            "everything-sse": stack.enter_context(everything_over("sse", "/sse")),
            "filesystem": ["node", _PACKAGES / "server-filesystem/dist/index.js", files],
            "git": [_BIN / "mcp-server-git", "--repository", files],
            "time": [_BIN / "mcp-server-time", "--local-timezone", "UTC"],
            "library": stack.enter_context(_listening([_BIN / "python", HERE / "library.py", str(port)], port, "/mcp")),
        }


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, servers, files):
    """The group `staff` may use every server, apart from one tool. The server `stopped` is down."""

    def add(name, target, *options):
        where = ["--", *target] if isinstance(target, list) else [target]
        gateway.cli("tool", "add", name, "--json", *options, *where).json  # noqa: B018
        gateway.cli("grant", "staff", name, "--json").json  # noqa: B018

    with Gateway(tmp_path_factory.mktemp("home")) as gateway:
        gateway.staff = gateway.start().add_client("--group", "staff")
        with contextlib.chdir(tmp_path_factory.mktemp("work")):
            for name, target in servers.items():
                add(name, target, *(["--allow", files] if name in ("filesystem", "git") else []))
        gateway.cli("tool", "declare", "filesystem.read_text_file", "path", "--kind", "path", "--json").json  # noqa: B018
        with everything_over("streamableHttp", "/mcp") as url:
            add("stopped", url)
        gateway.apply_rules('forbid (principal, action, resource == Tool::"everything.get-env");', "forbidden")
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="session")
def staff(gateway):
    """One client for all the SDKs, so that the gateway starts each program once for them."""
    return gateway.staff


@pytest.fixture(scope="session", params=CALLERS)
def sdk(request):
    driver = SdkDriver(request.param)
    with driver.process:
        yield driver
        driver.process.kill()
