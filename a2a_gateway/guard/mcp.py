"""A tool's result and its requests for input, which are checked in place."""

import base64
from itertools import groupby
from typing import Any

import msgspec

from a2a_gateway.guard.checks import files
from a2a_gateway.guard.file_scanner import check_file
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.metadata import checked_metadata
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.model import standard_base64

_PROSE_OF_AN_ASK = ("message", "text", "systemPrompt", "title", "description")


def check_result(inspection: ContentInspection, result: mcp.ToolResult) -> None:
    """Raises ValueError for bytes that are not base64."""
    for is_text, members in groupby(enumerate(result.content), lambda pair: isinstance(pair[1], mcp.Text)):
        if is_text:
            run = {f"/content/{number}/text": block for number, block in members if isinstance(block, mcp.Text)}
            texts = inspection.text([each.text for each in run.values()], list(run))
            for block, text in zip(run.values(), texts, strict=True):
                block.text = text
    result.content = [_checked(inspection, block, f"/content/{number}") for number, block in enumerate(result.content)]
    structured = result.structured_content
    if structured is not msgspec.UNSET and (finding := inspection.whole(structured, "/structuredContent")):
        result.structured_content = msgspec.UNSET
        result.content.append(mcp.Text(inspection.notice("structuredContent", finding)))
    result.meta = _checked_meta(inspection, result.meta, "")


def checked_ask(inspection: ContentInspection, params: mcp.Json) -> mcp.Json:
    """Its prose is cleaned. It cannot be answered with anything else missing, such as its URL, so that blocks it."""
    where = "/inputRequests/*/params"
    if finding := inspection.whole(_without_prose(params), where):
        raise Blocked(msgspec.structs.replace(finding, action="blocked"))
    cleaned: mcp.Json = inspection.value(params, where)
    return cleaned


def _without_prose(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_prose, value))
    if not isinstance(value, dict):
        return value
    return {
        name: _without_prose(member)
        for name, member in value.items()
        if not (name in _PROSE_OF_AN_ASK and isinstance(member, str))
    }


def _checked_meta(inspection: ContentInspection, meta: mcp.Json | None, where: str) -> mcp.Json | None:
    checked = checked_metadata(inspection, meta, f"{where}/_meta") or {}
    return {key: value for key, value in checked.items() if not key.startswith(mcp.PROTOCOL)} or None


def _checked(inspection: ContentInspection, block: mcp.Block, where: str) -> mcp.Block:
    block.meta = _checked_meta(inspection, block.meta, where)
    finding = inspection.whole(block.annotations, f"{where}/annotations")
    if isinstance(block, mcp.ResourceLink):
        finding = finding or _check_link(inspection, block, where)
    elif not isinstance(block, mcp.Text):
        finding = finding or _check_file(inspection, block, where)
    what = "file link" if isinstance(block, mcp.ResourceLink) else "text" if isinstance(block, mcp.Text) else "file"
    return mcp.Text(inspection.notice(what, finding)) if finding else block


def _check_link(inspection: ContentInspection, link: mcp.ResourceLink, where: str) -> Finding | None:
    """Its type is not judged: a search tool's links are to web pages, which run nothing until someone follows one."""
    link.title = inspection.value(link.title, f"{where}/title")
    link.description = inspection.value(link.description, f"{where}/description")
    link.name = files.checked_name(inspection, link.name, f"{where}/name")
    labels = {"uri": link.uri, "name": link.name, "mimeType": link.mime_type}
    return inspection.whole(labels, where) or files.check_place(inspection, link.uri, f"{where}/uri")


def _check_file(inspection: ContentInspection, block: mcp.Image | mcp.Resource, where: str) -> Finding | None:
    if isinstance(block, mcp.Resource):
        file = block.resource
        media_type, uri, text, encoded = file.mime_type or "", file.uri, file.text, {"blob": file.blob}
    else:
        media_type, uri, text, encoded = block.mime_type, "", None, {"data": block.data}
    # Strictly, since decoders that skip what is not base64 would each read it their own way.
    contents = {name: base64.b64decode(standard_base64(each), validate=True) for name, each in encoded.items() if each}
    findings = [
        inspection.whole({"uri": uri, "mimeType": media_type}, where),
        files.check_type(inspection, media_type, "", f"{where}/mimeType"),
        *(check_file(inspection, each, media_type, uri, f"{where}/{name}") for name, each in contents.items()),
    ]
    if text:
        text_type = "text/markdown" if files.is_markdown(media_type, uri) else "text/plain"
        findings.append(check_file(inspection, text.encode(), text_type, "", f"{where}/text"))
    return next(filter(None, findings), None)
