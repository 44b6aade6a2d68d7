"""This module runs the guard on an MCP tool's result, on a resource's contents and on requests for input."""

import base64
import re
from itertools import groupby

import msgspec

from a2a_gateway.guard.checks import files
from a2a_gateway.guard.file_scanner import check_file
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.prefilter import MAX_CHARACTERS
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_resources import ReadResult
from a2a_gateway.protocol.model import standard_base64

_PROSE_MEMBERS = ("message", "text", "systemPrompt", "title", "description")
# A client may fetch or run a link with one of these schemes by itself. Any other is a name that it gives back.
_RESOURCE_NAME = re.compile(
    r"(?i)(?!(?:https?|wss?|ftps?|javascript|vbscript|data|blob):)[a-z0-9][a-z0-9+._-]*(?:[:/]|$)"
)


def check_result(inspection: ContentInspection, result: mcp.ToolResult) -> None:
    """Check a tool's result in place. Raises ValueError for bytes that are not base64."""
    if not _is_plain_prose(inspection, result.content):
        result.content = checked_blocks(inspection, result.content, "/content/{}")
    structured = result.structured_content
    if structured is not msgspec.UNSET and (finding := inspection.check_json(structured, "/structuredContent")):
        result.structured_content = msgspec.UNSET
        result.content.append(mcp.TextContent(inspection.placeholder("structuredContent", finding)))
    result.meta = checked_meta(inspection, result.meta, "")


def check_read_result(inspection: ContentInspection, result: ReadResult) -> None:
    """Check a resource in place: its text as a tool's, and its bytes as a file. Raises ValueError as above."""
    for number, contents in enumerate(result.contents):
        where, text, contents.text = f"/contents/{number}", contents.text, None
        inspection.check_ids([contents.uri], f"{where}/uri")
        if finding := _check_file(inspection, mcp.EmbeddedResource(contents), where):
            contents.mime_type, contents.blob, contents.text = (
                "text/plain",
                None,
                inspection.placeholder("file", finding),
            )
        elif text is not None:
            [contents.text] = inspection.clean_text([text], [f"{where}/text"])
    result.meta = checked_meta(inspection, result.meta, "")


def checked_blocks(inspection: ContentInspection, blocks: list[mcp.Block], place: str) -> list[mcp.Block]:
    """Return checked content blocks, with adjacent texts read as one. `place` has `{}` for a block's number."""
    for is_text, members in groupby(enumerate(blocks), lambda pair: isinstance(pair[1], mcp.TextContent)):
        if is_text:
            run = {f"{place.format(n)}/text": block for n, block in members if isinstance(block, mcp.TextContent)}
            texts = inspection.clean_text([each.text for each in run.values()], list(run))
            for block, text in zip(run.values(), texts, strict=True):
                block.text = text
    return [_checked(inspection, block, place.format(number)) for number, block in enumerate(blocks)]


def checked_ask(inspection: ContentInspection, params: mcp.Json) -> mcp.Json:
    """Return an input request with its prose redacted.

    A finding in any other member, such as its URL, raises Blocked, because the request cannot be answered without that
    member.
    """
    where = "/inputRequests/*/params"
    if finding := inspection.check_json(mcp.without_strings(params, _PROSE_MEMBERS), where):
        raise Blocked(msgspec.structs.replace(finding, action="blocked"))
    cleaned: mcp.Json = inspection.clean_json(params, where)
    return cleaned


def checked_meta(inspection: ContentInspection, meta: mcp.Json | None, where: str) -> mcp.Json | None:
    if not meta:
        return None
    checked = inspection.check_metadata(meta, f"{where}/_meta") or {}
    return {key: value for key, value in checked.items() if not key.startswith(mcp.PROTOCOL)} or None


def _is_plain_prose(inspection: ContentInspection, blocks: list[mcp.Block]) -> bool:
    """Return True if the blocks are nothing but text, in which the prefilter shows that no check can find anything."""
    prose = ""
    for block in blocks:
        if not isinstance(block, mcp.TextContent) or block.meta is not None or block.annotations:
            return False
        if len(prose) + len(block.text) > MAX_CHARACTERS:
            return False
        prose += block.text
    return inspection.is_plain(prose)


def _checked(inspection: ContentInspection, block: mcp.Block, where: str) -> mcp.Block:
    block.meta = checked_meta(inspection, block.meta, where)
    finding = inspection.check_json(block.annotations, f"{where}/annotations")
    if isinstance(block, mcp.ResourceLink):
        finding = finding or _check_link(inspection, block, where)
    elif not isinstance(block, mcp.TextContent):
        finding = finding or _check_file(inspection, block, where)
    what = (
        "file link" if isinstance(block, mcp.ResourceLink) else "text" if isinstance(block, mcp.TextContent) else "file"
    )
    return mcp.TextContent(inspection.placeholder(what, finding)) if finding else block


def _check_link(inspection: ContentInspection, link: mcp.ResourceLink, where: str) -> Finding | None:
    """Check a resource link, except for its media type: a linked web page runs nothing until someone opens it."""
    link.title = inspection.clean_json(link.title, f"{where}/title")
    link.description = inspection.clean_json(link.description, f"{where}/description")
    link.name = files.checked_name(inspection, link.name, f"{where}/name")
    labels = {"uri": link.uri, "name": link.name, "mimeType": link.mime_type}
    if (finding := inspection.check_json(labels, where)) or _RESOURCE_NAME.match(link.uri):
        return finding
    return files.check_url(inspection, link.uri, f"{where}/uri")


def _check_file(
    inspection: ContentInspection, block: mcp.ImageContent | mcp.EmbeddedResource, where: str
) -> Finding | None:
    if isinstance(block, mcp.EmbeddedResource):
        file = block.resource
        media_type, uri, text, encoded = file.mime_type or "", file.uri, file.text, {"blob": file.blob}
    else:
        media_type, uri, text, encoded = block.mime_type, "", None, {"data": block.data}
    # Decoding is strict, because decoders that skip invalid characters would each read it differently.
    contents = {name: base64.b64decode(standard_base64(each), validate=True) for name, each in encoded.items() if each}
    findings = [
        inspection.check_json({"uri": uri, "mimeType": media_type}, where),
        files.check_type(inspection, media_type, "", f"{where}/mimeType"),
        *(check_file(inspection, each, media_type, uri, f"{where}/{name}") for name, each in contents.items()),
    ]
    if text:
        text_type = "text/markdown" if files.is_markdown(media_type, uri) else "text/plain"
        findings.append(check_file(inspection, text.encode(), text_type, "", f"{where}/text"))
    return next(filter(None, findings), None)
