"""The check of the names in tool sets, against the entries of trust.toml and against what the servers offer."""

from collections.abc import Collection, Mapping

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.toml_file import problem_at
from a2a_gateway.config.trust import TRUST_FILE, TrustConfig
from a2a_gateway.errors import Problem
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_names import SEPARATOR, agent_tool_name
from a2a_gateway.skills.catalog import SKILLS


def tool_set_mistakes(trust: TrustConfig, text: str) -> list[Problem]:
    """Report each set that has a server's name, and each name in a set that no tool can have."""
    found, others = [], {*SKILLS, *map(agent_tool_name, trust.agents)}
    for name, entry in trust.tool_sets.items():
        if name in trust.tools:
            message = f"a tool server and a tool set cannot both be served at /mcp/{name}"
            found.append(problem_at(TRUST_FILE, text, ("tool_sets", name), message, "give one of them another name"))
        for tool in entry.tools:
            server, _, own = tool.partition(".")
            if tool not in others and not (server in trust.tools and mcp.TOOL_NAME.fullmatch(own)):
                known = [*others, *(f"{each}.{own or tool.rpartition(SEPARATOR)[2]}" for each in trust.tools)]
                message = f"{quoted(tool)} is not a skill, or the tool of a registered server or agent"
                fix = f"write SERVER.TOOL as policy does, or ask_AGENT.{did_you_mean(tool, known)}".removesuffix(".")
                found.append(problem_at(TRUST_FILE, text, ("tool_sets", name, "tools"), message, fix))
    return found


def unoffered_tool(tools: Collection[str], offered: Mapping[str, Collection[str]]) -> str | None:
    """Return a problem if a set names a tool that its server lacks. `offered` has the servers whose tools are known."""
    for server, _, own in (tool.partition(".") for tool in tools):
        if own and server in offered and own not in offered[server]:
            return f"{server} offers no tool {quoted(own)}.{did_you_mean(own, offered[server])}".removesuffix(".")
    return None
