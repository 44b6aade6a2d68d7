"""This module defines MCP's messages for prompts and for completion."""

from typing import Literal

import msgspec

from a2a_gateway.protocol.mcp import Block, Json

_MAX_NAME_CHARACTERS = 128
MAX_COMPLETIONS = 100
"""The most values that MCP allows in one completion."""


def is_prompt_name(name: str) -> bool:
    """Return whether a prompt can be served under this name. Unlike a tool's, it may have spaces and any letters."""
    return 0 < len(name) <= _MAX_NAME_CHARACTERS and name.isprintable()


class PromptArgument(msgspec.Struct, omit_defaults=True):
    """A prompt argument is one named text that a prompt takes."""

    name: str
    title: str | None = None
    description: str | None = None
    required: bool | None = None


class Prompt(msgspec.Struct, omit_defaults=True):
    """A prompt's definition, without icons and `_meta`, which would make a client load or do something unreviewed."""

    name: str
    title: str | None = None
    description: str | None = None
    arguments: list[PromptArgument] | None = None


class GetPromptParams(msgspec.Struct, rename="camel"):
    """The parameters of an MCP `prompts/get` request."""

    name: str
    arguments: dict[str, str] | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None


class PromptMessage(msgspec.Struct):
    """A prompt message is one turn of the conversation that a prompt expands to."""

    role: Literal["user", "assistant"]
    content: Block


class PromptResult(msgspec.Struct, omit_defaults=True):
    """A prompt result is the final result of an MCP `prompts/get` request."""

    messages: list[PromptMessage]
    description: str | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


class PromptReference(msgspec.Struct, tag_field="type", tag="ref/prompt"):
    """A reference to the prompt whose argument is to be completed."""

    name: str


class TemplateReference(msgspec.Struct, tag_field="type", tag="ref/resource"):
    """A reference to the resource template whose variable is to be completed."""

    uri: str


class CompletedArgument(msgspec.Struct):
    """The argument to complete, with what has been typed of it."""

    name: str
    value: str


class CompletionContext(msgspec.Struct, omit_defaults=True):
    """The completion context has the arguments that are already filled in."""

    arguments: dict[str, str] | None = None


class CompleteParams(msgspec.Struct, omit_defaults=True):
    """The parameters of an MCP `completion/complete` request."""

    ref: PromptReference | TemplateReference
    argument: CompletedArgument
    context: CompletionContext | None = None


class Completion(msgspec.Struct, rename="camel", omit_defaults=True):
    """A completion has the values that a server suggests for an argument."""

    values: list[str]
    total: int | None = None
    has_more: bool | None = None


class CompleteResult(msgspec.Struct):
    """The result of an MCP `completion/complete` request."""

    completion: Completion
