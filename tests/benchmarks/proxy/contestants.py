"""Starting each contestant on loopback, and what is sent to it."""

import contextlib
import itertools
import json
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.demo.process import free_port
from a2a_gateway.identity.clients import hash_secret, new_secret, new_uid
from a2a_gateway.identity.dpop import NONCE_HEADER, make_proof
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.protocol import mcp
from tests.benchmarks.proxy import load
from tests.harness.agents import plain_card
from tests.harness.gateway import Gateway, wait_until

SMALL = {"text": load.prose(850)}  # With its envelope, 1 KB.
AGENT_PATH, STORE_PATH = "/agents/pricing/", "/agents/store/"
LITELLM_OFFLINE = {"LITELLM_TELEMETRY_DISABLED": "true", "LITELLM_LOG": "ERROR"} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
}


def new_record(key=load.NEW_ID):
    given = {"collection": "quotes", "key": key, "value": {"text": load.prose(200)}}
    return {"data": {"skill": "records.put", "input": given}}


class Server:
    """A program that is given a port."""

    def __init__(self, folder, name, ready_path, arguments, environment=None):
        self.port, self.process, self._log = free_port(), None, folder / f"{name}.log"
        self.url, self._ready_path = f"http://127.0.0.1:{self.port}/", ready_path
        self._arguments, self._environment = [str(each).format(port=self.port) for each in arguments], environment

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._arguments, env=self._environment, stdout=log, stderr=log)
        with httpx.Client(trust_env=False) as http:
            wait_until(lambda: self._is_ready(http), 180)
        return self

    def _is_ready(self, http):
        assert self.process.poll() is None, self._log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return http.get(self.url + self._ready_path).is_success

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def upstream_in(folder, module="upstream"):
    card_file, key = folder / "card.json", load_private_key(generate_pem(), kid="signer")
    program = [sys.executable, "-m", f"tests.benchmarks.proxy.{module}", "{port}", card_file]
    server = Server(folder, module, ".well-known/agent-card.json", program)
    server.public_jwk = json.dumps(key.public.as_jwk())
    card_file.write_text(json.dumps(sign_card(plain_card(server.url), key)))
    return server


def baseline_in(folder, upstream, runner=(sys.executable, "-m")):
    database = folder / f"{secrets.token_hex(4)}.duckdb"
    program = [*runner, "tests.benchmarks.proxy.baseline", "{port}", upstream.url, database]
    return Server(folder, "baseline", "readyz", program)


def pass_through_in(folder, upstream):
    program = [sys.executable, "-m", "tests.benchmarks.proxy.pass_through", "{port}", upstream.url]
    return Server(folder, "pass-through", "readyz", program)


def litellm_in(folder, upstream, environment_folder):
    """One worker, a master key and no database, which is its fastest setting with a login."""
    key, card = f"sk-{secrets.token_hex(16)}", {"name": "pricing", "url": upstream.url, "protocolVersion": "1.0"}
    config = {"agents": [{"agent_name": "pricing", "agent_card_params": card}], "general_settings": {"master_key": key}}
    (config_file := folder / "litellm.yaml").write_text(json.dumps(config))
    program = [environment_folder / "bin/litellm", "--config", config_file, "--host", "127.0.0.1", "--port", "{port}"]
    server = Server(folder, "litellm", "health/liveliness", program, {"HOME": str(folder)} | LITELLM_OFFLINE)
    server.login = f"Authorization: Bearer {key}\r\n"
    return server


