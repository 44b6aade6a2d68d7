"""Every admin operation, by its path below /admin/v1."""

from typing import Any

from a2a_gateway.gate.admin import access, audit, cards, drafts, history, holds, locks, policy, store, tools, trust
from a2a_gateway.gate.admin.operation import Operation

OPERATIONS: dict[str, Operation[Any]] = {
    operation.path: operation
    for topic in (trust, policy, drafts, history, cards, tools, locks, holds, access, store, audit)
    for operation in topic.OPERATIONS
}
