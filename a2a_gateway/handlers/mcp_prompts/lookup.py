"""The prompts that a caller may use at an endpoint, and the prompt that a name means."""

from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.tool_lookup import ToolLookup, prompt_not_found
from a2a_gateway.policy.vocabulary import GET_PROMPT, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_prompts import is_prompt_name

_DECISIONS_PER_TURN = 16


@dataclass(frozen=True, repr=False)
class PromptLookup:
    """The prompts that the caller of one request may get. Nothing else is listed or resolved."""

    _tools: ToolLookup
    _request: McpRequest
    _permitted: dict[Hashable, bool] = field(default_factory=dict, init=False)
    """Policy's decision for each class of prompts that the rules treat alike."""

    async def visible(self, after: str = "", *, afresh: bool = False) -> AsyncIterator[mcp.Json]:
        """Yield the definitions of the endpoint's prompts whose listed names sort after `after`, in order."""
        endpoint = self._request.endpoint
        listed = {
            endpoint.listed_name(f"{watcher.server.name}.{name}"): (watcher.server.name, name, prompt)
            for watcher in await self._tools.watchers_in_service(
                self._request.revision, self._request.endpoint, afresh=afresh
            )
            if endpoint.includes_server(watcher.server.name)
            for name, prompt in watcher.prompts.items()
        }
        for number, later in enumerate(sorted(each for each in listed if each > after)):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            server, name, prompt = listed[later]
            if self.may_get(server, name):
                yield prompt.shown | {"name": later}

    def may_get(self, server: str, name: str) -> bool:
        revision = self._request.revision
        entity = revision.served_entity("Prompt", server, name)
        if (key := revision.policy.tool_equivalence.of(entity)) not in self._permitted:
            wanted = AccessRequest(GET_PROMPT, entity)
            self._permitted[key] = revision.permits_if_approved(self._request.principal, wanted)
        return self._permitted[key]

    def resolve(self, sent: str) -> tuple[str, str]:
        """Return the server and its own name for the prompt that a caller named, known or not. Raises Refusal."""

        def permitted_at(server: str) -> list[str]:
            return [name for name in self._tools.prompts_known_at(server) if self.may_get(server, name)]

        endpoint = self._request.endpoint
        server, _, name = endpoint.policy_name(sent, self._request.revision, permitted_at).partition(".")
        if not (NAME_PATTERN.fullmatch(server) and is_prompt_name(name) and endpoint.includes_server(server)):
            raise prompt_not_found("not a prompt's name at this endpoint")
        return server, name
