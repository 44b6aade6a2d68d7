"""The manual's examples are run as they are written, against the package as a user installs it."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.demo.process import free_port
from a2a_gateway.gate.analysis.cases import run_cases
from a2a_gateway.gate.analysis.warnings import warnings_of
from a2a_gateway.gate.revision import ACTIONS
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.policy.engine import Policy
from conformance.catalog import all_checks
from docs.generate import generated_files
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.paper import files_with

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NO_PROXY": "127.0.0.1"}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder, **environment):
    environment = os.environ | ENVIRONMENT | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_generated_files_are_up_to_date():
    assert [path.name for path, text in generated_files().items() if path.read_text() != text] == [], "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_rules_are_valid(page):
    for target in re.findall(r"\]\((?!https://)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for rules in blocks(page, "cedar"):
        assert Policy({page.name: rules}, ACTIONS).rules


def test_the_threat_model_names_every_check_and_no_other():
    ids, named = [check.id for check in all_checks()], set()
    for first, last in re.findall(
        r"\b([A-Z]{3}-\d\d)(?: to ([A-Z]{3}-\d\d))?", (ROOT / "docs/threat-model.md").read_text()
    ):
        named.update(ids[ids.index(first) : ids.index(last or first) + 1])
    assert named == set(ids)


@pytest.mark.skipif(not shutil.which("openssl"), reason="the example makes its key with openssl")
def test_the_card_examples_work(tmp_path):
    (tmp_path / "card.json").write_text(json.dumps(plain_card()))
    assert "covers the whole card" in run(["bash", "-ec", blocks("docs/cards.md", "sh")[0]], tmp_path)
    assert run([sys.executable, "-c", blocks("docs/cards.md", "python")[0]], tmp_path).startswith("Scripted ")


def test_the_middleware_example_works(gateway, tmp_path):
    (tmp_path / "gateway.jwks.json").write_bytes(gateway.http.get("/.well-known/jwks.json").content)
    program = f"app = None\n{blocks('docs/protecting.md', 'python')[0]}print(type(app).__name__)"
    assert run([sys.executable, "-c", program], tmp_path) == "GatewayOnly\n"


def test_the_guards_and_mcps_examples_work(stopped):
    printed = run([sys.executable, "-c", blocks("docs/content.md", "python")[0]], stopped.home)
    assert printed == "{'note': 'plain words'} ['direction_override']\nOne chunk, and another.\n"
    secret = stopped.add_client("--group", "users", name="sales-bot").secret
    client = [sys.executable, "-c", blocks("docs/mcp.md", "python")[0]]
    assert "records.get" in run(client, stopped.home, GATEWAY=stopped.start().url, A2A_GATEWAY_CLIENT_SECRET=secret)


def test_a_coding_agents_settings_and_the_memory_examples_work(stopped, tmp_path):
    home = {"A2A_GATEWAY_HOME": str(stopped.start().home), "HOME": str(tmp_path)}
    run(["bash", "-ec", blocks("docs/coding-agents.md", "sh")[0]], tmp_path, **home)
    secret = {"A2A_GATEWAY_CLIENT_SECRET": (tmp_path / ".coder.secret").read_text().strip()}
    assert "Postgres 16" in run(["bash", "-ec", blocks("docs/memory.md", "sh")[0]], tmp_path, **home | secret)

    settings = json.loads(blocks("docs/coding-agents.md", "json")[0])["mcpServers"]
    assert settings == tomllib.loads(blocks("docs/coding-agents.md", "toml")[0])["mcp_servers"]
    arguments = [
        each.replace("http://127.0.0.1:8480", stopped.url).replace("/home/me", str(tmp_path))
        for each in settings["gateway"]["args"]
    ]
    [instructions] = blocks("docs/coding-agents.md", "text")

    async def begin_a_run():
        bridge = StdioServerParameters(command=settings["gateway"]["command"], args=arguments, env=ENVIRONMENT)
        async with Client(bridge) as agent:
            tools = {tool.name for tool in (await agent.list_tools()).tools}
            assert set(re.findall(r"\b[a-z]+\.[a-z_]+", instructions)) <= tools
            return (await agent.call_tool("memory.brief", {"task": "Write a migration"})).structured_content

    assert "Postgres 16" in str(asyncio.run(begin_a_run()))


def test_the_toml_examples_are_valid():
    sharing, searching = blocks("docs/memory.md", "toml")
    assert build_revision({"policy/trust.toml": sharing}).memories.space("billing", "main").sources
    assert parse_toml("gateway.toml", searching, Settings).search.model
    assert build_revision({"policy/trust.toml": blocks("docs/taint.md", "toml")[0]}).sensitive_collections
    assert len(build_revision({"policy/trust.toml": blocks("docs/store.md", "toml")[0]}).schemas.validators) == 2
    assert parse_toml("gateway.toml", blocks("docs/operations.md", "toml")[0], Settings).tls
    assert parse_toml("gateway.toml", blocks("docs/identity.md", "toml")[0], Settings).takes_certificates


def test_the_readmes_first_five_minutes_work_as_written(tmp_path):
    """Only the port differs. A command may fail only where the README says that it is refused."""
    section = (ROOT / "README.md").read_text().partition("## The first five minutes")[2].partition("\n## ")[0]
    first, *others = re.findall(r"^```sh\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    *setting_up, serve = first.splitlines()
    home = Path(run(["bash", "-ec", "\n".join([*setting_up, "pwd"])], tmp_path).splitlines()[-1])
    url = f"http://127.0.0.1:{(port := free_port())}"
    (home / "gateway.toml").write_text((home / "gateway.toml").read_text().replace("8480", str(port)))
    script = re.sub(r"(?m)^(.*)# refused$", r"if \1 2>&1; then exit 9; fi", "".join(others))
    with (
        subprocess.Popen(serve.split(), cwd=home, env=os.environ | ENVIRONMENT, stderr=subprocess.PIPE) as gateway,
        SdkAgent() as agent,
    ):
        try:
            assert any(b"serving" in line for line in gateway.stderr)
            (tmp_path / "signer.json").write_text(agent.public_jwk)
            printed = run(["bash", "-ec", script], home, AGENT_URL=agent.url, SIGNER_KEYS=str(tmp_path / "signer.json"))
            secret = {"A2A_GATEWAY_CLIENT_SECRET": (home / "keys/sales-bot.secret").read_text().strip()}
            [ten_lines] = blocks("README.md", "python")
            helper = [sys.executable, "-c", ten_lines.replace("http://127.0.0.1:8480", url)]
            assert "echo: What" in run(helper, home, **secret)
            assert len(list(filter(None, ten_lines.splitlines()))) == 10
            run([sys.executable, "-c", blocks("docs/connecting.md", "python")[0]], home, GATEWAY=url, **secret)
            assert "echo: What does a widget cost?" in run(["a2a-gateway", "store", "export"], home)
        finally:
            gateway.terminate()
    steps = ("POLICY_DENIED", "would permit just that", '"version": 1', f"{url}/oauth/console?link=", "echo: What does")
    assert re.search(".*".join(map(re.escape, steps)), printed, re.DOTALL), printed
    assert secret["A2A_GATEWAY_CLIENT_SECRET"] not in printed


RECIPES = (ROOT / "docs/cookbook.md").read_text().split("\n## ")[1:]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda text: text.partition("\n")[0])
def test_a_recipe_passes_its_tests_and_is_needed_for_them(recipe):
    rules, tests = re.findall(r"^```\w+\n(.*?)^```", recipe, re.DOTALL | re.MULTILINE)
    files = files_with(blocks("docs/cookbook.md", "cedar")[0], tests)
    files["policy/base.cedar"] = (ROOT / "policy/starter.cedar").read_text()
    revision = build_revision(files | {"policy/recipe.cedar": rules})
    assert ({each.failure for each in run_cases(revision)}, warnings_of(revision)) == ({None}, [])
    assert any(each.failure for each in run_cases(build_revision(files)))


def test_the_example_tests_are_tests():
    starter = re.sub("(?m)^# ?", "", (ROOT / "policy/tests/examples.toml").read_text().partition("\n#\n")[2])
    for text in (starter, *blocks("docs/policy-tools.md", "toml")):
        revision = build_revision(files_with(blocks("docs/cookbook.md", "cedar")[0], text))
        assert {each.failure for each in run_cases(revision)} == {None}


def test_the_wheel_makes_a_home_and_runs_its_own_suite_away_from_the_checkout(tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"a2a_gateway"}
    for command in ("init", "policy check"):
        run([sys.executable, "-m", "a2a_gateway", "-C", tmp_path / "home", *command.split()], tmp_path / "site")
    assert {path.name for path in (tmp_path / "site/a2a_gateway/edge/console").iterdir()} >= {"static", "templates"}
    (tmp_path / "site/a2a_gateway/bundled/conformance/checks/test_discovery.py").write_text("")
    suite = [sys.executable, "-m", "a2a_gateway", "conformance"]
    assert "DSC-01" not in run([*suite, "list"], tmp_path / "site"), "it is the checkout's copy that runs"
    options = ["--self", "--only", "TOK-02", "--html", tmp_path / "report.html"]
    assert "1 pass" in run([*suite, "run", *options], tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert "TOK-02" in (tmp_path / "report.html").read_text()
