from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import ModelContent, Part
from script import ARGUMENTS, answer, chunks, needs_tool, price_of


class ScriptedLlm(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        parts = [part for content in llm_request.contents if content.role == "user" for part in content.parts]
        turns = [part.text for part in parts if part.text]
        results = [part.function_response.response["result"] for part in parts if part.function_response]
        if needs_tool(turns, results):
            yield LlmResponse(content=ModelContent(Part.from_function_call(name="price_of", args=ARGUMENTS)))
            return
        for chunk in chunks(turns, results) if stream else []:
            yield LlmResponse(content=ModelContent(chunk), partial=True)
        yield LlmResponse(content=ModelContent(answer(turns, results)))


model, tools = ScriptedLlm(model="scripted"), [price_of]
