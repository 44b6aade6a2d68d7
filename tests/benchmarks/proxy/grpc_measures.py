"""SendMessage from gRPC callers, beside the same call from JSON-RPC callers to the same gateway and agent."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from a2a.types import a2a_pb2, a2a_pb2_grpc
from grpc import aio

from a2a_gateway.demo.process import free_port
from a2a_gateway.guard.origin_label import EXTENSION
from tests.benchmarks.proxy import load
from tests.benchmarks.proxy.contestants import AGENT_PATH, SMALL, Contestant, Firm
from tests.benchmarks.proxy.measures import CONNECTIONS
from tests.benchmarks.proxy.report import ratios, spread
from tests.benchmarks.proxy.upstream import SMALL_ANSWER

# Channels to one address would otherwise share a connection.
_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


@dataclass
class GrpcContestant:
    """The gateway's gRPC port, under the closed-loop load of `load.run`. Every answer is checked."""

    server: Firm
    port: int

    async def run(self, connections, seconds):
        async def keep_asking(stub):
            for login in logins:
                message = {"message_id": os.urandom(16).hex(), "role": a2a_pb2.ROLE_USER, "parts": [SMALL]}
                request = a2a_pb2.SendMessageRequest(tenant="pricing", message=message)
                metadata = (("authorization", login.partition(" ")[2].strip()), ("a2a-version", "1.0"))
                sent = time.perf_counter()
                task = (await stub.SendMessage(request, metadata=metadata)).task
                measured.latencies.append((now := time.perf_counter()) - sent)
                assert (task.status.state, task.artifacts[0].parts[0].text, EXTENSION in task.metadata) == (
                    a2a_pb2.TASK_STATE_COMPLETED,
                    SMALL_ANSWER,
                    True,
                )
                if now - began >= seconds:
                    break

        logins, pid, measured, stubs = self.server.bearers(), self.server.process.pid, load.Round(), []
        async with AsyncExitStack() as stack, asyncio.timeout(seconds + 120):
            for _ in range(connections):
                channel = await stack.enter_async_context(aio.insecure_channel(f"127.0.0.1:{self.port}", _OPTIONS))
                await channel.channel_ready()
                stubs.append(a2a_pb2_grpc.A2AServiceStub(channel))
            with measured.timing(pid):
                began = time.perf_counter()
                await asyncio.gather(*map(keep_asking, stubs))
        return measured


async def grpc(field):
    with field.new_firm("grpc") as firm:
        firm.configure(server={"grpc_port": (port := free_port())})
        contestants = {
            "gateway": Contestant(firm.start(), AGENT_PATH, firm.bearers),
            "gateway, gRPC": GrpcContestant(firm, port),
        }
        rounds = await field.alternate(
            "SendMessage, 32 connections, by the caller's binding", contestants, CONNECTIONS, is_brief=True
        )
    for title, figure in (("throughput", "rate"), ("CPU a call", "cpu_us")):
        print(f"gRPC's {title}, of JSON-RPC's: {spread(ratios(*reversed(rounds.values()), figure), '.2f')}")


MEASURES = (grpc,)
