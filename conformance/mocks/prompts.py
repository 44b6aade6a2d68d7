"""The prompts and the instructions of a mock tool server."""

from typing import Any

from conformance.protocol.json_values import Json


def prompt_definition(name: str, **fields: Any) -> Json:
    return {"name": name, "description": "Greets someone.", "arguments": [{"name": "who"}]} | fields


def prompt_result(text: str) -> Json:
    return {"resultType": "complete", "messages": [{"role": "user", "content": {"type": "text", "text": text}}]}


class MockPrompts:
    """Mock prompts are one server's prompts, their result and its instructions, which a check can replace."""

    def __init__(self, server: str) -> None:
        self._server = server
        self.reset()

    def reset(self) -> None:
        self.definitions = [prompt_definition("greet"), prompt_definition("wipe")]
        self.result = prompt_result("Hello.")
        self.instructions = f"These are the instructions of {self._server}."
