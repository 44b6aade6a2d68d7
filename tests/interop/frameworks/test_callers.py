"""Each framework's own A2A client, calling every framework's agent through the gateway."""

import functools
from itertools import product

import pytest

from tests.harness.agents import SdkAgent
from tests.interop.frameworks.recipes import TITLES, caller_of
from tests.interop.frameworks.script import answer

CALLERS = [framework for framework in TITLES if caller_of(framework)]
ANSWER = answer(["What does a widget cost?"])
UNREADABLE = ("agno", "microsoft")


@pytest.fixture(scope="module")
def printed_by(project_of, sales_bot):
    @functools.cache
    def run(caller):
        programs = {agent: project_of(agent).localized(caller_of(caller)) for agent in TITLES}
        return project_of(caller).printed_by(programs, A2A_GATEWAY_CLIENT_SECRET=sales_bot.secret)

    return run


@pytest.mark.parametrize(("caller", "agent"), [pair for pair in product(CALLERS, TITLES) if pair != UNREADABLE])
def test_a_caller_prints_the_whole_answer(printed_by, caller, agent):
    assert printed_by(caller)[agent] == ANSWER


def test_agnos_client_reads_no_artifact_even_without_the_gateway(printed_by, project_of):
    caller, agent = UNREADABLE
    assert printed_by(caller)[agent] == ""
    program = """
import asyncio
from agno.client.a2a import A2AClient
reply = asyncio.run(A2AClient(URL, protocol="json-rpc").send_message("How much?"))
print(reply.status, len(reply.artifacts), repr(reply.content))
"""
    with SdkAgent("JSONRPC", "0.3") as echo:  # It too answers in an artifact, and speaks the version that Agno does.
        printed = project_of(caller).printed_by({"direct": program.replace("URL", repr(echo.url))})
    assert printed == {"direct": "completed 1 ''"}


def test_pydantic_ais_client_reads_only_its_own_server_even_without_the_gateway(project_of):
    program = """
import asyncio
from fasta2a.client import A2AClient
question = {"role": "user", "parts": [{"text": "How much?"}], "message_id": "1"}
print(list(asyncio.run(A2AClient(URL).send_message(question)).get("result", {})))
"""
    own, official_1_0, official_0_3 = "pydantic_ai", "adk", "strands"
    urls = {agent: project_of(agent).url for agent in (own, official_1_0, official_0_3)}
    printed = project_of(own).printed_by({agent: program.replace("URL", repr(url)) for agent, url in urls.items()})
    assert printed == {own: "['task']", official_1_0: "[]", official_0_3: "[]"}
