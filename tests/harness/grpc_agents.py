"""Agents that speak only gRPC. Each serves its card over HTTP, on another port."""

import asyncio
import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.request_handlers.grpc_handler import GrpcHandler
from a2a.server.routes import create_agent_card_routes
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf import message_factory
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from a2a_gateway.demo.process import free_port
from tests.harness.agents import EVERY_CAPABILITY, ScriptedAgent, SdkAgent

_METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


@functools.cache
def _servers_loop():
    """The event loop of every SDK agent's gRPC server."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _servers_loop()).result(30)


class GrpcSdkAgent(SdkAgent):
    """The official SDK's gRPC server, in one version of the protocol."""

    def __init__(self, version="1.0"):
        super().__init__("GRPC", version)
        self.address = f"127.0.0.1:{free_port()}"

    def make_app(self, url):
        card, handler = self.make_handler(self.address)

        async def serve():
            server = grpc.aio.server()
            if self.version == "0.3":
                a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)
            else:
                a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
            server.add_insecure_port(self.address)
            await server.start()
            return server

        server = _run(serve())
        # The loop outlives the agent. A task of the SDK's that is left to the garbage collector can deadlock it.
        self._running.callback(lambda: _run(handler.aclose()))
        self._running.callback(lambda: _run(handler.aclose()))  # The loop outlives the agent, so its tasks must end.
        self._running.callback(lambda: _run(server.stop(None)))
        return Starlette(routes=create_agent_card_routes(card))


class ScriptedGrpcAgent(ScriptedAgent, grpc.GenericRpcHandler):
    """Notes the calls that reach it, and answers as `script` says: with ProtoJSON or bytes, or a generator of those."""

    def __init__(self, credentials=None, host="127.0.0.1"):
        super().__init__()
        self.credentials, self.host, self.port = credentials, host, free_port()

    def start(self):
        super().start()
        self.publish_interface(f"{self.host}:{self.port}")
        self.start_grpc()
        self._running.callback(self.stop_grpc)
        return self

    def publish_interface(self, address, *others, **fields):
        interface = {"url": address, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "north"}
        self.publish(supportedInterfaces=[interface, *others], **{"capabilities": EVERY_CAPABILITY} | fields)

    def start_grpc(self, *options):
        self._server = grpc.server(ThreadPoolExecutor(8), [self], options=options)
        address = f"{self.host}:{self.port}"
        if self.credentials:
            self._server.add_secure_port(address, self.credentials)
        else:
            self._server.add_insecure_port(address)
        self._server.start()

    def stop_grpc(self):
        self._server.stop(None).wait(20)

    def service(self, details):
        method = _METHODS[details.method.rpartition("/")[2]]
        request_type, reply_type = map(message_factory.GetMessageClass, (method.input_type, method.output_type))

        def serve(content, context):
            call = SimpleNamespace(
                method=method.name,
                params=MessageToDict(request_type.FromString(content)),
                metadata=dict(context.invocation_metadata()),
                peer=context.peer(),
                context=context,
                ended=threading.Event(),
            )
            context.add_callback(call.ended.set)
            self.calls.append(call)
            answer = self.script(call)
            for reply in answer if inspect.isgenerator(answer) else [answer]:
                yield reply if isinstance(reply, bytes) else ParseDict(reply, reply_type()).SerializeToString()

        return grpc.unary_stream_rpc_method_handler(serve)
