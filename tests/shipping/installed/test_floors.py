"""The wheel with each dependency at its floor. The last test adds the extras, so it must stay last."""

import contextlib
import json
import os
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from a2a_gateway.demo.process import free_port
from a2a_gateway.jose.keys import generate_pem, load_private_key
from tests.harness.agents import plain_card
from tests.harness.gateway import Gateway, wait_until

ROOT = Path(__file__).parents[3]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: wanted for name, wanted in PROJECT["optional-dependencies"].items() if name != "dev"}
AUTHOR = Path(__file__).with_name("author_0_3.py")
TEST_TOOLS = ("hypothesis", "requests-oauth2client")
# A few tests for each dependency. FLOOR_TESTS in the environment names others.
QUICK_TESTS = """
tests/cards/test_verify.py
tests/cli/test_commands.py::test_the_home_comes_from_the_option_then_the_variable_then_the_folder
tests/config/test_files.py
tests/edge/grpc/test_calls.py::test_every_operation_is_served_and_recorded
tests/guard/test_text.py
tests/handlers/test_mcp_endpoint.py::test_a_definition_that_cannot_be_used_is_refused_alone_and_no_ref_is_fetched
tests/handlers/test_mcp_endpoint.py::test_no_schema_makes_validation_explode
tests/jose
tests/memory_files/test_front_matter.py
tests/memory_files/test_plain_markdown.py
tests/oauth/grants/test_token_endpoint.py
tests/oauth/test_dpop.py
tests/protocol/test_grpc_binding.py
tests/search/test_embeddings.py::test_a_paraphrase_is_found_that_bm25_misses
tests/skills/records/test_records.py
tests/store/test_migration.py::test_a_store_of_format_4_opens_whole_from_each_of_its_parts
tests/telemetry/test_watched.py::test_no_secret_or_content_is_logged_or_sent
"""


def versions_in(environment):
    found = metadata.distributions(path=list(map(str, environment.root.glob("lib/*/site-packages"))))
    return {canonicalize_name(each.name): Version(each.version) for each in found}


def assert_at_floors(environment, requirements):
    floors = {}
    for wanted in map(Requirement, requirements):
        [floor] = [Version(bound.version) for bound in wanted.specifier if bound.operator == ">="]
        floors[wanted.name] = max(floor, floors.get(wanted.name, floor))
    versions = versions_in(environment)
    assert {name: versions[name] for name in floors} == floors, "a floor that cannot be installed is not tested"


def status_of(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.post(url, trust_env=False).status_code


def test_the_environment_has_exactly_the_floors_and_no_grpcio(oldest):
    assert_at_floors(oldest, PROJECT["dependencies"])
    assert "No module named 'grpc'" in oldest.run("-c", "import grpc", program="python", code=1)


def test_the_gateway_and_the_public_modules_work_beside_the_old_sdk(oldest, tmp_path):
    key, public, port = tmp_path / "signer.pem", tmp_path / "signer.json", str(free_port())
    key.write_bytes(generate_pem())
    public.write_text(json.dumps(load_private_key(key.read_bytes()).public.as_jwk()))
    with Gateway(tmp_path / "newest") as gateway, contextlib.ExitStack() as stack:
        gateway.home, gateway.program = tmp_path / "oldest", [oldest.root / "bin/a2a-gateway"]

        def run(*arguments):
            return oldest.run("-C", gateway.home, *arguments)

        run("init", "--port", str(gateway.port))
        gateway.start(**oldest.options)
        command = [oldest.root / "bin/python", AUTHOR, "serve", gateway.url, port, key]
        stack.callback(stack.enter_context(subprocess.Popen(command, **oldest.options)).kill)
        assert wait_until(lambda: status_of(f"http://127.0.0.1:{port}/"), 60) == 401

        bot = gateway.add_client("--group", "sales", name="bot")
        run("agent", "add", "pricing", f"http://127.0.0.1:{port}/", "--keys", public)
        assert gateway.cli("grant", "sales", "pricing").code == 0
        expected = f"30 EUR for {bot.uid}, less direction_override"
        assert json.loads(oldest.run(AUTHOR, "call", gateway.url, bot.secret, program="python")) == [expected] * 3
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("A2A_GATEWAY_CLIENT_SECRET", bot.secret)
            assert expected in run("call", "pricing", "A widget?", "--client", "bot")
        gateway.stop()
        assert "Traceback" not in gateway.log

        gateway.configure(server={"grpc_port": free_port()})
        [line] = oldest.run("-C", gateway.home, "serve", code=1).splitlines()
        assert line.endswith("pip install '.[grpc]'")


def test_the_old_sdk_gets_no_card_of_which_only_the_current_fields_verified(oldest):
    program = f"from a2a_gateway.client.connection import _sdk_client; _sdk_client({plain_card()}, None, None)"
    assert "CardError: the card was changed after signing" in oldest.run("-c", program, program="python", code=1)


def test_every_command_loads_or_says_what_to_install(oldest):
    load = "from a2a_gateway.cli.main import *; [build([name]) for name in COMMANDS if name != 'conformance']"
    oldest.run("-c", load, program="python")
    for command in ("demo", "conformance"):
        [line] = oldest.run(command, code=1).splitlines()
        assert "needs a2a-sdk>=1.4.1, and 0.3.26 is installed" in line
        assert line.endswith(f"pip install '.[{command}]'")


def test_the_packages_own_tests_pass_at_the_floors_of_its_extras(oldest):
    """The harness needs the current SDKs, which the extras bring. All else stays at its floor."""
    oldest.install_floors(*EXTRAS)
    tools = [f"{tool}=={metadata.version(tool)}" for tool in TEST_TOOLS]
    # Each release of grpcio-status requires the grpcio of its own number.
    oldest.uv_install(*tools, f"grpcio-status=={versions_in(oldest)['grpcio']}")
    assert_at_floors(oldest, [*PROJECT["dependencies"], *(each for wanted in EXTRAS.values() for each in wanted)])
    tests = os.environ.get("FLOOR_TESTS", QUICK_TESTS).split()
    command = [oldest.root / "bin/pytest", "-q", "--basetemp", oldest.root.parent / "tests", *tests]
    assert subprocess.run(command, **oldest.options | {"cwd": ROOT}).returncode == 0
