"""Every admin operation, by its path below /admin/v1."""

import asyncio
from typing import Any

from a2a_gateway.gate.admin import (
    access,
    audit,
    cards,
    corpus,
    drafts,
    history,
    holds,
    locks,
    memory,
    policy,
    store,
    timekeeping,
    tools,
    trust,
    usage,
    work,
)
from a2a_gateway.gate.admin.openapi.document import OpenApiDocument, openapi_document
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.policy.vocabulary import READ_STATUS


async def describe(errand: Errand, _: Arguments) -> OpenApiDocument:
    return await asyncio.to_thread(openapi_document, OPERATIONS.values(), errand.admin.public_url)


OPERATIONS: dict[str, Operation[Any]] = {
    operation.path: operation
    for topic in (
        trust,
        policy,
        drafts,
        history,
        cards,
        tools,
        locks,
        holds,
        access,
        store,
        usage,
        timekeeping,
        memory,
        corpus,
        work,
        audit,
    )
    for operation in topic.OPERATIONS
}
OPERATIONS["openapi.json"] = Operation(
    "GET", "openapi.json", READ_STATUS, Arguments, describe, summary="Describe this API in OpenAPI 3.1"
)
