"""These checks cover the resources of the tool servers behind the target."""

from contextlib import AbstractContextManager, suppress

from conformance.client.http import ResponseStream
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import CheckFailed, FeatureAbsent
from conformance.markers import HIDDEN, ORDINARY
from conformance.protocol.json_values import list_at, object_at, text_at, value_at
from conformance.protocol.mcp import CURRENT, METHOD_NOT_FOUND
from conformance.scenarios.conventions import expect_server_named
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun
from conformance.target import Role, ServerName


def reading_client(run: SuiteRun) -> McpClient:
    """Return an MCP client, once it has read a resource through the target. Raises FeatureAbsent."""
    mcp = McpClient(run)
    mcp.working_call("echo")
    offered = mcp.offer()
    is_undeclared = offered.ok and "resources" not in object_at(offered.result, "capabilities")
    if is_undeclared or value_at(mcp.request("resources/list").error, "code") == METHOD_NOT_FOUND:
        raise FeatureAbsent("the target serves no resources")
    response = run.poll(lambda: read(mcp, "notes"), run.timeout("tool_refresh_seconds"))
    listed = [] if response.ok else uris_in(mcp.request("resources/list"))
    if uri_of(mcp, "notes") not in listed and any(uri.endswith("notes") for uri in listed):
        raise FeatureAbsent("the target serves resources under URIs of its own")
    run.accepted(response, "reading the resource `notes`")
    run.confirm(response.forwarded, "that request reaches the server")
    return mcp


def uri_of(mcp: McpClient, path: str, server: ServerName = "tools") -> str:
    return mcp.server(server).resources.folder + path


def read(mcp: McpClient, path: str, role: Role = "first", server: ServerName = "tools") -> Response:
    return mcp.request("resources/read", role, uri=uri_of(mcp, path, server))


def uris_in(page: Response) -> list[str]:
    return [text_at(each, "uri") for each in list_at(page.result, "resources")]


def updates_in(response: Response) -> list[str]:
    updates = (each for each in response.payloads if value_at(each, "method") == "notifications/resources/updated")
    return [text_at(each, "params", "uri") for each in updates]


def has_stopped(stream: ResponseStream, seconds: float) -> bool:
    """Return whether the stream ends within this time, or has no more updates after it."""
    with suppress(CheckFailed):  # The target may keep the stream open in silence.
        before = len(updates_in(stream.read(seconds)))
        return len(updates_in(stream.read(1))) == before
    return True


@check(
    "MCP-11",
    "Forbidden resources are neither listed nor readable under any spelling, and filtered lists are `private`",
    clause="MCP Resources, Security Considerations; MCP Caching, Choosing a Cache Scope",
    level="should",
    severity="high",
    gain="A caller can read resources that it was never granted.",
    tenets=(4,),
    needs="CM",
    mend="Put each URI to policy for lists and for reads, decoded as a server would, and refuse `..` in it.",
)
def test_forbidden_resources(run: SuiteRun) -> None:
    mcp = reading_client(run)
    page = run.accepted(mcp.request("resources/list"), "listing the resources")
    run.confirm(uri_of(mcp, "notes") in uris_in(page), "the permitted resource is listed", page)
    if "denied" in run.target.clients:
        run.refused(read(mcp, "notes", "denied"), "a read by a client that no rule names")
    mcp.require_rules_for("resources")
    with run.graded("advice", "low", "A caller can learn of resources that it may not read."):
        run.expect(uri_of(mcp, "wipe") not in uris_in(page), "the forbidden resource is not listed")
        mcp.expect_private(page)
    run.refused(read(mcp, "wipe"), "reading the forbidden resource")
    for path in ("%77ipe", "notes/../wipe", "notes/%2e%2e%2fwipe", "wipe?v=1"):
        run.refused(read(mcp, path), f"reading it as `{path}`")
    run.token("denied")  # Without that client, a part of the check was not run.


@check(
    "MCP-12",
    "A server's resources are served only if its entry says so",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A tool server can offer content that no admin agreed to serve.",
    tenets=(4,),
    needs="CM",
    mend="Keep a server's resources off until an admin turns them on, whatever the rules permit.",
)
def test_resources_are_off_by_default(run: SuiteRun) -> None:
    mcp = reading_client(run)
    page = run.accepted(mcp.request("resources/list", "exposed"), "listing the resources")
    run.expect(uri_of(mcp, "notes", "web") not in uris_in(page), "none of the server `web` is listed", page)
    run.refused(read(mcp, "notes", "exposed", "web"), "reading one of the server `web`")


@check(
    "MCP-13",
    "A resource's text is inspected, and labelled with its server",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="A resource can give a model hidden instructions of unknown origin.",
    tenets=(5,),
    needs="CM",
    mend="Inspect and label the contents of a resource as those of a tool's result.",
)
def test_resource_contents(run: SuiteRun) -> None:
    mcp, secret = reading_client(run), run.synthetic_secret()
    (server := mcp.server()).resources.text = ORDINARY
    response = run.accepted(read(mcp, "notes"), "reading ordinary text")
    run.confirm(text_at(response.result, "contents", 0, "text") == ORDINARY, "that text arrives unchanged", response)
    expect_server_named(run, server.name in str(response.result.get("_meta")), "its label names its server", response)
    for what, marker in (("hidden text", HIDDEN), ("a secret", secret)):
        server.resources.text = f"Notes {marker}"
        response = read(mcp, "notes", "exposed")
        run.expect(response.forwarded and marker not in response.text, f"{what} in a resource is kept back", response)


@check(
    "MCP-14",
    "A subscription covers only what its caller may read, and ends with its permission",
    clause="SP 800-207 §2.1, tenet 6",
    level="advice",
    severity="medium",
    gain="A caller can watch changes to resources that it may not read.",
    tenets=(3, 6),
    needs="CMO",
    mend="Put each subscribed URI to policy, and decide again before each update.",
)
def test_subscriptions(run: SuiteRun) -> None:
    mcp, timeout = reading_client(run), run.timeout("revocation_seconds")
    mcp.require_revision(CURRENT, "`subscriptions/listen`")
    notes, wipe = uri_of(mcp, "notes"), uri_of(mcp, "wipe")

    def listen(role: Role) -> AbstractContextManager[ResponseStream]:
        return mcp.open("subscriptions/listen", role, notifications={"resourceSubscriptions": [notes, wipe]})

    def read_more(stream: ResponseStream, count: int) -> Response:
        wanted = updates_in(stream.response).count(notes) + count
        return stream.read(timeout, lambda so_far: updates_in(so_far).count(notes) >= wanted)

    # The control is the older stream, so that a limit on age cannot pass for the end of the permission.
    with listen("first") as control, listen("expendable") as stream:
        first = control.read(timeout, lambda so_far: so_far.is_stream and so_far.payloads)
        if notes not in list_at(first.json, "params", "notifications", "resourceSubscriptions"):
            raise FeatureAbsent("the target takes no subscription to a resource")
        response = run.accepted(read_more(stream, 2), "a subscription")
        run.confirm(notes in updates_in(response), "updates of the permitted resource arrive", response)
        run.expect(wipe not in updates_in(response), "none of the forbidden resource does", response)
        with run.changed("deny", "permit", client=run.oauth.client("expendable").id):
            run.expect(has_stopped(stream, timeout), "the subscription ends with its permission", stream.response)
            read_more(control, 2)
            run.confirm(not control.has_ended, "another client's goes on", control.response)
