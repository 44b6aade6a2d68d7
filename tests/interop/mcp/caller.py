"""The official Python SDK as a caller: python caller.py 1|2, by the major version that is installed.

It reads commands and writes their outcomes, one JSON value a line. drivers.py describes them.
"""

import asyncio
import contextlib
import json
import sys
import warnings

import mcp
from mcp import types

RpcError = mcp.McpError if sys.argv[1] == "1" else mcp.MCPError


def as_json(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Connection:
    """What the two versions share. `client` has the methods, under the same names in both."""

    def __init__(self, stack):
        self.stack, self.received = stack, []

    async def on_message(self, message):
        if not isinstance(message, Exception):
            self.received.append(as_json(getattr(message, "root", message)))

    async def notifications(self):
        return self.received

    async def request(self, method, params):
        client, name, arguments = self.client, params.get("name"), params.get("arguments")
        lists = {
            "tools/list": client.list_tools,
            "prompts/list": client.list_prompts,
            "resources/list": client.list_resources,
            "resources/templates/list": client.list_resource_templates,
        }
        if method in lists:
            return as_json(await lists[method](**params))
        if method == "tools/call":
            return as_json(await client.call_tool(name, arguments, progress_callback=self._on_progress))
        if method == "prompts/get":
            return as_json(await client.get_prompt(name, arguments))
        if method == "resources/read":
            return as_json(await client.read_resource(params["uri"]))
        asked = types.CompleteRequestParams.model_validate(params)
        return as_json(await client.complete(asked.ref, params["argument"]))

    async def _on_progress(self, progress, total, message):
        self.received.append({"method": "progress", "params": {"progress": progress, "total": total}})

    async def want_logs(self):
        await self.client.set_logging_level("info")

    async def watch(self, uri):
        await self.client.subscribe_resource(uri)


class Version1(Connection):
    async def open(self, target, login):
        import httpx
        from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        if isinstance(target, list):
            transport = mcp.stdio_client(mcp.StdioServerParameters(command=target[0], args=target[1:]))
        elif target.endswith("/sse"):
            transport = sse_client(target)
        else:
            auth = login and ClientCredentialsOAuthProvider(target, _TokenStorage(), **login)
            http = await self.stack.enter_async_context(httpx.AsyncClient(auth=auth, timeout=60))
            transport = streamable_http_client(target, http_client=http)
        read, write, *_ = await self.stack.enter_async_context(transport)
        self.client = await self.stack.enter_async_context(
            mcp.ClientSession(read, write, message_handler=self.on_message)
        )
        greeting = await self.client.initialize()
        return {"revision": greeting.protocolVersion, "instructions": greeting.instructions}


class _TokenStorage:
    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return None


class Version2(Connection):
    async def open(self, target, login):
        from mcp.client.oauth import ClientCredentialsAuth
        from mcp.client.sse import sse_client

        options = {"auth": ClientCredentialsAuth(target, scopes=[], **login)} if login else {}
        if isinstance(target, list):
            target = mcp.StdioServerParameters(command=target[0], args=target[1:])
        elif target.endswith("/sse"):
            target = sse_client(target)
        client = mcp.Client(target, message_handler=self.on_message, log_level="info", **options)
        self.client = await self.stack.enter_async_context(client)
        return {"revision": client.protocol_version, "instructions": client.instructions}

    async def want_logs(self):
        """In the modern revision each request names the level."""
        if self.client.protocol_version < "2026-07-28":
            await super().want_logs()

    async def watch(self, uri):
        changes = {f"{kind}_list_changed": True for kind in ("tools", "prompts", "resources")}
        await self.stack.enter_async_context(self.client.listen(resource_subscriptions=[uri], **changes))


async def next_command():
    line = await asyncio.to_thread(sys.stdin.readline)
    return json.loads(line) if line else ["close"]


async def serve(connection, opening):
    """Any exception but the SDK's own for a JSON-RPC error ends this process, and so fails the test."""
    name, *arguments = opening
    while name != "close":
        try:
            outcome = {"result": await getattr(connection, name)(*arguments)}
        except RpcError as error:
            outcome = {"error": as_json(error.error)}
        print(json.dumps(outcome), flush=True)
        name, *arguments = await next_command()


async def main():
    while (opening := await next_command()) != ["close"]:
        async with contextlib.AsyncExitStack() as stack:
            await serve({"1": Version1, "2": Version2}[sys.argv[1]](stack), opening)
        print('{"result": null}', flush=True)


warnings.simplefilter("ignore")  # Logging is deprecated in the modern revision, and still in use.
asyncio.run(main())
