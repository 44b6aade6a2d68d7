"""The metadata of A2A's objects, and MCP's `_meta`."""

from typing import Any

from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin import without_labels


def checked_metadata(
    inspection: ContentInspection, metadata: dict[str, Any] | None, where: str
) -> dict[str, Any] | None:
    metadata = without_labels(metadata)
    return inspection.members(metadata, where) if metadata else metadata
