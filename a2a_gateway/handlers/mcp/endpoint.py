"""The MCP endpoints: which tools and prompts each path serves, and under which names."""

from collections.abc import Callable, Collection, Iterable
from typing import Literal

import msgspec

from a2a_gateway.config.fields import RESERVED_NAMES, STORE_AGENT
from a2a_gateway.identity.tokens import MCP_PATH, RUNS_PATH, SEARCH_ENDPOINT
from a2a_gateway.protocol import mcp_names
from a2a_gateway.revision.revision import Revision

RUN_PREFIX = RUNS_PATH.removeprefix(f"{MCP_PATH}/") + "/"
_SKILLS_OF_A_RUN = frozenset({"memory.search", "memory.get", "memory.recall"})
"""The skills that a run's model may use. Each of them honours `SkillContext.hides_confidential`."""


class McpEndpoint(msgspec.Struct, frozen=True):
    """The MCP endpoint that a request was sent to. It narrows what is served, and grants nothing.

    A policy name is `SERVER.NAME`, for a tool or a prompt, or the name of a store skill.
    """

    kind: Literal["all", "server", "set", "search", "run"] = "all"
    name: str = ""
    """The path below `/mcp`. It is empty for `/mcp`."""
    tools: frozenset[str] = frozenset()
    """The policy names in a tool set."""

    @classmethod
    def named(cls, name: str, revision: Revision) -> "McpEndpoint":
        """Return the endpoint at `/mcp/NAME`. An unknown name is a server on which the caller may use nothing."""
        if not name:
            return cls()
        if name.startswith(RUN_PREFIX):
            return cls("run", name)
        if tool_set := revision.trust.tool_sets.get(name):
            return cls("set", name, frozenset(tool_set.tools))
        return cls("search" if name == SEARCH_ENDPOINT else "server", name)

    @property
    def path(self) -> str:
        return f"{MCP_PATH}/{self.name}" if self.name else MCP_PATH

    @property
    def run_id(self) -> str:
        return self.name.removeprefix(RUN_PREFIX)

    @property
    def server(self) -> str | None:
        """The one upstream server that is served under its own names, if there is one."""
        return self.name if self.kind == "server" and self.name != STORE_AGENT else None

    def includes_server(self, server: str) -> bool:
        """Whether the server's resources, prompts and instructions are served. Other kinds have only tools."""
        return self.kind == "all" or self.server == server

    def servers(self, revision: Revision) -> Collection[str]:
        """Return the names of the servers that have a part here. A list waits for no others."""
        if self.kind == "set":
            return {tool.partition(".")[0] for tool in self.tools if "." in tool}
        return [self.name] if self.kind == "server" else revision.tool_servers.keys()

    def includes_tool(self, policy_name: str) -> bool:
        """Whether the tool or skill can be called here. `_search` reaches all of them, though it lists none."""
        if self.kind == "set":
            return policy_name in self.tools
        if self.kind not in ("server", "run"):
            return True
        server, dot, _ = policy_name.partition(".")  # An agent's tool has no dot, and belongs to no server.
        if self.kind == "run":
            return policy_name in _SKILLS_OF_A_RUN or (bool(dot) and server not in RESERVED_NAMES)
        return bool(dot) and self.name == (STORE_AGENT if server in RESERVED_NAMES else server)

    def listed_name(self, policy_name: str) -> str:
        """Return the name under which a tool or a prompt is listed here."""
        return policy_name.partition(".")[2] if self.server else mcp_names.listed_name(policy_name)

    def policy_name(self, sent: str, revision: Revision, names_at: Callable[[str], Iterable[str]]) -> str:
        """Return the policy name for a name that a caller sent, whether or not anything has that name.

        A name with a digest is looked up in `names_at(server)`, which yields the server's own names. It must yield only
        those that the caller may use, or a refusal would show which exist. A result with no dot names nothing.
        """
        if self.server:
            return f"{self.server}.{sent}"
        server, separator, own = sent.partition(mcp_names.SEPARATOR)
        if "." in sent or not separator or len(sent) > mcp_names.LONGEST:
            return sent
        if not (mcp_names.has_digest(server) or mcp_names.has_digest(own)):
            return f"{server}.{own}"
        for candidate in (each for each in revision.tool_servers if mcp_names.server_part(each) == server):
            for name in (f"{candidate}.{each}" for each in names_at(candidate)):
                if mcp_names.listed_name(name) == sent:
                    return name
        return sent
