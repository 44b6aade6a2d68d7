"""The gRPC transport sends a request over gRPC, and presents the answer as HTTP+JSON would, so one check fits both.

Only this module imports grpcio, which is optional.
"""

import json
import threading
from collections.abc import Iterator
from typing import Any

import grpc
import httpx

from conformance.client.credentials import ClientCertificate
from conformance.errors import CheckFailed
from conformance.protocol import protobuf
from conformance.protocol.bindings import GRPC_MESSAGE, GRPC_STATUS
from conformance.protocol.json_values import Json

# The HTTP status that google/rpc/code.proto gives each code. The others have 500.
_STATUSES = {
    "CANCELLED": 499,
    "INVALID_ARGUMENT": 400,
    "DEADLINE_EXCEEDED": 504,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "PERMISSION_DENIED": 403,
    "UNAUTHENTICATED": 401,
    "RESOURCE_EXHAUSTED": 429,
    "FAILED_PRECONDITION": 400,
    "ABORTED": 409,
    "OUT_OF_RANGE": 400,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
}
_SET_BY_GRPC = ("host", "content-length", "content-type", "content-encoding", "accept-encoding", "user-agent")
_OPTIONS = (
    # A proxy, a retry or a service config from DNS would change where a request goes, or how often.
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # A new channel would otherwise inherit the pause after an old channel's failed connection.
    ("grpc.use_local_subchannel_pool", 1),
)


class GrpcTransport(httpx.BaseTransport):
    """The gRPC transport keeps one channel to each origin. `roots` are the trusted certificates, or None for gRPC's."""

    def __init__(self, roots: bytes | None, most_bytes: int, certificate: ClientCertificate | None) -> None:
        pair = (certificate.key, certificate.chain) if certificate else ()
        self._credentials = grpc.ssl_channel_credentials(roots, *pair)
        self._options = (*_OPTIONS, ("grpc.max_receive_message_length", most_bytes))
        self._channels: dict[str, grpc.Channel] = {}

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Start the call, and wait for its first message or its status."""
        url, operation = request.url, request.url.path.rpartition("/")[2]
        host = f"[{url.host}]" if ":" in url.host else url.host
        address = f"dns:///{host}:{url.port or (443 if url.scheme == 'https' else 80)}"
        if (key := f"{url.scheme} {address}") not in self._channels:
            self._channels[key] = (
                grpc.secure_channel(address, self._credentials, self._options)
                if url.scheme == "https"
                else grpc.insecure_channel(address, self._options)
            )
        answer = _GrpcAnswer(
            self._start(self._channels[key], request), operation, request.extensions["timeout"]["read"]
        )
        first = answer.next_payload()
        if answer.is_lost:
            self._channels.pop(key).close()
            raise httpx.ConnectError(answer.call.details())
        return answer.as_response(first)

    def _start(self, channel: grpc.Channel, request: httpx.Request) -> Any:
        metadata = tuple(each for each in request.headers.multi_items() if each[0] not in _SET_BY_GRPC)
        compression = grpc.Compression.Gzip if request.headers.get("content-encoding") == "gzip" else None
        # On the wire, a unary answer is a stream of one message.
        method: Any = channel.unary_stream(request.url.path)
        try:
            return method(request.extensions[GRPC_MESSAGE], metadata=metadata, compression=compression)
        except ValueError:
            raise CheckFailed("the target gave a value that cannot be sent as gRPC metadata") from None


class _GrpcAnswer(httpx.SyncByteStream):
    """A gRPC answer reads a call's messages, and then its error, as JSON. For a stream, it is the body of events."""

    def __init__(self, call: Any, operation: str, timeout: float) -> None:
        self.call, self._operation, self._timeout = call, operation, timeout
        self._first: Json | None = None
        self._has_failed = False

    @property
    def is_lost(self) -> bool:
        """Whether the connection failed. grpcio reports that with a status of its own, which is no refusal."""
        return self._has_failed and self.call.code().name == "UNAVAILABLE" and not self.call.trailing_metadata()

    def next_payload(self) -> Json | None:
        """Return the next message or the error, or None at a clean end."""
        timer = threading.Timer(self._timeout, self.call.cancel)
        timer.start()
        try:
            return protobuf.read_result(self._operation, next(self.call))
        except StopIteration:
            return None
        except grpc.RpcError:
            if self.call.cancelled():
                raise httpx.ReadTimeout("timed out") from None
            self._has_failed, name = True, self.call.code().name
            details = protobuf.read_error_details(dict(self._trailers).get("grpc-status-details-bin", b""))
            error = {"code": _STATUSES.get(name, 500), "status": name, "message": self.call.details()}
            return {"error": error | {"details": details}}
        finally:
            timer.cancel()

    def as_response(self, first: Json | None) -> httpx.Response:
        is_stream = protobuf.is_streaming(self._operation) and not self._has_failed
        if not (is_stream or self._has_failed) and (last := self.next_payload()) is not None:
            if not self._has_failed:
                self.close()
                raise CheckFailed(f"{self._operation} is answered with more than one message")
            first = last
        metadata = [*(self.call.initial_metadata() or ()), *(() if is_stream else self._trailers)]
        # A server may repeat its initial metadata in the trailers.
        headers = [(name, value) for name, value in dict.fromkeys(map(tuple, metadata)) if isinstance(value, str)]
        name = self.call.code().name if self._has_failed else "OK"
        self._first, status = first, _STATUSES.get(name, 500) if self._has_failed else 200
        if is_stream:
            headers.append(("content-type", "text/event-stream"))
        body = self if is_stream else httpx.ByteStream(json.dumps(first).encode())
        return httpx.Response(status, headers=headers, stream=body, extensions={GRPC_STATUS: name})

    def __iter__(self) -> Iterator[bytes]:
        payload = self._first
        while payload is not None and not self.is_lost:
            yield f"data: {json.dumps(payload)}\n\n".encode()
            payload = None if self._has_failed else self.next_payload()

    def close(self) -> None:
        self.call.cancel()

    @property
    def _trailers(self) -> Any:
        return self.call.trailing_metadata() or ()
