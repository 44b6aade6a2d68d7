"""A gRPC channel whose calls get their tokens and proofs from a `GatewayAuth`. It needs the extra `grpc`."""

import ssl
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any

import grpc
import httpx

from a2a_gateway.client.auth import PROOF_URL, GatewayAuth
from a2a_gateway.protocol.bindings import grpc_origin

_Metadata = Iterable[tuple[str, str]]
_Start = Callable[[], Awaitable[tuple[Any, Any]]]


class AuthenticatedChannel:
    """As much of a `grpc.aio.Channel` as the SDK's stub uses. grpcio cannot add interceptors to an existing channel."""

    def __init__(
        self,
        address: str,
        channel: grpc.aio.Channel | None,
        auth: GatewayAuth,
        http: httpx.AsyncClient,
        tls: ssl.SSLContext,
    ) -> None:
        """Without a `channel`, one is opened. If the gateway's URL is https, it trusts the same CAs as `tls`."""
        self._origin, self._auth, self._http = grpc_origin(auth.gateway, address), auth, http
        options = [("grpc.max_receive_message_length", -1)]  # The gateway bounds a reply.
        if channel:
            self._channel = channel
        elif self._origin.startswith("https:"):
            self._channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(_roots_of(tls)), options)
        else:  # It is on loopback, and no proxy may see the token.
            self._channel = grpc.aio.insecure_channel(address, [*options, ("grpc.enable_http_proxy", 0)])

    def unary_unary(self, method: str, **serializers: Any) -> Callable[..., Awaitable[Any]]:
        begin = self._channel.unary_unary(method, **serializers)

        async def call(request: object, metadata: _Metadata, **options: Any) -> Any:
            async def attempt(credentials: _Metadata) -> tuple[Any, Any]:
                begun = begin(request, metadata=(*metadata, *credentials), **options)
                return begun, await begun

            return (await self._authenticated(method, attempt))[1]

        return call

    def unary_stream(self, method: str, **serializers: Any) -> Callable[..., "_AuthenticatedStream"]:
        begin = self._channel.unary_stream(method, **serializers)

        def call(request: object, metadata: _Metadata, **options: Any) -> _AuthenticatedStream:
            async def attempt(credentials: _Metadata) -> tuple[Any, Any]:
                begun = begin(request, metadata=(*metadata, *credentials), **options)
                return begun, await begun.read()

            return _AuthenticatedStream(lambda: self._authenticated(method, attempt))

        return call

    async def close(self) -> None:
        await self._channel.close(None)

    async def _authenticated(
        self, method: str, attempt: Callable[[_Metadata], Awaitable[tuple[Any, Any]]]
    ) -> tuple[Any, Any]:
        """Return a call and its first reply. The auth sees each attempt as an HTTP request, and may repeat it."""
        extensions = {PROOF_URL: self._origin + method}
        stand_in = self._http.build_request("POST", self._auth.gateway + method, extensions=extensions)
        async with aclosing(self._auth.async_auth_flow(stand_in)) as flow:
            request, outcome = await anext(flow), None
            while True:
                if request is stand_in:
                    names = [name for name in ("authorization", "dpop") if name in request.headers]
                    try:
                        outcome = await attempt([(name, request.headers[name]) for name in names])
                        status, metadata = 200, await outcome[0].initial_metadata()
                    except grpc.aio.AioRpcError as error:
                        status = 401 if error.code() is grpc.StatusCode.UNAUTHENTICATED else 400
                        outcome, failure, metadata = None, error, error.trailing_metadata()
                    headers = [(name, value) for name, value in metadata or () if isinstance(value, str)]
                    response = httpx.Response(status, headers=headers, request=request)
                else:
                    response = await self._http.send(request, auth=None)
                try:
                    request = await flow.asend(response)
                except StopAsyncIteration:
                    break
        if outcome is None:
            raise failure
        return outcome


def _roots_of(tls: ssl.SSLContext) -> bytes:
    """Return the context's CAs as PEM. Without any, grpcio would trust its own, which the caller did not choose."""
    if roots := "".join(map(ssl.DER_cert_to_PEM_cert, tls.get_ca_certs(binary_form=True))):
        return roots.encode()
    raise ValueError("`tls` lists no CA certificate for gRPC to trust; give the config a grpc_channel_factory")


class _AuthenticatedStream:
    """A streaming call that starts when it is first read."""

    def __init__(self, start: _Start) -> None:
        self._start, self._call = start, None

    async def read(self) -> Any:
        if self._call is not None:
            return await self._call.read()
        self._call, first = await self._start()
        return first
