"""The origin label says where delivered content comes from. Only the gateway may write it."""

from typing import Any, Literal

import msgspec

from a2a_gateway.guard.findings import Finding

EXTENSION = "urn:a2a-gateway:origin:v1"
"""The URI of the A2A extension, which is also the label's key in `metadata`."""
META_KEY = "a2a-gateway/origin"
"""The label's key in MCP's `_meta`."""
_RESERVED = ("urn:a2a-gateway:", "a2a-gateway/")

TrustLevel = Literal["untrusted", "unlabelled", "authenticated", "vouched", "pinned", "verified"]


class OriginLabel(msgspec.Struct, frozen=True, rename="camel"):
    """An origin label tells a receiver the source of some content, how far it is trusted, and the guard's findings."""

    source: str
    signer: str | None
    trust: TrustLevel
    findings: tuple[Finding, ...]
    decision_id: str | None

    def as_json(self) -> dict[str, Any]:
        members: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        if self.signer is None:
            del members["signer"]
        if self.decision_id is None:
            del members["decisionId"]
        return members


GATEWAY_ORIGIN = OriginLabel('Agent::"store"', None, "verified", (), None)
"""The label on the gateway's own content."""


def is_reserved(key: str) -> bool:
    return key.strip().lower().startswith(_RESERVED)


def without_labels(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    """Remove the reserved keys from metadata. This is not a finding, as honest agents echo the metadata they get."""
    if metadata and any(map(is_reserved, metadata)):
        return {key: value for key, value in metadata.items() if not is_reserved(key)} or None
    return metadata


def without_inner_labels(value: Any) -> Any:
    """Remove the reserved keys from each `_meta`, which MCP's input requests and responses have at every level."""
    if isinstance(value, list):
        return list(map(without_inner_labels, value))
    if not isinstance(value, dict):
        return value
    members = {name: without_inner_labels(member) for name, member in value.items()}
    if isinstance(meta := value.get("_meta"), dict):
        members["_meta"] = without_labels(meta) or {}
    return members
