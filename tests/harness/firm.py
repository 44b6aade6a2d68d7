"""A small firm's gateway, with one of everything that an admin can look at."""

import contextlib

from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import message, result_of
from tests.harness.oauth import EXCHANGE, ScriptedIssuer, holding
from tests.harness.tools import ScriptedTools, definition

RULES = """\
@id("sales-may-use-agents")
permit (principal in Group::"sales", action, resource is Agent)
unless { resource == Agent::"payroll" };

@id("planner-acts-for-sales")
permit (principal == Client::"planner-bot", action == Action::"ActOnBehalf", resource == Agent::"pricing")
when { context.subject in Group::"sales" };

@id("planner-uses-pricing")
permit (principal == Client::"planner-bot", action, resource == Agent::"pricing");

@id("staff-use-the-store-and-the-crm")
permit (principal in Group::"sales", action, resource)
when { resource in Agent::"store" || resource in ToolServer::"crm" };

@id("salaries-need-a-bound-token")
forbid (principal, action, resource is Collection)
when { resource.name like "salaries*" && context.proof == "bearer" };
"""


class Firm:
    def __init__(self, gateway, stack):
        self.gateway = gateway
        gateway.write_rules(RULES, "firm")
        self.sales = gateway.add_client("--group", "sales", "--rate", "0", name="sales-bot")
        self.intern = gateway.add_client("--group", "interns", "--rate", "0", name="intern-bot")
        self.planner = gateway.add_client("--rate", "0", name="planner-bot")
        self.agents = {name: stack.enter_context(ScriptedAgent()) for name in ("pricing", "planner")}
        self.agents["planner"].script = lambda _: {"message": message("hello", role="ROLE_AGENT")}
        gateway.add_agent(self.agents["pricing"], name="pricing")
        for name, *options in (
            ("planner", "--client", "planner-bot"),
            ("web", "--untrusted"),
            ("bank", "--sensitive"),
            ("payroll",),
        ):
            gateway.add_agent(self.agents["planner"], *options, name=name)
        self.crm = stack.enter_context(ScriptedTools())
        self.crm.tools = [definition("lookup"), definition("update")]
        gateway.cli("tool", "add", "crm", self.crm.url, "--json").json  # noqa: B018
        self.issuer = stack.enter_context(ScriptedIssuer())
        (gateway.home / "secret").write_text("the-gateways-secret")
        (gateway.home / "secret").chmod(0o600)
        ways_in = ("--audience", "gateway", "--client-id", "gateway-app", "--secret-file", gateway.home / "secret")
        gateway.cli("issuer", "add", "corp", self.issuer.url, "--json", *ways_in).json  # noqa: B018
        groups = {"Sales": "sales", "Ops": "admins"}
        gateway.edit_trust("issuers", "corp", groups=groups, scopes=["read", "write", "admin"])

    def outsider(self, *groups, **claims):
        return holding(self.gateway, self.issuer.token(groups=list(groups), **claims))

    def exchange(self, caller, target):
        result_of(caller.send("planner"))
        received = self.agents["planner"].headers[-1]["Authorization"].removeprefix("Bearer ")
        return self.planner.ask_for_token(**EXCHANGE, subject_token=received, audience=target)

    def through_planner(self, caller):
        return holding(self.gateway, self.exchange(caller, "pricing").json()["access_token"])

    def tainted(self):
        caller = self.gateway.add_client("--group", "sales")
        result_of(caller.send("web"))
        return caller

    @contextlib.contextmanager
    def drafting(self, rules, name="draft"):
        """Afterwards the files, and the active revision, are as before."""
        policy = self.gateway.home / "policy"
        before = {path: path.read_bytes() for path in policy.rglob("*") if path.is_file()}
        self.gateway.write_rules(rules, name)
        try:
            yield
        finally:
            for path in [path for path in policy.rglob("*") if path.is_file()]:
                path.unlink()
            for path, content in before.items():
                path.write_bytes(content)
            self.gateway.cli("policy", "apply", "--json").json  # noqa: B018


def approval_of(response):
    return response.json()["error"]["data"][0]["metadata"]["approvalId"]
