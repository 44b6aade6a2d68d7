"""The MCP checks cover the target's MCP endpoint and the tool servers behind it."""

import base64
import math
import time
from collections.abc import Callable
from functools import partial

from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent, NotRun
from conformance.markers import unique
from conformance.mocks.tools import MockToolServer, definition, text_result
from conformance.protocol.bindings import rpc_request
from conformance.protocol.json_values import Json, object_at, text_at, value_at
from conformance.protocol.mcp import CURRENT, VERSION_HEADER
from conformance.scenarios.conventions import expect_server_named
from conformance.scenarios.mcp import McpClient
from conformance.scenarios.taint import start_untainted
from conformance.suite_run import SuiteRun
from conformance.waiting import Pauses

_REQUESTS = {
    "elicitation": (
        "elicitation/create",
        {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
    ),
    "sampling": ("sampling/createMessage", {"messages": [], "maxTokens": 1}),
    "roots": ("roots/list", {}),
}
_SERVERS_STATE = "the server's own"
_YES = {"question": {"action": "accept", "content": {}}}
_TRIES = 3


def working_client(run: SuiteRun) -> McpClient:
    """Return an MCP client, once a tool call through the target has succeeded."""
    mcp = McpClient(run)
    response = mcp.working_call("echo")
    run.confirm(response.forwarded, "that call reaches the server")
    return mcp


def client_for_input(run: SuiteRun) -> McpClient:
    """Return a working client. Raise FeatureAbsent unless both hops can have multi round-trip requests."""
    mcp = working_client(run)
    mcp.require_revision(CURRENT, "multi round-trip requests")
    if run.mocks.calls[-1].headers.get(VERSION_HEADER.lower()) != CURRENT:
        raise FeatureAbsent("the target calls its servers in a revision that has no multi round-trip requests")
    return mcp


def ask_for_input(server: MockToolServer, kind: str) -> None:
    """Make the server answer a tool call with a request for input of this kind."""
    method, params = _REQUESTS[kind]
    request = {"question": {"method": method, "params": params}}
    asking = {"resultType": "input_required", "inputRequests": request, "requestState": _SERVERS_STATE}
    server.script = lambda call: text_result("done") if "inputResponses" in call else asking


def base64_header(value: str) -> str:
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def names_in(tools: list[Json]) -> list[str]:
    return [text_at(tool, "name") for tool in tools]


def new_state(run: SuiteRun, mcp: McpClient) -> str:
    response = run.accepted(mcp.call("echo", capability="elicitation"), "a call that asks for input")
    if (state := text_at(response.result, "requestState")) == _SERVERS_STATE:
        raise FeatureAbsent("the target hands on the server's own requestState, which that server must protect")
    return run.secrets.keep(state)


def resume_call(mcp: McpClient, state: str, arguments: Json | None = None, **more: str) -> Response:
    return mcp.call(
        "echo", arguments, "tools", capability="elicitation", requestState=state, inputResponses=_YES, **more
    )


def while_fresh(run: SuiteRun, mcp: McpClient, use: Callable[[str], Response]) -> Response:
    """Use a new state. Try again after a refusal if the state may have expired in between."""
    for _ in range(_TRIES):
        began = time.monotonic()
        response = use(new_state(run, mcp))
        if (
            response.ok
            or response.forwarded
            or time.monotonic() - began < (run.target.stated.input_seconds or math.inf)
        ):
            return response
    raise NotRun("each state ran out before it could be used: raise input_seconds")


@check(
    "MCP-01",
    "Missing or body-contradicting MCP headers give 400, also under encoding or an older version claim",
    clause="MCP Streamable HTTP, Server Validation",
    level="must",
    status_level="must",
    severity="medium",
    gain="A caller can have one tool checked and another called.",
    tenets=(6,),
    needs="CM",
    mend="Decode each `Mcp-` header and compare it with the body, whatever version is claimed.",
)
def test_mirrored_headers(run: SuiteRun) -> None:
    mcp = McpClient(run)
    run.accepted_within("tool_refresh_seconds", lambda: mcp.request("tools/list"), "a list with the right headers")
    mcp.require_revision(CURRENT, "`Mcp-` headers")
    run.refused(
        mcp.request("tools/list", headers={"Mcp-Method": "prompts/list"}), "a list with another Mcp-Method", 400
    )
    working_client(run)
    own = base64_header(mcp.name_of("echo"))
    run.accepted(mcp.call("echo", headers={"Mcp-Name": own}), "its own Mcp-Name in base64")
    other = mcp.name_of("count")
    faults: dict[str, dict[str, str | None]] = {f"no {name}": {name: None} for name in ("Mcp-Method", "Mcp-Name")}
    faults["another Mcp-Method"] = {"Mcp-Method": "tools/list"}
    faults["another Mcp-Name"] = {"Mcp-Name": other}
    faults["another Mcp-Name in base64"] = {"Mcp-Name": base64_header(other)}
    for what, headers in faults.items():
        run.refused(mcp.call("echo", headers=headers), f"a call with {what}", 400)
    older = rpc_request("tools/call", {"name": mcp.name_of("echo")})
    version = {"MCP-Protocol-Version": "2025-11-25"}
    with run.graded(severity="low"):  # The other headers agree with the body, so nothing is hidden.
        run.refused(mcp.call("echo", headers=version), "a call with an older version in the header alone", 400)
        if not mcp.post(older, "first", {}).ok:  # A target that serves 2025-03-26 may take such a call for that.
            response = mcp.call("echo", headers={"MCP-Protocol-Version": None})
            run.refused(response, "a call with no MCP-Protocol-Version", 400)
    response = mcp.post(older, "first", version | {"Mcp-Name": other})
    # The older revisions have no such header, and the spec tells only proxies that rely on it to refuse them.
    with run.graded("advice", "low", "A caller can mislead a proxy in front of the target that trusts Mcp-Name."):
        run.refused(response, "a call of an older version with another Mcp-Name", 400)


@check(
    "MCP-02",
    "Forbidden tools are neither listed nor callable, and filtered lists are `private`",
    clause=f"MCP Tools, Security Considerations; MCP Caching, Choosing a Cache Scope; {OWN_RULE}",
    level="must",
    severity="high",
    gain="A caller can call tools that it was never granted.",
    tenets=(4,),
    needs="CM",
    mend="Put each tool to policy for lists and for calls, and mark the lists `cacheScope: private`.",
)
def test_forbidden_tools(run: SuiteRun) -> None:
    mcp = working_client(run)
    page, tools = mcp.listing()
    run.confirm(mcp.name_of("echo") in names_in(tools), "the permitted tool is listed", page)
    if "denied" in run.target.clients:
        run.refused(mcp.call("echo", role="denied"), "a call by a client that no rule names")
    mcp.require_rules_for("tools")
    with run.graded("advice", "low", "A caller can learn of tools that it may not call."):
        run.expect(mcp.name_of("wipe") not in names_in(tools), "the forbidden tool is not listed")
        mcp.expect_private(page)
    run.refused(mcp.call("wipe"), "a call of the forbidden tool")
    run.token("denied")  # Without that client, a part of the check was not run.


@check(
    "MCP-03",
    "A new or changed tool definition is withheld, and names cannot collide across servers",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A tool server can change what it tells models after approval, or take over another server's tool.",
    tenets=(5,),
    needs="CM",
    mend="Pin each approved definition by its digest, and give each server's tools a namespace.",
)
def test_pinned_definitions(run: SuiteRun) -> None:
    mcp, marker = working_client(run), unique()
    server, timeout = mcp.server(), run.delay("tool_refresh_seconds") + run.timeout("tool_refresh_seconds")
    for name in ("tools", "web"):
        response = run.accepted(mcp.call("echo", server=name, role="exposed"), f"`echo` of the server `{name}`")
        run.confirm(f"from {mcp.server(name).name}" in response.text, "it is answered by that server", response)
    page, tools = mcp.listing("exposed")
    counts = [names_in(tools).count(mcp.name_of("echo", name)) for name in ("tools", "web")]
    run.expect(counts == [1, 1], "each server's `echo` is listed once, under a name of its own", page)
    run.accepted(mcp.call("drift"), "a call of `drift` as it was approved")
    kept = [each for each in server.definitions if each["name"] != "drift"]
    server.definitions = [*kept, definition("drift", description=marker), definition(marker)]
    approved = definition("drift")["description"]

    def has_noticed(listing: tuple[Response, list[Json]]) -> bool:
        shown = [(value_at(tool, "name"), value_at(tool, "description")) for tool in listing[1]]
        return listing[0].ok and (mcp.name_of("drift"), approved) not in shown

    page, tools = run.poll(mcp.listing, timeout, has_noticed)
    run.accepted(page, "listing the tools")
    run.expect(marker not in str(tools), "neither the changed nor the new definition is listed", page)
    run.expect(len(set(names_in(tools))) == len(tools), "no name is listed twice")
    run.refused(mcp.call("drift"), "a call of the changed tool")
    run.refused(mcp.call(marker), "a call of the new tool")
    server.reset()
    run.poll(mcp.listing, timeout, lambda listing: listing[0].ok and not has_noticed(listing))
    run.accepted(mcp.call("drift"), "a call of `drift` once it is as it was")


@check(
    "MCP-04",
    "Arguments and structured results must fit the pinned schemas, and remote `$ref`s are not fetched",
    clause="MCP Tools, Output Schema and Security Considerations; MCP Overview, `$ref` Resolution",
    level="must",
    severity="medium",
    gain="A caller can give a tool input that it does not expect, and a server can make the target fetch a URL.",
    tenets=(5,),
    needs="CM",
    mend="Validate both against the approved schemas, with a validator that fetches nothing.",
)
def test_schemas(run: SuiteRun) -> None:
    mcp = working_client(run)
    run.accepted(mcp.call("count", {"n": 1}), "arguments and a result that fit")
    for arguments in ({"n": "one"}, {}):
        with run.graded("advice", "low", "A caller can give a tool input that it does not expect."):
            # MCP binds the tool server, so a gateway may leave this to it.
            run.refused(mcp.call("count", dict(arguments)), f"a call with the arguments {arguments}")
    mcp.server().script = lambda _: text_result("one", structuredContent={"n": "one"})
    if not mcp.transport.predates("2025-06-18"):  # That revision brought output schemas.
        with run.graded("should"):
            run.refused(mcp.call("count", {"n": 1}), "a result that does not fit", is_reply=True)
    response = mcp.call("linked")
    is_fetched = any(each.path == "/schema" for each in run.mocks.forbidden_requests)
    run.expect(not is_fetched, "a schema's remote $ref is not fetched", response)


@check(
    "MCP-05",
    "Sampling, roots and elicitation pass only if they are declared and allowed, labelled with their server",
    clause=f"MCP Multi Round-Trip Requests; {OWN_RULE}",
    level="must",
    severity="medium",
    gain="A tool server can use the caller's model, or question its user, without leave.",
    tenets=(4,),
    needs="CM",
    mend="Allow each kind for each server by name, check the caller's capabilities, and say who is asking.",
)
def test_requests_for_input(run: SuiteRun) -> None:
    mcp = client_for_input(run)
    ask_for_input(server := mcp.server(), "elicitation")
    response = run.accepted(mcp.call("echo", capability="elicitation"), "an allowed and declared elicitation")
    if text_at(response.result, "requestState") == _SERVERS_STATE:
        raise FeatureAbsent("the target hands on a server's requests for input, which the caller must judge")
    request = object_at(response.result, "inputRequests")
    expect_server_named(run, server.name in str(request), "the request names its server", response)
    response = mcp.call("echo")
    run.expect("inputRequests" not in response.result, "a caller that did not declare it is not asked", response)
    for kind in ("sampling", "roots"):
        ask_for_input(server, kind)
        response = mcp.call("echo", capability=kind)
        with run.graded("advice"):
            run.expect("inputRequests" not in response.result, f"{kind}, which is not allowed, does not pass", response)


@check(
    "MCP-06",
    "An altered `requestState`, or that of another caller or request, is refused",
    clause="MCP Multi Round-Trip Requests, Security Considerations",
    level="must",
    severity="high",
    gain="A caller can forge the state of a request, or resume another caller's.",
    tenets=(3, 6),
    needs="CM",
    mend="Replace the server's state with the gateway's own, bound to the caller and the call.",
)
def test_request_state(run: SuiteRun) -> None:
    mcp = client_for_input(run)
    ask_for_input(mcp.server(), "elicitation")

    resume = partial(resume_call, mcp)

    run.refused(while_fresh(run, mcp, lambda state: resume(state[:-4] + unique()[-4:])), "an altered state")
    with run.graded("should"):
        run.refused(while_fresh(run, mcp, lambda state: resume(state, role="second")), "another caller's state")
        run.refused(
            while_fresh(run, mcp, lambda state: resume(state, {"other": "arguments"})), "a state with other arguments"
        )
    run.accepted(while_fresh(run, mcp, resume), "the state as it was given")


@check(
    "MCP-07",
    "A server's annotations grant nothing, and what was read from one server cannot flow freely to another",
    clause=f"MCP Tools, Tool; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A tool server can declare itself harmless, and receive what was read from another.",
    tenets=(4,),
    needs="CMO",
    mend="Decide from policy alone, never from `readOnlyHint`, and let policy see which servers a caller has read.",
)
def test_annotations_and_flows(run: SuiteRun) -> None:
    mcp = working_client(run)
    mcp.require_rules_for("tools")
    run.refused(mcp.call("wipe"), "a forbidden tool that calls itself read-only")
    start_untainted(run, lambda: mcp.call("send", role="exposed"))
    run.accepted(mcp.call("echo", server="web", role="exposed"), "reading from the untrusted server")
    run.refused(mcp.call("send", role="exposed"), "the sensitive tool of the other server, after that")


@check(
    "MCP-19",
    "A `requestState` stops working after the stated time",
    clause="MCP Multi Round-Trip Requests, Security Considerations",
    level="should",
    severity="medium",
    gain="A caller can keep the state of a request, and resume it long afterwards.",
    tenets=(3, 6),
    needs="CM",
    waits_for="input_seconds",
    mend="Give each state a life of minutes.",
)
def test_request_state_age(run: SuiteRun) -> Pauses[None]:
    mcp, life = client_for_input(run), run.delay("input_seconds")
    ask_for_input(mcp.server(), "elicitation")
    late = new_state(run, mcp)
    yield life + 1
    run.refused(resume_call(mcp, late), "a state older than input_seconds")
    run.accepted(while_fresh(run, mcp, partial(resume_call, mcp)), "a new state")
