"""The label on all that is delivered. Only the gateway writes it."""

from typing import Any, Literal

import msgspec

from a2a_gateway.guard.findings import Finding

EXTENSION = "urn:a2a-gateway:origin:v1"
"""The A2A extension, and the label's key in `metadata`."""
META_KEY = "a2a-gateway/origin"
"""Its key in MCP's `_meta`."""
_RESERVED = ("urn:a2a-gateway:", "a2a-gateway/")

TrustLevel = Literal["untrusted", "unlabelled", "authenticated", "vouched", "pinned", "verified"]


class OriginLabel(msgspec.Struct, frozen=True, rename="camel"):
    source: str
    signer: str | None
    trust: TrustLevel
    findings: tuple[Finding, ...]
    decision_id: str | None

    def as_json(self) -> dict[str, Any]:
        members: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return {name: member for name, member in members.items() if member is not None}


GATEWAY_ORIGIN = OriginLabel('Agent::"store"', None, "verified", (), None)
"""Of what the gateway itself says."""


def is_reserved(key: str) -> bool:
    return key.strip().lower().startswith(_RESERVED)


def without_labels(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    """It is no finding: honest agents echo the metadata that they were sent."""
    if metadata and any(map(is_reserved, metadata)):
        return {key: value for key, value in metadata.items() if not is_reserved(key)} or None
    return metadata


def without_inner_labels(value: Any) -> Any:
    """For MCP's requests for input and their answers, which have a `_meta` at every level."""
    if isinstance(value, list):
        return list(map(without_inner_labels, value))
    if not isinstance(value, dict):
        return value
    return {
        name: (without_labels(member) or {})
        if name == "_meta" and isinstance(member, dict)
        else without_inner_labels(member)
        for name, member in value.items()
    }
