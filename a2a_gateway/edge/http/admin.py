"""The admin API's route, /admin/v1. A GET takes its arguments from the query, and a POST from a JSON body."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import partial

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.admin.api import OPERATIONS, AdminApi
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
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
    """A request to the admin API. The response is JSON, a file, or a stream if the caller asked for progress."""

    _body: object = None

    def __init__(self, admin: AdminApi, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._admin = admin

    async def receive(self) -> None:
        limits, operation = self.limits, OPERATIONS.get(self.request.path_params["path"])
        takes_files = operation and operation.takes_files
        name, most = ("message_bytes", limits.message_bytes) if takes_files else ("for admin requests", _MAX_BODY_BYTES)
        body = await read_body(self.request, name, most, limits.request_seconds)
        if operation and self.request.method == "POST":
            try:
                parse = partial(strict_json.loads, max_values=limits.json_values)
                self._body = await parse_off_loop(body or b"{}", parse)
            except strict_json.JsonError as error:
                raise Refusal(Reason.INVALID_PARAMS, f"Invalid arguments: {str(error)[:300]}") from None

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        operation = OPERATIONS.get(self.request.path_params["path"])
        if operation is None:
            return super().as_call(principal, revision)
        self.require_method(operation.method)
        is_query = operation.method == "GET"
        given = dict(self.request.query_params) if is_query else self._body
        return self._admin.call(operation, given, as_text=is_query)

    async def send_events(self, events: Sequence[object]) -> None:
        self.open_stream()
        await super().send_events(events)

    async def send_refusal(self, refusal: Refusal) -> None:
        if self._stream:
            error = {"error": rpc_status(refusal, self.decision_id)}
            await self._stream.end(sse.write_event(self.encode(error)))
        else:
            await super().send_refusal(refusal)

    async def send_reply(self, reply: object) -> None:
        if self._stream:
            await self._stream.end(sse.write_event(self.encode({"result": reply})))
        elif isinstance(reply, ExportFile):
            with reply.file:
                await self.send_file(reply, {})
        else:
            await super().send_reply(reply)

    async def send_file(self, export: ExportFile, more_headers: Mapping[str, str]) -> None:
        """Send a file. Its last bytes end the response, or the caller's next request could count as pipelined."""
        left = os.fstat(export.file.fileno()).st_size
        own = {"Content-Type": "application/octet-stream", "Content-Length": str(left), "Export-Rows": str(export.rows)}
        headers = Headers(self.headers({**own, **more_headers})).raw
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        while left > _CHUNK_BYTES:
            chunk = await asyncio.to_thread(export.file.read, _CHUNK_BYTES)
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
            left -= _CHUNK_BYTES
        await self._send({"type": "http.response.body", "body": export.file.read()})
