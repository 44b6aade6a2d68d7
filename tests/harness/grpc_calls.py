"""Calls to a gateway's gRPC listener, by the SDK's generated stub and, for what no client would do, by raw frames."""

import contextlib
import socket
import struct
from dataclasses import dataclass

import grpc
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf import message_factory
from google.protobuf.json_format import MessageToDict, ParseDict
from google.rpc import error_details_pb2  # noqa: F401 (MessageToDict looks up the details' types.)
from grpc_status import rpc_status

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import message

SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
]


def with_grpc(gateway):
    gateway.grpc_port = free_port()
    gateway.configure(server={"grpc_port": gateway.grpc_port})
    return gateway


def open_channel(gateway, credentials=None, port=None):
    address = f"127.0.0.1:{port or gateway.grpc_port}"
    return (
        grpc.secure_channel(address, credentials, OPTIONS) if credentials else grpc.insecure_channel(address, OPTIONS)
    )


def path_of(name):
    return f"/{SERVICE.full_name}/{name}"


def request_for(name, agent, params):
    return ParseDict(
        params | {"tenant": agent}, message_factory.GetMessageClass(SERVICE.methods_by_name[name].input_type)()
    )


def metadata_of(headers):
    return [(name.lower(), value) for name, value in headers.items()]


@dataclass
class GrpcAnswer:
    replies: list
    code: str
    text: str
    details: list
    headers: dict
    """The initial metadata. `Gateway.record_of` reads it."""
    trailers: dict

    @property
    def outcome(self):
        return self.code, self.details[0]["reason"] if self.details else None

    @property
    def reply(self):
        assert self.code == "OK", self.text
        [reply] = self.replies
        return reply


def answer_to(call):
    """Wait for a stream, or for a unary call's future."""
    replies = []
    with contextlib.suppress(grpc.RpcError):
        for reply in [call.result()] if getattr(call, "is_unary", False) else call:
            replies.append(MessageToDict(reply))
    status = rpc_status.from_call(call) if call.trailing_metadata() else None
    headers, trailers = (
        {name.title(): value for name, value in each or ()}
        for each in (call.initial_metadata(), call.trailing_metadata())
    )
    return GrpcAnswer(
        replies, call.code().name, call.details(), MessageToDict(status)["details"] if status else [], headers, trailers
    )


def begin(channel, headers, agent, name, params, timeout=30):
    method, request = getattr(a2a_pb2_grpc.A2AServiceStub(channel), name), request_for(name, agent, params)
    is_unary = not SERVICE.methods_by_name[name].server_streaming
    call = (method.future if is_unary else method)(request, metadata=metadata_of(headers), timeout=timeout)
    call.is_unary = is_unary
    return call


def call(channel, headers, agent, name, params):
    return answer_to(begin(channel, headers, agent, name, params))


def send(channel, headers, agent, text="hello", **fields):
    return call(channel, headers, agent, "SendMessage", {"message": message(text, **fields)})


class RawGrpcCall(contextlib.AbstractContextManager):
    """One call on a connection of its own. It never reads a message, and sends only what the test says."""

    def __init__(self, target, headers, path):
        """`target` is a gateway, or a connected socket."""
        is_connected = isinstance(target, socket.socket)
        self.socket = target if is_connected else socket.create_connection(("127.0.0.1", target.grpc_port))
        self.socket.settimeout(20)
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "gateway", "te": "trailers"}
        fields |= {"content-type": "application/grpc"} | dict(metadata_of(headers))
        block = b"".join(b"\0" + _literal(name) + _literal(value) for name, value in fields.items())
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._frame(4, 0, 0, b"")
        self._frame(1, 4, 1, block)
        self._windows, self._input = {0: 65_535, 1: 65_535}, self.socket.makefile("rb")
        self.has_ended = False

    def __exit__(self, *_):
        self._input.close()
        self.socket.close()

    def upload(self, declared, content):
        """Send the start of a message of the declared size, within flow control, until the gateway ends the call."""
        rest = b"\0" + struct.pack(">I", declared) + content
        while rest and not self.has_ended:
            if size := min(len(rest), 16_384, *self._windows.values()):
                self._frame(0, int(size == len(rest) and declared == len(content)), 1, rest[:size])
                rest, self._windows = rest[size:], {stream: room - size for stream, room in self._windows.items()}
            else:
                self._read_frame()

    def wait_for_end(self):
        """Return whether the call got its trailers, as opposed to losing its connection."""
        with contextlib.suppress(ConnectionError):
            while not self.has_ended:
                self._read_frame()
        return self.has_ended

    def _read_frame(self):
        if len(head := self._input.read(9)) < 9:
            raise ConnectionError
        length, (kind, flags, stream) = int.from_bytes(head[:3]), struct.unpack(">BBI", head[3:])
        payload = self._input.read(length)
        if kind == 8:
            self._windows[stream] += int.from_bytes(payload)
        elif kind in (4, 6) and not flags:  # Settings and pings are acknowledged.
            self._frame(kind, 1, 0, payload if kind == 6 else b"")
        self.has_ended = kind == 3 or (kind == 1 and bool(flags & 1))

    def _frame(self, kind, flags, stream, payload):
        self.socket.sendall(len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload)


def _literal(text):
    """An HPACK string, without Huffman coding."""
    content = text.encode("latin-1")
    prefix, rest = [min(len(content), 127)], len(content) - 127
    while rest >= 0:
        prefix.append(rest % 128 + 128 * (rest >= 128))
        rest = rest // 128 or -1
    return bytes(prefix) + content
