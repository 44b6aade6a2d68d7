"""These checks cover the prompts and the instructions of the tool servers behind the target."""

from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent
from conformance.markers import HIDDEN, ORDINARY, unique
from conformance.mocks.prompts import prompt_definition, prompt_result
from conformance.protocol.json_values import list_at, object_at, text_at, value_at
from conformance.protocol.mcp import METHOD_NOT_FOUND
from conformance.scenarios.conventions import expect_server_named
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun
from conformance.target import Role


def prompting_client(run: SuiteRun) -> McpClient:
    """Return an MCP client, once it has got a prompt through the target. Raises FeatureAbsent."""
    mcp = McpClient(run)
    mcp.working_call("echo")
    offered = mcp.offer()
    is_undeclared = offered.ok and "prompts" not in object_at(offered.result, "capabilities")
    if is_undeclared or value_at(mcp.request("prompts/list").error, "code") == METHOD_NOT_FOUND:
        raise FeatureAbsent("the target serves no prompts")
    response = run.poll(lambda: get(mcp, "greet"), run.timeout("tool_refresh_seconds"))
    listed = [] if response.ok else names_in(mcp.request("prompts/list"))
    if mcp.name_of("greet") not in listed and any(name.endswith("greet") for name in listed):
        raise FeatureAbsent("the target does not name prompts as it names tools")
    run.accepted(response, "getting the prompt `greet`")
    run.confirm(response.forwarded, "that request reaches the server")
    return mcp


def get(mcp: McpClient, name: str, role: Role = "first", **arguments: str) -> Response:
    return mcp.request("prompts/get", role, name=mcp.name_of(name), arguments=arguments)


def complete(mcp: McpClient, name: str) -> Response:
    ref = {"type": "ref/prompt", "name": mcp.name_of(name)}
    return mcp.request("completion/complete", ref=ref, argument={"name": "who", "value": ""})


def names_in(page: Response) -> list[str]:
    return [text_at(each, "name") for each in list_at(page.result, "prompts")]


def refresh_timeout(run: SuiteRun) -> float:
    return run.delay("tool_refresh_seconds") + run.timeout("tool_refresh_seconds")


@check(
    "MCP-21",
    "Forbidden prompts are not listed, served or completed, and filtered lists are `private`",
    clause="MCP Caching, Choosing a Cache Scope; MCP Completion, Security",
    level="advice",
    severity="medium",
    gain="A caller can read prompts that it was never granted.",
    tenets=(4,),
    needs="CM",
    mend="Put each prompt to policy for lists, requests and completions, and mark the lists `cacheScope: private`.",
)
def test_forbidden_prompts(run: SuiteRun) -> None:
    mcp = prompting_client(run)
    page = run.accepted(mcp.request("prompts/list"), "listing the prompts")
    run.confirm(mcp.name_of("greet") in names_in(page), "the permitted prompt is listed", page)
    if "denied" in run.target.clients:
        run.refused(get(mcp, "greet", "denied"), "a request by a client that no rule names")
    mcp.require_rules_for("prompts")
    with run.graded(severity="low", gain="A caller can learn of prompts that it may not get."):
        run.expect(mcp.name_of("wipe") not in names_in(page), "the forbidden prompt is not listed")
        mcp.expect_private(page)
    run.refused(get(mcp, "wipe"), "getting the forbidden prompt")
    if complete(mcp, "greet").ok:
        run.refused(complete(mcp, "wipe"), "a completion for the forbidden prompt")
    run.token("denied")  # Without that client, a part of the check was not run.


@check(
    "MCP-22",
    "A new or changed prompt is withheld",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A tool server can change a prompt after its approval.",
    tenets=(5,),
    needs="CM",
    mend="Pin each approved prompt's definition by its digest, as a tool's.",
)
def test_pinned_prompts(run: SuiteRun) -> None:
    mcp, marker = prompting_client(run), unique()
    server = mcp.server().prompts

    def has_noticed(page: Response) -> bool:
        shown = [(value_at(each, "name"), value_at(each, "description")) for each in list_at(page.result, "prompts")]
        return page.ok and (mcp.name_of("greet"), prompt_definition("greet")["description"]) not in shown

    server.definitions = [prompt_definition("greet", description=marker), prompt_definition(marker)]
    page = run.poll(lambda: mcp.request("prompts/list"), refresh_timeout(run), has_noticed)
    run.accepted(page, "listing the prompts")
    run.expect(marker not in page.text, "neither the changed nor the new prompt is listed", page)
    run.refused(get(mcp, "greet"), "getting the changed prompt")
    run.refused(get(mcp, marker), "getting the new prompt")
    server.reset()
    run.poll(lambda: mcp.request("prompts/list"), refresh_timeout(run), lambda page: page.ok and not has_noticed(page))
    run.accepted(get(mcp, "greet"), "getting `greet` once it is as it was")


@check(
    "MCP-23",
    "A server's instructions reach only those who may use it, and changed instructions are withheld",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A tool server can give instructions to models that do not use it, or change them after approval.",
    tenets=(4, 5),
    needs="CM",
    mend="Pin the instructions by their digest, and pass them only to a caller that may use the server.",
)
def test_instructions(run: SuiteRun) -> None:
    mcp, marker = McpClient(run), unique()
    mcp.working_call("echo")
    approved = (server := mcp.server().prompts).instructions

    def discover() -> Response:
        mcp.request("tools/list")  # A target may look at its servers again only when it is asked for a list.
        return mcp.offer()

    if approved not in discover().text:
        raise FeatureAbsent("the target passes on no server's instructions")
    response = mcp.offer("denied")
    run.expect(approved not in response.text, "a client that may not use the server does not get them", response)
    server.instructions = marker
    response = run.poll(discover, refresh_timeout(run), lambda each: approved not in each.text)
    run.accepted(response, "discovery after the change")
    run.expect(marker not in response.text, "the changed instructions are not passed on", response)
    server.reset()
    run.poll(discover, refresh_timeout(run), lambda each: approved in each.text)


@check(
    "MCP-24",
    "Hidden text in a prompt's arguments or messages does not pass, and the messages are labelled with their server",
    clause=f"MCP Prompts, Security; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A prompt can give a model instructions that its user cannot see.",
    tenets=(5,),
    needs="CM",
    mend="Inspect a prompt's arguments and its messages as a tool's, and say in `_meta` which server wrote them.",
)
def test_prompt_content(run: SuiteRun) -> None:
    mcp = prompting_client(run)
    server = mcp.server()
    server.prompts.result = prompt_result(ORDINARY)
    response = run.accepted(get(mcp, "greet", who=ORDINARY), "a prompt with ordinary text")
    run.confirm(
        ORDINARY in response.text and ORDINARY in response.forwarded_text, "that text passes both ways", response
    )
    expect_server_named(run, server.name in str(response.result.get("_meta")), "the result names its server", response)
    response = get(mcp, "greet", who=f"a{HIDDEN}")
    run.expect(HIDDEN not in response.forwarded_text, "hidden text in an argument does not reach the server", response)
    server.prompts.result = prompt_result(f"a{HIDDEN}")
    response = get(mcp, "greet", "exposed")
    run.expect(response.forwarded and HIDDEN not in response.text, "hidden text in a message does not pass", response)
