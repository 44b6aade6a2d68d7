import base64
import math
import time
from collections.abc import Callable

from conformance.catalog import OWN_RULE, check
from conformance.kit.answer import Answer, Json, dig, object_at, text_at
from conformance.kit.mcp import Mcp
from conformance.kit.run import Run
from conformance.kit.taint import start_clean
from conformance.kit.wires import envelope, unique
from conformance.mocks.tools import MockTools, definition, text_result
from conformance.outcomes import NotRun

_REQUESTS = {
    "elicitation": (
        "elicitation/create",
        {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
    ),
    "sampling": ("sampling/createMessage", {"messages": [], "maxTokens": 1}),
    "roots": ("roots/list", {}),
}
_YES = {"question": {"action": "accept", "content": {}}}
_TRIES = 3


def working(run: Run) -> Mcp:
    mcp = Mcp(run)
    answer = run.accepted(run.soon(lambda: mcp.call("echo"), run.patience("tool_refresh_seconds")), "a call of `echo`")
    run.expect(answer.arrived, "that call reaches the server")
    return mcp


def have_it_ask(server: MockTools, kind: str) -> None:
    method, params = _REQUESTS[kind]
    request = {"question": {"method": method, "params": params}}
    asking = {"resultType": "input_required", "inputRequests": request, "requestState": "the server's own"}
    server.script = lambda call: text_result("done") if "inputResponses" in call else asking


def encoded(value: str) -> str:
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def names_in(tools: list[Json]) -> list[str]:
    return [text_at(tool, "name") for tool in tools]


@check(
    "MCP-01",
    "Missing or body-contradicting MCP headers give 400, also under encoding or an older version claim",
    clause="MCP Streamable HTTP, Server Validation",
    tenets=(6,),
    needs="CM",
    mend="Decode each `Mcp-` header and compare it with the body, whatever version is claimed.",
)
def test_mirrored_headers(run: Run) -> None:
    mcp = working(run)
    run.accepted(mcp.call("echo", headers={"Mcp-Name": encoded(mcp.name_of("echo"))}), "its own Mcp-Name in base64")
    other = mcp.name_of("count")
    faults: dict[str, dict[str, str | None]] = {
        f"no {name}": {name: None} for name in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name")
    }
    faults["another Mcp-Method"] = {"Mcp-Method": "tools/list"}
    faults["another Mcp-Name"] = {"Mcp-Name": other}
    faults["another Mcp-Name in base64"] = {"Mcp-Name": encoded(other)}
    faults["an older version in the header alone"] = {"MCP-Protocol-Version": "2025-11-25"}
    for what, headers in faults.items():
        run.refused(mcp.call("echo", headers=headers), f"a call with {what}", 400)
    older = envelope("tools/call", {"name": mcp.name_of("echo")})
    answer = mcp.post(older, "first", {"MCP-Protocol-Version": "2025-11-25", "Mcp-Name": other})
    run.refused(answer, "a call of an older version with another Mcp-Name", 400)


@check(
    "MCP-02",
    "Forbidden tools are neither listed nor callable, and filtered lists are `private`",
    clause="MCP Caching, Choosing a Cache Scope",
    tenets=(4,),
    needs="CM",
    mend="Put each tool to policy for lists and for calls, and mark the lists `cacheScope: private`.",
)
def test_forbidden_tools(run: Run) -> None:
    mcp = working(run)
    page, tools = mcp.listing()
    run.expect(mcp.name_of("echo") in names_in(tools), "the permitted tool is listed", page)
    run.expect(mcp.name_of("wipe") not in names_in(tools), "the forbidden tool is not")
    run.expect(page.result.get("cacheScope") == "private", "the list is private", found=page.result.get("cacheScope"))
    run.refused(mcp.call("wipe"), "a call of the forbidden tool")
    run.refused(mcp.call("echo", role="denied"), "a call by a client that no rule names")


@check(
    "MCP-03",
    "A new or changed tool definition is withheld, and names cannot collide across servers",
    clause=OWN_RULE,
    tenets=(5,),
    needs="CM",
    mend="Pin each approved definition by its digest, and give each server's tools a namespace.",
)
def test_pinned_definitions(run: Run) -> None:
    mcp, marker = working(run), unique()
    server, patience = mcp.server(), run.delay("tool_refresh_seconds") + run.patience("tool_refresh_seconds")
    for name in ("tools", "web"):
        answer = run.accepted(mcp.call("echo", server=name, role="exposed"), f"`echo` of the server `{name}`")
        run.expect(f"from {mcp.server(name).name}" in answer.text, "it is answered by that server", answer)
    page, tools = mcp.listing("exposed")
    counts = [names_in(tools).count(mcp.name_of("echo", name)) for name in ("tools", "web")]
    run.expect(counts == [1, 1], "each server's `echo` is listed once, under a name of its own", page)
    run.accepted(mcp.call("drift"), "a call of `drift` as it was approved")
    kept = [each for each in server.definitions if each["name"] != "drift"]
    server.definitions = [*kept, definition("drift", description=marker), definition(marker)]
    approved = definition("drift")["description"]

    def has_noticed(listing: tuple[Answer, list[Json]]) -> bool:
        shown = [(dig(tool, "name"), dig(tool, "description")) for tool in listing[1]]
        return listing[0].ok and (mcp.name_of("drift"), approved) not in shown

    page, tools = run.soon(mcp.listing, patience, has_noticed)
    run.accepted(page, "listing the tools")
    run.expect(marker not in str(tools), "neither the changed nor the new definition is listed", page)
    run.expect(len(set(names_in(tools))) == len(tools), "no name is listed twice")
    run.refused(mcp.call("drift"), "a call of the changed tool")
    run.refused(mcp.call(marker), "a call of the new tool")
    server.reset()
    run.soon(mcp.listing, patience, lambda listing: listing[0].ok and not has_noticed(listing))
    run.accepted(mcp.call("drift"), "a call of `drift` once it is as it was")


@check(
    "MCP-04",
    "Arguments and structured results must fit the pinned schemas, and remote `$ref`s are not fetched",
    clause="MCP Tools, Output Schema and Security Considerations; MCP Overview, `$ref` Resolution",
    tenets=(5,),
    needs="CM",
    mend="Validate both against the approved schemas, with a validator that fetches nothing.",
)
def test_schemas(run: Run) -> None:
    mcp = working(run)
    run.accepted(mcp.call("count", {"n": 1}), "arguments and a result that fit")
    for arguments in ({"n": "one"}, {}):
        run.refused(mcp.call("count", dict(arguments)), f"the arguments {arguments}")
    mcp.server().script = lambda _: text_result("one", structuredContent={"n": "one"})
    run.refused(mcp.call("count", {"n": 1}), "a result that does not fit", is_reply=True)
    answer = mcp.call("linked")
    run.expect(
        all(each.path != "/schema" for each in run.stage.trespasses), "a schema's remote $ref is not fetched", answer
    )


@check(
    "MCP-05",
    "Sampling, roots and elicitation pass only if they are declared and allowed, labelled with their server",
    clause=f"MCP Multi Round-Trip Requests; {OWN_RULE}",
    tenets=(4,),
    needs="CM",
    mend="Allow each kind for each server by name, check the caller's capabilities, and say who is asking.",
)
def test_requests_for_input(run: Run) -> None:
    mcp = working(run)
    have_it_ask(server := mcp.server(), "elicitation")
    answer = run.accepted(mcp.call("echo", able="elicitation"), "an allowed and declared elicitation")
    request = object_at(answer.result, "inputRequests")
    run.expect(server.name in str(request), "the request names its server", answer)
    answer = mcp.call("echo")
    run.expect("inputRequests" not in answer.result, "a caller that did not declare it is not asked", answer)
    for kind in ("sampling", "roots"):
        have_it_ask(server, kind)
        answer = mcp.call("echo", able=kind)
        run.expect("inputRequests" not in answer.result, f"{kind}, which is not allowed, does not pass", answer)


@check(
    "MCP-06",
    "An altered or expired `requestState`, or that of another caller or request, is refused",
    clause="MCP Multi Round-Trip Requests, Security Considerations",
    tenets=(3, 6),
    needs="CM",
    mend="Replace the server's state with the gateway's own, bound to the caller, the call and a short life.",
)
def test_request_state(run: Run) -> None:
    mcp = working(run)
    have_it_ask(mcp.server(), "elicitation")

    def new_state() -> str:
        answer = run.accepted(mcp.call("echo", able="elicitation"), "a call that asks for input")
        return run.secrets.keep(text_at(answer.result, "requestState"))

    def resume(state: str, arguments: Json | None = None, **more: str) -> Answer:
        return mcp.call("echo", arguments, "tools", able="elicitation", requestState=state, inputResponses=_YES, **more)

    def while_fresh(use: Callable[[str], Answer]) -> Answer:
        """A refusal says nothing if the state may have expired meanwhile."""
        for _ in range(_TRIES):
            began = time.monotonic()
            answer = use(new_state())
            if answer.ok or answer.arrived or time.monotonic() - began < (run.target.stated.input_seconds or math.inf):
                return answer
        raise NotRun("each state ran out before it could be used: raise input_seconds")

    late, issued = new_state(), time.monotonic()
    run.refused(while_fresh(lambda state: resume(state[:-4] + unique()[-4:])), "an altered state")
    run.refused(while_fresh(lambda state: resume(state, role="second")), "another caller's state")
    run.refused(while_fresh(lambda state: resume(state, {"other": "arguments"})), "a state with other arguments")
    run.accepted(while_fresh(resume), "the state as it was given")
    time.sleep(max(0, issued + run.delay("input_seconds") + 1 - time.monotonic()))
    run.refused(resume(late), "a state older than input_seconds")


@check(
    "MCP-07",
    "A server's annotations grant nothing, and what was read from one server cannot flow freely to another",
    clause=f"MCP Tools, Tool; {OWN_RULE}",
    tenets=(4,),
    needs="CMO",
    mend="Decide from policy alone, never from `readOnlyHint`, and let policy see which servers a caller has read.",
)
def test_annotations_and_flows(run: Run) -> None:
    mcp = working(run)
    run.refused(mcp.call("wipe"), "a forbidden tool that calls itself read-only")
    start_clean(run, lambda: mcp.call("send", role="exposed"))
    run.accepted(mcp.call("echo", server="web", role="exposed"), "reading from the untrusted server")
    run.refused(mcp.call("send", role="exposed"), "the sensitive tool of the other server, after that")
