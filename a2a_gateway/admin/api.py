"""Every admin operation, by its path below /admin/v1."""

import asyncio
from typing import Any

from a2a_gateway.admin import (
    agents,
    approvals,
    audit,
    clock,
    corpus,
    locks,
    memory,
    policy_changes,
    policy_history,
    policy_queries,
    sign_in_links,
    status,
    store,
    store_usage,
    tools,
    work,
)
from a2a_gateway.admin.openapi.document import OpenApiDocument, openapi_document
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments
from a2a_gateway.policy.vocabulary import READ_STATUS


async def describe(context: AdminContext, _: Arguments) -> OpenApiDocument:
    return await asyncio.to_thread(openapi_document, OPERATIONS.values(), context.admin.public_url)


OPERATIONS: dict[str, AdminOperation[Any]] = {
    operation.path: operation
    for topic in (
        status,
        policy_queries,
        policy_changes,
        policy_history,
        agents,
        tools,
        locks,
        approvals,
        sign_in_links,
        store,
        store_usage,
        clock,
        memory,
        corpus,
        work,
        audit,
    )
    for operation in topic.OPERATIONS
}
OPERATIONS["openapi.json"] = AdminOperation(
    "GET", "openapi.json", READ_STATUS, Arguments, describe, summary="Describe this API in OpenAPI 3.1"
)
