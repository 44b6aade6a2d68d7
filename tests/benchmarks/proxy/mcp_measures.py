"""MCP's `tools/call`, beside a SendMessage of the same size through the same gateway to the same process."""

from a2a_gateway.protocol import mcp
from tests.benchmarks.proxy.contestants import AGENT_PATH, Contestant, ToolContestant
from tests.benchmarks.proxy.measures import CONNECTIONS
from tests.benchmarks.proxy.report import ratios


async def tools(field):
    with field.new_firm("tools") as firm:
        firm.add_tool_server()
        callers = {f"tools/call, {each}": ToolContestant(firm, each) for each in (mcp.MODERN, mcp.WITH_HANDSHAKE[0])}
        contestants = {"SendMessage": Contestant(firm.start(), AGENT_PATH, firm.bearers)} | callers
        rounds = await field.alternate("A tool and an agent, 32 connections", contestants, CONNECTIONS)
    for name in callers:
        field.targets.at_least(f"{name}, of SendMessage's rate", ratios(rounds[name], rounds["SendMessage"], "rate"), 1)


MEASURES = (tools,)
