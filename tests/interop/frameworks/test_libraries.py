"""This package's public modules, in a framework's environment."""

import httpx
import pytest

from tests.harness.gateway import envelope, message
from tests.harness.peers import WIRES, SdkCaller
from tests.interop.frameworks.recipes import PAGE, TITLES, Project
from tests.interop.frameworks.script import answer
from tests.test_manual import block, blocks

PROTECTING = f"{PAGE}#signing-the-card-and-refusing-other-callers"


@pytest.fixture(scope="module", params=["adk", "strands"])
def protected(request, project_of, tmp_path_factory):
    plain = project_of(request.param)
    project = Project(plain.framework, f"protected-{plain.name}", plain.gateway, tmp_path_factory.mktemp("protected"))
    prepare, serve = blocks(PROTECTING, "sh")
    project.run("sh", "-ec", plain.localized(prepare))
    # The plain agent keeps its port, since other tests use it.
    card = project.folder / "card.json"
    card.write_text(card.read_text().replace(f":{plain.port}", f":{project.port}"))
    project.write("protected.py", block(PROTECTING, "python"))
    with project.served(serve):
        yield project


def test_a_protected_agent_has_a_verified_card_and_answers_the_gateway(protected, sales_bot):
    assert protected.added["state"] == "verified"
    client = SdkCaller(sales_bot, protected.name, *WIRES[0])
    second = client.send("Two", contextId=client.send("One")["contextId"])
    assert second["artifacts"][0]["parts"][0]["text"].strip() == answer(["One", "Two"])


def test_a_protected_agent_refuses_a_caller_that_bypasses_the_gateway(protected, sales_bot):
    body = envelope("SendMessage", {"message": message()})
    response = httpx.post(protected.url, json=body, headers=sales_bot.headers, trust_env=False)
    assert (response.status_code, response.json()["error"]["message"]) == (401, "Call this agent through its gateway.")


@pytest.mark.parametrize("framework", TITLES)
def test_the_manuals_guard_example_runs_beside_the_framework(project_of, framework):
    place = "docs/content.md#on-your-own-side"
    printed = project_of(framework).printed_by({"guard": block(place, "python")})
    assert printed["guard"] == blocks(place, "text")[-1].strip()


@pytest.mark.parametrize("framework", ["adk", "langgraph", "pydantic_ai"])
def test_the_readmes_client_runs_beside_the_framework(project_of, sales_bot, framework):
    project = project_of(framework)
    program = project.localized(block("README.md", "python")).replace('"pricing"', repr(project.name))
    printed = project.printed_by({"client": program}, A2A_GATEWAY_CLIENT_SECRET=sales_bot.secret)
    assert printed["client"].splitlines()[-1] == answer(["What does a widget cost?"])
