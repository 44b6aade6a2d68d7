"""The recipes of docs/frameworks.md, run as they are written, each in its framework's environment."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import httpx

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import wait_until
from tests.test_manual import block, blocks

HERE = Path(__file__).parent
PAGE = "docs/frameworks.md"
# The folder of each framework, here and under .venv/frameworks, and its heading on the page.
TITLES = {
    "adk": "Google ADK",
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "strands": "Strands",
    "agno": "Agno",
    "crewai": "CrewAI",
    "microsoft": "Microsoft Agent Framework",
}
NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "false",  # Chroma, which CrewAI imports.
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ENABLE_INSTRUMENTATION": "false",  # Microsoft Agent Framework.
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
# One process runs all the programs, since importing a framework takes far longer than a call. They share an event
# loop too, because Agno keeps its connections in a global.
RUN_EACH = """
import asyncio, contextlib, io, json, sys, traceback
printed, runner = {}, asyncio.Runner()
for name, program in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            exec(program.replace("asyncio.run(", "run("), {"run": runner.run})
        except Exception:
            traceback.print_exc(file=out)
    printed[name] = out.getvalue().strip()
json.dump(printed, open("printed.json", "w"))
"""


def section_of(framework, prefix=""):
    return f"{PAGE}#{prefix}{TITLES[framework].lower().replace(' ', '-')}"


def packages_of(framework):
    """What the recipe's first command, `pip install`, names."""
    return shlex.split(block(section_of(framework), "sh").splitlines()[0])[2:]


def caller_of(framework):
    """The program that calls through the gateway, if the page has one."""
    return next(iter(blocks(section_of(framework, "calling-from-"), "python")), None)


class Project:
    """A user's folder with one framework's recipe. Only the ports and the agent's name at the gateway are replaced."""

    def __init__(self, framework, name, gateway, folder):
        self.framework, self.name, self.gateway, self.folder = framework, name, gateway, folder
        self.port, self._added_to = free_port(), set()
        self.bin = Path(sys.prefix) / "frameworks" / framework / "bin"
        # Nothing is inherited, so a framework finds no key or setting of whoever runs the tests.
        self.environment = NO_TELEMETRY | {
            "HOME": str(folder),
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "PYTHONPATH": f"{HERE / framework}:{HERE}",
        }
        self.write("agent.py", block(section_of(framework), "python"))
        for settings in blocks(section_of(framework), "json"):
            self.write("langgraph.json", settings)

    def localized(self, text):
        text = text.replace("8000", "{port}").replace("http://127.0.0.1:8480", self.gateway.url)
        for place in ("add {}", 'agent="{}"', "{{GATEWAY}}/agents/{}/"):
            text = text.replace(place.format("pricing"), place.format(self.name))
        return text.replace("{port}", str(self.port))

    def write(self, file, text):
        (self.folder / file).write_text(self.localized(text))

    def run(self, *command, stdin=None, **variables):
        options = {"cwd": self.folder, "env": self.environment | variables, "input": stdin}
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, done.stderr

    def printed_by(self, programs, **variables):
        self.run("python", "-c", RUN_EACH, stdin=json.dumps(programs), **variables)
        return json.loads((self.folder / "printed.json").read_text())

    def add_to(self, gateway):
        """Run the recipe's `agent add` once for each gateway, and grant the agent to `sales`."""
        if gateway not in self._added_to:
            with contextlib.chdir(self.folder):
                self.added = gateway.cli(*self._add[1:], "--json").json
            assert gateway.cli("grant", "sales", self.name).code == 0
            self._added_to.add(gateway)

    @contextlib.contextmanager
    def served(self, commands):
        """Run the last two commands, which start the server and add the agent."""
        *_, serve, self._add = map(shlex.split, self.localized(commands).splitlines())
        [self.url] = [word for word in self._add if word.startswith("http://")]
        log = self.folder / "log"

        def is_up():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/.well-known/agent-card.json", trust_env=False).is_success

        with log.open("w") as output:
            process = subprocess.Popen(serve, cwd=self.folder, env=self.environment, stdout=output, stderr=output)
        try:
            wait_until(is_up, 300)
            self.add_to(self.gateway)
            yield self
        finally:
            process.kill()
            process.wait()
        assert not (refused := self.folder / "refused-hosts").exists(), refused.read_text()
