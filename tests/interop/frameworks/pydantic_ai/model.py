import json

from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from script import ARGUMENTS, chunks, needs_tool, price_of


async def stream(messages, _):
    parts = [part for message in messages for part in message.parts]
    turns = [part.content for part in parts if part.part_kind == "user-prompt"]
    results = [part.content for part in parts if part.part_kind == "tool-return"]
    if needs_tool(turns, results):
        yield {0: DeltaToolCall("price_of", json.dumps(ARGUMENTS))}
        return
    for chunk in chunks(turns, results):
        yield chunk


model, tools = FunctionModel(stream_function=stream), [price_of]
