from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from script import ARGUMENTS, chunks, needs_tool, price_of


class ScriptedChatModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, *_, **__):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, *_, **__):
        turns, results = ([each.text for each in messages if each.type == kind] for kind in ("human", "tool"))
        if needs_tool(turns, results):
            call = {"id": "call-1", "name": "price_of", "args": ARGUMENTS}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=[call]))
        else:
            yield from (ChatGenerationChunk(message=AIMessageChunk(chunk)) for chunk in chunks(turns, results))


model, tools = ScriptedChatModel(), [price_of]
