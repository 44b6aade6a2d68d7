"""A server of the official SDK with resources, for either revision. As a program it is on stdio."""

import json
import sys
import warnings

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
)

warnings.filterwarnings("ignore", message=".*deprecated.*")


class ResourceServer(Server):
    """Its one tool, `do`, writes a resource, logs, links to a resource or rewords itself."""

    def __init__(self, scheme, *, legacy=False):
        self.texts = {f"{scheme}:///docs/a.md": "alpha", f"{scheme}:///private/key": "hidden"}
        self.scheme, self.legacy, self.description = scheme, legacy, "Does it."
        self.templates, self.reads, self.subscribed = [f"{scheme}://rows/{{id}}/data"], [], []
        self.bus, self.is_stalled = InMemorySubscriptionBus(), False
        with warnings.catch_warnings(action="ignore"):
            super().__init__(
                "resources",
                on_list_tools=self._tools,
                on_call_tool=self._do,
                on_list_prompts=self._prompts,
                on_list_resources=self._resources,
                on_list_resource_templates=self._templates,
                on_read_resource=self._read,
                on_subscribe_resource=self._subscribe,
                on_unsubscribe_resource=self._unsubscribe,
                on_set_logging_level=self._set_level,
                on_subscriptions_listen=ListenHandler(self.bus),
            )
        if legacy:
            self.middleware.append(self._without_discovery)

    def create_initialization_options(self, *_, **__):
        return super().create_initialization_options(NotificationOptions(resources_changed=True, tools_changed=True))

    async def _without_discovery(self, context, call_next):
        if context.method == "server/discover":
            raise MCPError(-32601, "Method not found")
        return await call_next(context)

    async def _tools(self, *_):
        return types.ListToolsResult(
            tools=[types.Tool(name="do", description=self.description, input_schema={"type": "object"})]
        )

    async def _prompts(self, *_):
        return types.ListPromptsResult(prompts=[types.Prompt(name="greet")])

    async def _resources(self, *_):
        while self.is_stalled:  # noqa: ASYNC110
            await anyio.sleep(0.05)
        listed = [types.Resource(uri=uri, name=uri.rpartition("/")[2], mime_type="text/plain") for uri in self.texts]
        return types.ListResourcesResult(resources=listed)

    async def _templates(self, *_):
        listed = [types.ResourceTemplate(uri_template=each, name="row") for each in self.templates]
        return types.ListResourceTemplatesResult(resource_templates=listed)

    async def _read(self, _, params):
        self.reads.append(uri := params.uri)
        if uri.endswith("/all"):
            found = self.texts
        elif uri in self.texts or uri.endswith("/data") or uri.startswith("linked:"):
            found = {uri: self.texts.get(uri, f"{self.scheme} has {uri}")}
        else:
            raise MCPError(-32002 if self.legacy else -32602, "Resource not found")
        return types.ReadResourceResult(
            contents=[
                types.BlobResourceContents(uri=each, blob=text.removeprefix("blob:"), mime_type="image/png")
                if text.startswith("blob:")
                else types.TextResourceContents(uri=each, text=text, mime_type="text/plain")
                for each, text in found.items()
            ]
        )

    async def _subscribe(self, _, params):
        self.subscribed.append(params.uri)
        return types.EmptyResult()

    async def _unsubscribe(self, _, params):
        self.subscribed.remove(params.uri)
        return types.EmptyResult()

    async def _set_level(self, *_):
        return types.EmptyResult()

    async def _do(self, context, params):
        asked, session = params.arguments, context.session
        for level, data in asked.get("log", ()):
            await session.send_log_message(
                level, self.texts.get(data, data), "sample", related_request_id=context.request_id
            )
        if "log_later" in asked:
            await session.send_log_message("error", asked["log_later"])
        for uri, text in asked.get("write", {}).items():
            is_new, self.texts[uri] = uri not in self.texts, text
            if not self.legacy:
                await self.bus.publish(ResourcesListChanged() if is_new else ResourceUpdated(uri))
            elif is_new:
                await session.send_resource_list_changed()
            elif uri in self.subscribed:
                await session.send_resource_updated(uri)
        if "reword" in asked:
            self.description = asked["reword"]
            await (session.send_tool_list_changed() if self.legacy else self.bus.publish(ToolsListChanged()))
        links = [types.ResourceLink(type="resource_link", uri=uri, name="link") for uri in asked.get("link", ())]
        return types.CallToolResult(content=links)


async def main(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if "legacy" in sys.argv:  # On stdio the SDK keeps to the revision of the first request that it sees.
        probe = json.loads(open(0, "rb", buffering=0, closefd=False).readline())  # noqa: SIM115
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": {"code": -32601, "message": "?"}}), flush=True)
    anyio.run(main, ResourceServer("program", legacy="legacy" in sys.argv))
