"""The official client gets prompts, instructions and completions from official servers, in every pair of revisions."""

import asyncio
import contextlib
import shutil
import sys

import pytest
from mcp import Client, MCPError
from mcp.client.oauth import ClientCredentialsAuth
from mcp.types import ElicitResult, PromptReference, ResourceTemplateReference

from a2a_gateway.demo.agents import serving
from tests.handlers.mcp import sdk_server
from tests.handlers.mcp_prompts import sdk_prompts
from tests.harness.prompts import prompt_result
from tests.harness.tools import LABEL

SERVERS = ["reviews", "reviews-legacy", "reviews-stdio"]


@pytest.fixture(scope="module")
def servers(gateway, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        for name in SERVERS[:2]:
            app = sdk_prompts.build([sdk_server.without_discovery] * ("legacy" in name)).streamable_http_app()
            url = stack.enter_context(serving(lambda _, app=app: app, with_lifespan=True))
            gateway.cli("tool", "add", name, f"{url}mcp", "--json").json  # noqa: B018
        program = [sys.executable, shutil.copy(sdk_prompts.__file__, tmp_path_factory.mktemp("reviews"))]
        gateway.cli("tool", "add", SERVERS[2], "--shared", "--json", "--", *program).json  # noqa: B018
        yield
        gateway.cli("tool", "remove", SERVERS[2])


def connected(caller, path, mode, **options):
    issuer = caller.gateway.url
    auth = ClientCredentialsAuth(
        issuer + path, issuer=issuer, client_id=caller.name, client_secret=caller.secret, scopes=[]
    )
    return Client(issuer + path, auth=auth, mode=mode, **options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("name", SERVERS)
def test_the_client_uses_a_server_that_has_no_tools(servers, alice, name, mode):
    async def run():
        async with connected(alice, f"/mcp/{name}", mode) as client:
            [listed] = (await client.list_prompts()).prompts
            assert (listed.name, listed.arguments[0].required) == ("review", True)
            got = await client.get_prompt("review", {"language": "Go"})
            assert (got.messages[0].content.text, got.meta[LABEL]["source"]) == (
                "Review this Go.",
                f'Prompt::"{name}.review"',
            )
            for ref in (PromptReference(name="review"), ResourceTemplateReference(uri="guides://{language}")):
                assert (await client.complete(ref, {"name": "language", "value": "p"})).completion.values == [
                    "python",
                    "perl",
                ]
            with pytest.raises(MCPError) as refused:
                await client.get_prompt("none")
            assert (refused.value.code, len((await client.list_prompts()).prompts)) == (-32602, 1)
        async with connected(alice, f"/mcp/{name}", mode) as client:
            assert (client.instructions, bool(client.server_capabilities.completions)) == (
                sdk_prompts.INSTRUCTIONS,
                True,
            )

    asyncio.run(run())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_prompt_can_ask_the_client_for_input(gateway, alice, server, mode):
    question = {
        "method": "elicitation/create",
        "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}},
    }
    asking = {"resultType": "input_required", "inputRequests": {"q": question}}
    server.script = lambda call: (
        prompt_result(call["inputResponses"]["q"]["content"]["who"]) if "inputResponses" in call else asking
    )
    name = server.register(gateway, "--ask", "elicitation")

    async def answer(_, params):
        return ElicitResult(action="accept", content={"who": params.message})

    async def run():
        async with connected(alice, "/mcp", mode, elicitation_callback=answer) as client:
            return await client.get_prompt(f"{name}__greet")

    assert asyncio.run(run()).messages[0].content.text == f"[{name}.greet] Who?"
