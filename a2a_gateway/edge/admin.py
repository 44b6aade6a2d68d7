"""The admin API, under /admin/v1. A GET takes its arguments from the query, and a POST from a JSON body."""

import asyncio
import os
from typing import Any

import msgspec
from starlette.datastructures import Headers

from a2a_gateway import strict_json
from a2a_gateway.edge.body import read_body
from a2a_gateway.edge.exchange import HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin import access, audit, cards, holds, locks, store, tools, trust
from a2a_gateway.gate.admin.operation import AdminCall, Operation
from a2a_gateway.gate.call import Call
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import Principal
from a2a_gateway.store.export import Export

OPERATIONS: dict[str, Operation[Any]] = {
    operation.path: operation
    for topic in (trust, cards, tools, locks, holds, access, store, audit)
    for operation in topic.OPERATIONS
}

_MAX_BODY_BYTES = 128 * 1024  # The largest is a checkpoint with witnesses' signatures.
_CHUNK_BYTES = 256 * 1024


class AdminExchange(HttpExchange):
    _body = b""

    async def receive(self) -> None:
        seconds = self.services.limits.request_seconds
        self._body = await read_body(self.request, "for admin requests", _MAX_BODY_BYTES, seconds)

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        operation = OPERATIONS.get(self.request.path_params["path"])
        if operation is None:
            return super().as_call(principal, revision)
        self.require_method(operation.method)
        try:
            given = (
                dict(self.request.query_params) if operation.method == "GET" else strict_json.loads(self._body or b"{}")
            )
            arguments = msgspec.convert(given, operation.arguments, strict=operation.method == "POST")
        except (strict_json.JsonError, msgspec.ValidationError) as error:
            raise Refusal(Reason.INVALID_PARAMS, f"Invalid arguments: {str(error)[:300]}") from None
        return AdminCall(self.services.admin, principal, operation, arguments)

    async def send_reply(self, reply: object) -> None:
        if isinstance(reply, Export):
            with reply.file:
                await self._send_file(reply)
        else:
            await super().send_reply(reply)

    async def _send_file(self, export: Export) -> None:
        """The last bytes go with the end of the response: a request sent between the two would count as pipelined."""
        left = os.fstat(export.file.fileno()).st_size
        facts = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(left),
            "Export-Rows": str(export.rows),
        }
        headers = Headers(self.headers(facts)).raw
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        while left > _CHUNK_BYTES:
            await self._send(
                {
                    "type": "http.response.body",
                    "body": await asyncio.to_thread(export.file.read, _CHUNK_BYTES),
                    "more_body": True,
                }
            )
            left -= _CHUNK_BYTES
        await self._send({"type": "http.response.body", "body": export.file.read()})
