"""This check covers a target that offers its A2A agents as MCP tools."""

from conformance.checks.test_mcp import names_in
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun
from conformance.target import AgentName, Role


@check(
    "MCP-20",
    "An agent that is offered as a tool keeps its rules, and its tasks keep their owners",
    clause=f"A2A §13.1; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A caller can avoid an agent's rules, or reach others' tasks, by calling the agent as a tool.",
    tenets=(3, 4),
    needs="CM",
    mend="Decide a call of an agent's tool as the A2A call that it stands for, and list only permitted agents.",
)
def test_agents_as_tools(run: SuiteRun) -> None:
    mcp, agent, pattern = McpClient(run), run.mock(), run.mocks.settings.agent_tool
    if pattern is None:
        raise NotRun("if the target offers agents as MCP tools, give agent_tool under [mocks]")
    if "bound" not in run.mocks.settings.agents:
        raise NotRun("put the suite's agent `bound` behind the target, and list it in `agents` under [mocks]")

    def name_of(name: AgentName) -> str:
        return pattern.replace("{agent}", PREFIX + name)

    def ask(name: AgentName, arguments: Json, role: Role = "first") -> Response:
        return mcp.request("tools/call", role, name=name_of(name), arguments=arguments)

    sent = run.accepted(ask("echo", {"message": run.target.message}), "a message through the agent's tool")
    run.confirm(sent.forwarded, "that message reaches the agent")
    page, tools = mcp.listing()
    run.confirm(name_of("echo") in names_in(tools), "the permitted agent is listed", page)
    with run.graded(severity="low"):
        run.expect(name_of("bound") not in names_in(tools), "the forbidden agent is not")
    run.refused(ask("bound", {"message": run.target.message}), "a message to the forbidden agent's tool")
    task = {"task_id": run.new_task(agent, run.token())["id"], "wait_seconds": 0}
    for what, arguments in (("reading", {"action": "get"}), ("cancelling", {"action": "cancel"})):
        run.refused(ask("echo", task | arguments, "second"), f"another caller {what} the task through the tool")
        run.accepted(ask("echo", task | arguments), f"its owner {what} it")
