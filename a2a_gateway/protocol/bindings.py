"""This module lists the A2A bindings and versions that the gateway speaks, to callers and to agents alike."""

from collections.abc import Iterable

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol.codec import BindingCodec
from a2a_gateway.protocol.dialect import CURRENT, JsonDialect
from a2a_gateway.protocol.jsonrpc_binding import JsonRpcCodec
from a2a_gateway.protocol.legacy_json import LEGACY_JSON
from a2a_gateway.protocol.legacy_proto import LEGACY_EITHER, LEGACY_PROTO, LEGACY_PYTHON
from a2a_gateway.protocol.operations import LEGACY_VERSION, VERSION, major_minor
from a2a_gateway.protocol.rest_binding import RestCodec

GRPC = "GRPC"  # Its codec is grpc_binding.py, which is imported only where gRPC is in use.
_CODECS: dict[str, type[BindingCodec]] = {codec.BINDING: codec for codec in (JsonRpcCodec, RestCodec)}
_LEGACY_REST = {True: LEGACY_PYTHON, False: LEGACY_PROTO, None: LEGACY_EITHER}


class A2aWireFormat(msgspec.Struct, frozen=True):
    """An A2A wire format is one binding, such as JSON-RPC, in one version of the protocol."""

    binding: str
    version: str

    def codec(self, limits: Limits, *, python_sdk: bool | None = False) -> BindingCodec:
        """Return a codec for one call over an HTTP binding."""
        return _CODECS[self.binding](self.version, self.dialect(python_sdk=python_sdk), limits)

    def dialect(self, *, python_sdk: bool | None) -> JsonDialect:
        """Return the dialect of this format's JSON, or of its ProtoJSON.

        `python_sdk` says whether the peer is the Python SDK, and is None if that is unknown. It matters only in 0.3
        over HTTP+JSON and gRPC.
        """
        if self.version != LEGACY_VERSION:
            return CURRENT
        return LEGACY_JSON if self.binding == JsonRpcCodec.BINDING else _LEGACY_REST[python_sdk]

    def __str__(self) -> str:
        return f"{self.binding} {self.version}"


# The best comes first: 0.3 lacks some fields, and lacks the most over HTTP+JSON.
WIRE_FORMATS = tuple(A2aWireFormat(binding, version) for version in (VERSION, LEGACY_VERSION) for binding in _CODECS)
GRPC_FORMATS = (A2aWireFormat(GRPC, VERSION), A2aWireFormat(GRPC, LEGACY_VERSION))


def grpc_origin(public_url: str, grpc_address: str) -> str:
    """Return the origin of the gateway's gRPC calls, which use TLS if its public URL does."""
    return f"{public_url.partition(':')[0]}://{grpc_address}"


def asked_version(named: Iterable[str]) -> str:
    """Return the version in a request's A2A-Version values. Values that differ give a version that does not exist."""
    return ",".join(sorted(set(map(major_minor, named)))) or LEGACY_VERSION
