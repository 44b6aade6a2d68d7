import json

from agno.models.base import Model
from agno.models.response import ModelResponse
from script import ARGUMENTS, chunks, needs_tool, price_of

CALL = {"id": "call-1", "type": "function", "function": {"name": "price_of", "arguments": json.dumps(ARGUMENTS)}}


class ScriptedAgnoModel(Model):
    # These are abstract, and AgentOS calls none of them.
    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

    async def ainvoke(self, messages, **_):
        first, *others = [delta async for delta in self.ainvoke_stream(messages)]
        for delta in others:
            first.content += delta.content
        return first

    async def ainvoke_stream(self, messages, **_):
        turns, results = ([each.content for each in messages if each.role == role] for role in ("user", "tool"))
        if needs_tool(turns, results):
            yield ModelResponse(role="assistant", tool_calls=[CALL])
            return
        for chunk in chunks(turns, results):
            yield ModelResponse(role="assistant", content=chunk)


model, tools = ScriptedAgnoModel(id="scripted"), [price_of]
