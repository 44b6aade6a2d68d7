"""Checks on untrusted content. It is public API, for agents that check on their own side. No I/O."""

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.standalone import Report, TextStream, inspect

__all__ = ["Blocked", "Checks", "Finding", "Report", "TextStream", "inspect"]
