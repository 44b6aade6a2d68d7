"""This module runs the guard on the messages of an MCP prompt, and on the values of a completion."""

from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.mcp import checked_blocks, checked_meta
from a2a_gateway.protocol.mcp_prompts import Completion, PromptResult


def check_prompt_result(inspection: ContentInspection, result: PromptResult) -> None:
    """Check a prompt's messages in place. Raises ValueError for bytes that are not base64."""
    blocks = checked_blocks(inspection, [each.content for each in result.messages], "/messages/{}/content")
    for message, block in zip(result.messages, blocks, strict=True):
        message.content = block
    result.description = inspection.clean_json(result.description, "/description")
    result.meta = checked_meta(inspection, result.meta, "")


def check_completion(inspection: ContentInspection, completion: Completion) -> None:
    """Leave out each value that would need a redaction, since a changed value would name something else."""
    values = enumerate(completion.values)
    completion.values = [each for n, each in values if not inspection.check_json(each, f"/completion/values/{n}")]
