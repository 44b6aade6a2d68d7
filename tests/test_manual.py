"""The manual's examples are run as they are written, against the package as a user installs it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.gate.revision import ACTIONS
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.policy.engine import Policy
from conformance.catalog import all_checks
from docs.generate import generated_files
from tests.harness.agents import SdkAgent, plain_card

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder, **environment):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"} | environment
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
    program = f"app = None\n{blocks('docs/agents.md', 'python')[0]}print(type(app).__name__)"
    assert run([sys.executable, "-c", program], tmp_path) == "GatewayOnly\n"


def test_the_guards_and_mcps_examples_work(stopped):
    printed = run([sys.executable, "-c", blocks("docs/guard.md", "python")[0]], stopped.home)
    assert printed == "{'note': 'plain words'} ['direction_override']\nOne chunk, and another.\n"
    secret = stopped.add_client("--group", "users", name="sales-bot").secret
    client = [sys.executable, "-c", blocks("docs/mcp.md", "python")[0]]
    assert "records.get" in run(client, stopped.home, GATEWAY=stopped.start().url, A2A_GATEWAY_CLIENT_SECRET=secret)


def test_the_toml_examples_are_valid():
    assert build_revision({"policy/trust.toml": blocks("docs/taint.md", "toml")[0]}).sensitive_collections
    assert len(build_revision({"policy/trust.toml": blocks("docs/store.md", "toml")[0]}).schemas.validators) == 2
    assert parse_toml("gateway.toml", blocks("docs/operations.md", "toml")[0], Settings).tls
    assert parse_toml("gateway.toml", blocks("docs/tokens.md", "toml")[0], Settings).takes_certificates


def test_the_readmes_rule_lets_the_manuals_client_in(stopped):
    (stopped.home / "policy/users.cedar").unlink()
    with SdkAgent() as agent:
        stopped.add_agent(agent, name="pricing")
        caller = stopped.add_client("--group", "sales", name="sales-bot")
        stopped.start()
        assert caller.send("pricing").status_code == 403
        stopped.apply_rules(blocks("README.md", "cedar")[0])
        client = [sys.executable, "-c", blocks("docs/calling.md", "python")[0]]
        run(client, stopped.home, GATEWAY=stopped.url, A2A_GATEWAY_CLIENT_SECRET=caller.secret)
        [ten_lines] = blocks("README.md", "python")
        helper = [sys.executable, "-c", ten_lines.replace("http://127.0.0.1:8480", stopped.url)]
        assert "echo: What" in run(helper, stopped.home, A2A_GATEWAY_CLIENT_SECRET=caller.secret)
        assert len(list(filter(None, ten_lines.splitlines()))) == 10
    found = caller.skill("records.get", collection="quotes", key="widget")
    assert found["value"] == "echo: What does a widget cost?"


def test_the_wheel_makes_a_home_and_runs_its_own_suite_away_from_the_checkout(tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"a2a_gateway"}
    for command in ("init", "policy check"):
        run([sys.executable, "-m", "a2a_gateway", "-C", tmp_path / "home", *command.split()], tmp_path / "site")
    (tmp_path / "site/a2a_gateway/bundled/conformance/checks/test_discovery.py").write_text("")
    suite = [sys.executable, "-m", "a2a_gateway", "conformance"]
    assert "DSC-01" not in run([*suite, "list"], tmp_path / "site"), "it is the checkout's copy that runs"
    options = ["--self", "--only", "TOK-02", "--html", tmp_path / "report.html"]
    assert "1 pass" in run([*suite, "run", *options], tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert "TOK-02" in (tmp_path / "report.html").read_text()
