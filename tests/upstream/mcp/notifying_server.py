"""A server of the official SDK that notifies, logs and closes its streams. As a program it is on stdio."""

import warnings

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.events[int(last_event_id) - 1][0]
        for number, (stream_id, message) in list(enumerate(self.events, 1))[int(last_event_id) :]:
            if stream_id == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


def build():
    server = MCPServer("notifying", instructions="Be brief.", log_level="CRITICAL")
    server.runs, server.subscribed = 0, []

    async def subscribe(context, params):
        if params.uri != "note://a":
            raise MCPError(-32002, "No such resource")
        server.subscribed.append(params.uri)
        with warnings.catch_warnings(action="ignore"):
            await context.session.send_log_message("info", "subscribed")
        return types.EmptyResult()

    async def unsubscribe(_, params):
        server.subscribed = [each for each in server.subscribed if each != params.uri]
        return types.EmptyResult()

    async def set_level(*_):
        return types.EmptyResult()

    add = server._lowlevel_server.add_request_handler
    add("resources/subscribe", types.SubscribeRequestParams, subscribe)
    add("resources/unsubscribe", types.UnsubscribeRequestParams, unsubscribe)
    add("logging/setLevel", types.SetLevelRequestParams, set_level)

    @server.resource("note://a")
    def note() -> str:
        return "a note"

    @server.tool()
    async def change(context: Context) -> str:
        with warnings.catch_warnings(action="ignore"):
            await context.debug("too fine")
            await context.warning("changing")
        if context.protocol_version == "2026-07-28":
            steps = context.notify_resource_updated, context.notify_prompts_changed, context.notify_tools_changed
        else:
            session = context.session
            steps = session.send_resource_updated, session.send_prompt_list_changed, session.send_tool_list_changed
        for uri in ("note://other", "note://a"):
            await steps[0](uri)
        await steps[1]()
        await steps[2]()
        return "changed"

    @server.tool()
    async def hang_up(context: Context) -> int:
        server.runs += 1
        await context.report_progress(1)
        await context.close_sse_stream()
        await context.report_progress(2)
        return server.runs

    return server


if __name__ == "__main__":
    build().run()
