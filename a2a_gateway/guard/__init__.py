"""The guard inspects untrusted content. The names in `__all__` are public API, for agents to use on their own side.

It does no I/O. Each check is a file in `checks/`, whose docstring says how to add one. `inspection.py` applies the
configured mode to what a check finds, and `a2a.py` and `mcp.py` walk each protocol's messages.
"""

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.public_api import Report, TextStream, inspect

__all__ = ["Blocked", "Checks", "Finding", "Report", "TextStream", "inspect"]
