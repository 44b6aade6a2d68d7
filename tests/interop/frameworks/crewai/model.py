import json
import re

from crewai import BaseLLM
from crewai.tools import tool
from script import ARGUMENTS, answer, needs_tool, price_of


class ScriptedCrewLlm(BaseLLM):
    def call(self, messages, *_, **__):
        """CrewAI wraps each turn in its own prompt. An agent that is offered a remote agent delegates to it."""
        prompt = "\n".join(message["content"] for message in messages)
        turns, results = re.findall(r"Current Task: (.*)", prompt), re.findall(r"Observation: (.* €)", prompt)
        if remote := re.search(r"http://\S+/agent-card\.json", prompt):
            return json.dumps({"a2a_ids": [remote[0]], "message": turns[-1], "is_a2a": True})
        if needs_tool(turns, results):
            return f"Thought: I need the price.\nAction: price_of\nAction Input: {json.dumps(ARGUMENTS)}"
        return f"Final Answer: {answer(turns, results)}"

    async def acall(self, messages, *_, **__):
        return self.call(messages)


model, tools = ScriptedCrewLlm(model="scripted"), [tool(price_of)]