class Firm(Gateway):
    """A gateway with its default settings. Each group of clients has five rules.

    Its clients have a rate that they never reach, so that the limit is still counted.
    """

    def __init__(self, home, upstream, clients, rules):
        super().__init__(home)
        self.add_agent(upstream, name="pricing")
        self._upstream = upstream
        self.secrets, groups = {f"c{n}": new_secret() for n in range(clients)}, rules // 5
        with (home / "policy/trust.toml").open("a") as trust:
            for number, (name, secret) in enumerate(self.secrets.items()):
                trust.write(
                    f'\n[clients.{name}]\nuid = "{new_uid()}"\ngroups = ["g{number % groups}"]\n'
                    f'secret_hash = "{hash_secret(secret)}"\nrate = 100000\n'
                )
        self.write_rules("".join(map(_five_rules, range(groups))))
        self._groups, self._logins, self._logged_in_at = groups, None, 0

    def bearers(self):
        """Each client in turn, going on from the last round."""
        if not self._logins or time.monotonic() - self._logged_in_at > 400:
            self._logged_in_at = time.monotonic()
            with ThreadPoolExecutor(8) as threads:  # Tokens that are asked for together share a sync.
                self._logins = itertools.cycle(list(threads.map(self.bearer_of, self.secrets)))
        return self._logins

    def bearer_of(self, name):
        return f"Authorization: Bearer {self._ask_for_token(name).json()['access_token']}\r\n"

    def add_default_client(self, name):
        """One with the default limits, and the rights of the others. Returns its header line. It must be running."""
        with ThreadPoolExecutor(1) as thread:  # The command line runs an event loop of its own.
            client = thread.submit(self.add_client, "--group", "g0", name=name).result()
        return f"Authorization: Bearer {client.token}\r\n"

    def add_tool_server(self):
        """The agent's process as the server `quotes`, which each group may use as it may the agent."""
        with ThreadPoolExecutor(1) as thread:  # The command line runs an event loop of its own.
            thread.submit(self.cli, "tool", "add", "quotes", self._upstream.url, "--json").result().json  # noqa: B018
        rule = 'permit (principal in Group::"g{}", action, resource in ToolServer::"quotes");\n'
        self.write_rules("".join(map(rule.format, range(self._groups))), "tools")

    def snapshot(self):
        self.cli("store", "snapshot", "--json").json  # noqa: B018

    def proofs(self, count):
        """They are signed beforehand: that is the callers' work, and the cores are shared."""
        holders = []
        for name in self.secrets:
            key, nonce = load_private_key(generate_pem()), None
            for _ in range(2):
                proof = make_proof(key, "POST", f"{self.url}/oauth/token", None, nonce, time.time())
                nonce = (answer := self._ask_for_token(name, {"DPoP": proof})).headers[NONCE_HEADER]
            holders.append((key, answer.json()["access_token"]))
        return [
            f"Authorization: DPoP {token}\r\n"
            f"DPoP: {make_proof(key, 'POST', self.url + AGENT_PATH, token, nonce, time.time())}\r\n"
            for key, token in itertools.islice(itertools.cycle(holders), count)
        ]

    def _ask_for_token(self, name, headers=None):
        form = {"grant_type": "client_credentials"}
        return self.http.post("/oauth/token", data=form, auth=(name, self.secrets[name]), headers=headers)


def _five_rules(number):
    who = f'principal in Group::"g{number}"'
    return (
        f'permit ({who}, action, resource == Agent::"pricing");\n'
        f'permit ({who}, action in Action::"write", resource == Collection::"default/quotes");\n'
        f'permit ({who}, action in Action::"read", resource == Agent::"a{number}");\n'
        f"forbid ({who}, action, resource) when {{ context.delegation_depth > 2 }};\n"
        f'forbid (principal, action, resource == Agent::"a{number}") unless {{ context.proof == "dpop" }};\n'
    )


@dataclass
class Contestant:
    server: Server | Gateway
    path: str
    logins: object = lambda: itertools.repeat("")
    part: object = lambda: SMALL

    @property
    def pid(self):
        return self.server.process.pid

    def requests(self, method="SendMessage"):
        return load.repeated(load.request(self.path, "", self.part(), method, 2 * load.NEW_ID), self.logins())

    def run(self, connections, seconds):
        return load.run(self.server.port, self.pid, self.requests(), connections, seconds)


@dataclass
class ToolContestant:
    """Callers of the tool that `Firm.add_tool_server` adds, in one revision of MCP."""

    server: Firm
    revision: str

    def requests(self):
        headers, params = f"MCP-Protocol-Version: {self.revision}\r\n", {"name": "quotes__quote", "arguments": SMALL}
        if self.revision == mcp.MODERN:
            headers += "Mcp-Method: tools/call\r\nMcp-Name: quotes__quote\r\n"
            params["_meta"] = {mcp.VERSION_KEY: mcp.MODERN, mcp.CAPABILITIES_KEY: {}}
        return load.repeated(load.rpc_request("/mcp", headers, "tools/call", params), self.server.bearers())

    def run(self, connections, seconds):
        answer = b'"text":"%s' % load.prose(60).encode()  # A refusal is a result too.
        return load.run(self.server.port, self.server.process.pid, self.requests(), connections, seconds, answer)
