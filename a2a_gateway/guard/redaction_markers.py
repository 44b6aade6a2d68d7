"""Markers stand in a reply for the content that the guard removed.

Each has a tag that is made with the gateway's key, so a marker that is sent back can be told from text that only looks
like one.
"""

from a2a_gateway.guard.findings import Finding, TextMatch

TAG_CHARACTERS = 16
RETURNED = "redaction_marker"
"""The kind of finding for a genuine marker in a request."""


def redacted(match: TextMatch, tag: str) -> str:
    marker = f"[redacted {match.kind} tag:{tag}]"
    return f"{marker} {match.replacement}" if match.check == "foreign_images" else marker


def withheld(what: str, finding: Finding, tag: str) -> str:
    return f"[withheld {what}: the gateway's check {finding.check} found {finding.kind}. tag:{tag}]"
