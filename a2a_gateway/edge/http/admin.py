"""The admin API, under /admin/v1. A GET takes its arguments from the query, and a POST from a JSON body."""

import asyncio
import os
from collections.abc import Mapping
from functools import partial

import msgspec
from starlette.datastructures import Headers

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.admin.api import OPERATIONS
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.event_stream import SseResponse
from a2a_gateway.edge.http.exchange import HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import sse
from a2a_gateway.protocol.error_details import rpc_status
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.export import ExportFile

_MAX_BODY_BYTES = 128 * 1024  # The largest is a checkpoint with witnesses' signatures.
_CHUNK_BYTES = 256 * 1024


class AdminApiExchange(HttpExchange):
    _given: object = None
    _stream: SseResponse | None = None
    """Only once an operation has reported its progress, which the caller must have asked for."""

    async def receive(self) -> None:
        limits, operation = self.services.limits, OPERATIONS.get(self.request.path_params["path"])
        takes_files = operation and operation.takes_files
        name, most = ("message_bytes", limits.message_bytes) if takes_files else ("for admin requests", _MAX_BODY_BYTES)
        body = await read_body(self.request, name, most, limits.request_seconds)
        if operation and self.request.method == "POST":
            try:
                parse = partial(strict_json.loads, max_values=limits.json_values)
                self._given = await parse_off_loop(body or b"{}", parse)
            except strict_json.JsonError as error:
                raise Refusal(Reason.INVALID_PARAMS, f"Invalid arguments: {str(error)[:300]}") from None

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        operation = OPERATIONS.get(self.request.path_params["path"])
        if operation is None:
            return super().as_call(principal, revision)
        self.require_method(operation.method)
        is_query = operation.method == "GET"
        given = dict(self.request.query_params) if is_query else self._given
        return self.services.admin.call(operation, given, as_text=is_query)

    async def send_event(self, event: object) -> None:
        self._stream = self._stream or self.new_stream()
        await self._stream.write(sse.write_event(msgspec.json.encode(event)))

    async def send_refusal(self, refusal: Refusal) -> None:
        if self._stream:
            error = {"error": rpc_status(refusal, self.decision_id)}
            await self._stream.end(sse.write_event(msgspec.json.encode(error)))
        else:
            await super().send_refusal(refusal)

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    async def send_reply(self, reply: object) -> None:
        if self._stream:
            await self._stream.end(sse.write_event(msgspec.json.encode({"result": reply})))
        elif isinstance(reply, ExportFile):
            with reply.file:
                await self.send_file(reply, {})
        else:
            await super().send_reply(reply)

    async def send_file(self, export: ExportFile, more_headers: Mapping[str, str]) -> None:
        """The last bytes go with the end of the response: a request sent between the two would count as pipelined."""
        left = os.fstat(export.file.fileno()).st_size
        facts = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(left),
            "Export-Rows": str(export.rows),
            **more_headers,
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
