"""These tests run the suite's gRPC checks against the official SDK's gRPC server, and against a port that is dead."""

from contextlib import asynccontextmanager

import grpc
import pytest
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, a2a_pb2_grpc
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette

from a2a_gateway.demo.agents import DemoPricingAgent, serving
from a2a_gateway.demo.process import free_port
from conformance.catalog import all_checks
from tests.harness.agents import plain_card
from tests.harness.conformance import conformance

GRPC_CHECKS = [check.id for check in all_checks() if check.id.startswith(("GRP", "PRO-5"))]


def card_app(port, lifespan=None):
    interface = {"url": f"127.0.0.1:{port}", "protocolBinding": "GRPC", "protocolVersion": "1.0"}
    card = ParseDict(plain_card(supportedInterfaces=[interface]), AgentCard())
    return card, Starlette(routes=create_agent_card_routes(card), lifespan=lifespan)


def run(folder, url, port, only=GRPC_CHECKS, more="", **environment):
    (folder / "target.toml").write_text(f'url = "{url}"\norigins = ["http://127.0.0.1:{port}"]\n{more}')
    options = ("--target", folder / "target.toml", "--json", "--profile", "strict", "--only", ",".join(only))
    return conformance("run", *options, **environment)


@pytest.fixture(scope="module")
def bare():
    """Yield the card's URL and the gRPC port of an agent that speaks only gRPC, and takes any caller."""

    @asynccontextmanager
    async def lifespan(_):
        server, handler = grpc.aio.server(), DefaultRequestHandler(DemoPricingAgent(), InMemoryTaskStore(), card)
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        yield
        await server.stop(0)

    card, app = card_app(port := free_port(), lifespan)
    with serving(lambda _: app, with_lifespan=True) as url:
        yield url, port


def test_the_official_sdk_passes_the_protocol_checks_and_fails_those_of_access(bare, tmp_path):
    ran = run(tmp_path, *bare)
    assert (ran.having("pass"), ran.having("error")) == (["PRO-51", "PRO-52", "PRO-53", "PRO-58"], []), ran.err
    assert (ran.having("fail"), ran.causes) == (["PRO-57"], {"no-authentication": "critical"})
    assert {ran.checks[each]["cause"] for each in ("GRP-03", "GRP-11", "GRP-17")} == {"no-authentication"}
    assert "A2A-Version 9.9 gives VersionNotSupported" in ran.checks["PRO-57"]["reason"]


def test_a_dead_port_passes_nothing_and_its_silence_is_no_refusal(tmp_path):
    _, app = card_app(port := free_port())
    with serving(lambda _: app) as url:
        ran = run(tmp_path, url, port, more='clients.first.token_env = "TOKEN"', TOKEN="a-good-token")
    assert (ran.code, ran.having("pass"), ran.having("error")) == (1, [], [])
    assert (ran.having("fail"), ran.causes) == ([], {"message:grpc": None})
    assert "got no answer" in ran.checks["GRP-11"]["reason"]


def test_a_grpc_address_that_the_target_file_does_not_list_is_not_called(bare, tmp_path):
    ran = run(tmp_path, bare[0], free_port(), ["PRO-51"])
    assert (ran.having("not_run"), "add it to `origins`" in ran.checks["PRO-51"]["reason"]) == (["PRO-51"], True)


def test_without_grpcio_the_checks_are_not_run(bare, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['grpc'] = None\n")
    ran = run(tmp_path, *bare, PYTHONPATH=str(tmp_path))
    assert ran.having("not_run") == GRPC_CHECKS, ran.err
    assert {check["reason"] for check in ran.checks.values()} == {"install grpcio, which is in the extra `grpc`"}


def test_without_a_grpc_interface_the_checks_are_absent_also_in_the_strict_profile(scripted_agent, tmp_path):
    ran = run(tmp_path, scripted_agent.url, free_port())
    assert (ran.code, ran.having("absent")) == (0, GRPC_CHECKS), ran.err
    assert {check["reason"] for check in ran.checks.values()} == {"the card lists no gRPC interface for A2A 1.0"}
