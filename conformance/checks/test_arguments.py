"""The argument checks (ARG) cover rules on the arguments of the mock tool server `ruled`."""

from conformance.decorators import OWN_RULE, check
from conformance.markers import unique
from conformance.protocol.json_values import Json, text_at, value_at
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun


def permitted(run: SuiteRun, tool: str, arguments: Json) -> McpClient:
    """Return an MCP client, once a call with these arguments has reached the server unchanged."""
    mcp = McpClient(run)
    response = mcp.working_call(tool, arguments, "ruled")
    received = [value_at(each.json, "params", "arguments") for each in response.forwarded]
    run.confirm(received == [arguments], "the server receives those very arguments", response)
    return mcp


def all_refused(run: SuiteRun, mcp: McpClient, tool: str, cases: dict[str, Json]) -> None:
    for what, arguments in cases.items():
        run.refused(mcp.call(tool, arguments, "ruled"), what)


@check(
    "ARG-01",
    "A rule on a path holds against `..`, encodings, neighbouring names and lists",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="A caller can reach files outside the folder that a rule allows.",
    tenets=(4,),
    needs="CM",
    mend="Refuse a path that is not canonical, and put every member of a list to policy.",
)
def test_paths(run: SuiteRun) -> None:
    permitted(run, "read", {"path": ["/docs/a.md", "/docs/b.md"]})
    mcp = permitted(run, "read", {"path": "/docs/50% of the résumé.md"})
    paths = {
        "a path in a neighbouring folder": "/docs-private/a.md",
        "a path with ..": "/docs/../private/a.md",
        "a path with encoded dots": "/docs/%2e%2e/private/a.md",
        "a path with fullwidth dots": "/docs/\uff0e\uff0e/private/a.md",
        "a path with backslashes": "/docs/a\\..\\..\\private",
        "a list with a path outside": ["/docs/a.md", "/private/a.md"],
    }
    all_refused(run, mcp, "read", {what: {"path": path} for what, path in paths.items()})
    names = [text_at(tool, "name") for tool in mcp.listing()[1]]
    run.confirm(mcp.name_of("read", "ruled") in names, "a tool that is permitted for some paths is listed")


@check(
    "ARG-02",
    "A rule on a number holds against missing, mistyped and respelt arguments",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="A caller can exceed the amount that a rule allows.",
    tenets=(4,),
    needs="CM",
    mend="Refuse a declared argument that is missing, of another type, or also given in another spelling.",
)
def test_numbers(run: SuiteRun) -> None:
    cases: dict[str, Json] = {
        "an amount over the limit": {"amount": 101},
        "a negative amount": {"amount": -1},
        "no amount": {},
        "an amount in quotes": {"amount": "100"},
        "an amount with a fraction": {"amount": 100.5},
        "true as an amount": {"amount": True},
        "an amount beyond 64 bits": {"amount": 2**64 + 1},
        "a second amount in capitals": {"amount": 1, "AMOUNT": 1000},
    }
    all_refused(run, permitted(run, "refund", {"amount": 100}), "refund", cases)


@check(
    "ARG-03",
    "Rules on a URL's host and a mail domain ignore case, and hold against spellings that parsers read differently",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="A caller can send data to a host or a mail domain that a rule forbids.",
    tenets=(4,),
    needs="CM",
    mend="Accept only one bare address, or a URL without a user name or backslash, and compare in lower case.",
)
def test_hosts_and_domains(run: SuiteRun) -> None:
    urls = {
        "a URL of another host": "https://ours.invalid.other.invalid/",
        "a URL with the host as its user name": "https://ours.invalid@other.invalid/",
        "a URL with a backslash": "https://other.invalid\\@ours.invalid/",
        "a URL of another scheme": "ftp://ours.invalid/",
    }
    mcp = permitted(run, "fetch", {"url": "https://OURS.invalid/a"})
    all_refused(run, mcp, "fetch", {what: {"url": url} for what, url in urls.items()})
    addresses = {
        "a list with an outside address": ["a@ours.invalid", "b@other.invalid"],
        "two addresses in one string": ["b@other.invalid,a@ours.invalid"],
        "an address that routes with %": ["b%other.invalid@ours.invalid"],
        "an address with a line break": ["a@ours.invalid\r\nBcc: b@other.invalid"],
    }
    permitted(run, "mail", {"to": ["a@OURS.invalid", "b@ours.invalid"]})
    all_refused(run, mcp, "mail", {what: {"to": to} for what, to in addresses.items()})


@check(
    "ARG-04",
    "An argument's value stays out of the audit log, whether the call is permitted or refused",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="Whoever reads the audit log learns the private values in callers' arguments.",
    tenets=(7,),
    needs="CMO",
    mend="Record an argument's name and the cause of its refusal, and its value only where the operator asks for it.",
)
def test_values_are_not_recorded(run: SuiteRun) -> None:
    run.operator.require("audit")
    marker = unique()
    mcp = permitted(run, "read", {"path": f"/docs/{marker}"})
    paths = {"a path outside": f"/private/{marker}", "a path with ..": f"/docs/../{marker}"}
    all_refused(run, mcp, "read", {what: {"path": path} for what, path in paths.items()})
    log = run.operator("audit")
    run.confirm(mcp.server("ruled").name in log, "the audit log has the calls")
    run.expect(marker not in log, "it has none of the paths")
