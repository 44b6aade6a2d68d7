"""A tool's result, which is checked in place."""

from itertools import groupby

import msgspec

from a2a_gateway.guard import files
from a2a_gateway.guard.file_text import checked_bytes
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.origin import without_labels
from a2a_gateway.protocol import mcp


def check_result(inspection: Inspection, result: mcp.ToolResult) -> None:
    """Raises ValueError for bytes that are not base64."""
    for is_text, members in groupby(enumerate(result.content), lambda pair: isinstance(pair[1], mcp.Text)):
        if is_text:
            run = {f"/content/{number}/text": block for number, block in members if isinstance(block, mcp.Text)}
            texts = inspection.text([each.text for each in run.values()], list(run))
            for block, text in zip(run.values(), texts, strict=True):
                block.text = text
    result.content = [_checked(inspection, block, f"/content/{number}") for number, block in enumerate(result.content)]
    if result.structured_content is not msgspec.UNSET:
        result.structured_content = inspection.value(result.structured_content, "/structuredContent")
    result.meta = checked_meta(inspection, result.meta, "")


def checked_meta(inspection: Inspection, meta: mcp.Json | None, where: str) -> mcp.Json | None:
    cleaned = without_labels(inspection.value(without_labels(meta), f"{where}/_meta")) or {}
    return {key: value for key, value in cleaned.items() if not key.startswith(mcp.PROTOCOL)} or None


def _checked(inspection: Inspection, block: mcp.Block, where: str) -> mcp.Block:
    block.meta = checked_meta(inspection, block.meta, where)
    block.annotations = inspection.value(block.annotations, f"{where}/annotations")
    if isinstance(block, mcp.Text):
        return block
    file = block.resource if isinstance(block, mcp.Resource) else block
    media_type = file.mime_type or ""
    if media_type and files.is_type_refused(inspection, media_type, f"{where}/mimeType"):
        return mcp.Text("[redacted part]")
    for name in file.__struct_fields__:
        if isinstance(value := getattr(file, name), str):
            if name in ("data", "blob"):
                setattr(file, name, checked_bytes(inspection, value, media_type, f"{where}/{name}"))
            else:
                setattr(file, name, inspection.value(value, f"{where}/{name}"))
    if isinstance(block, mcp.ResourceLink):
        block.name = files.checked_name(inspection, block.name, f"{where}/name")
        if files.is_place_refused(inspection, block.uri, f"{where}/uri"):
            return mcp.Text("[redacted file link]")
    return block
