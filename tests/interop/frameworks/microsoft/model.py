from agent_framework import (
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    ResponseStream,
)
from script import ARGUMENTS, chunks, needs_tool, price_of


class ScriptedChatClient(FunctionInvocationLayer, BaseChatClient):
    def _inner_get_response(self, *, messages, stream, **_):
        turns = [message.text for message in messages if message.role == "user"]
        results = [each.result for message in messages if message.role == "tool" for each in message.contents]

        async def updates():
            if needs_tool(turns, results):
                call = Content.from_function_call("call-1", "price_of", arguments=ARGUMENTS)
                yield ChatResponseUpdate(role="assistant", contents=[call])
                return
            for chunk in chunks(turns, results):
                yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(chunk)])

        response = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return response if stream else response.get_final_response()


model, tools = ScriptedChatClient(), [price_of]
