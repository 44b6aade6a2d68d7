import json

from script import ARGUMENTS, chunks, needs_tool, price_of
from strands import tool
from strands.models import Model


class ScriptedStrandsModel(Model):
    structured_output = update_config = None  # Both are abstract, and the recipe uses neither.

    def get_config(self):
        return {}

    async def stream(self, messages, *_, **__):
        blocks = [block for message in messages if message["role"] == "user" for block in message["content"]]
        turns = [block["text"] for block in blocks if "text" in block]
        results = [block["toolResult"]["content"][0]["text"] for block in blocks if "toolResult" in block]
        yield {"messageStart": {"role": "assistant"}}
        if calls_tool := needs_tool(turns, results):
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "call-1", "name": "price_of"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(ARGUMENTS)}}}}
        else:
            for chunk in chunks(turns, results):
                yield {"contentBlockDelta": {"delta": {"text": chunk}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls_tool else "end_turn"}}


model, tools = ScriptedStrandsModel(), [tool(price_of)]
