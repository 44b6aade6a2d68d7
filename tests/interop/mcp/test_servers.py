"""What each SDK sees of each server at /mcp/SERVER, against what it sees directly."""

import pytest

LISTS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "resourceTemplates": "resources/templates/list",
}
DOCUMENT = "demo://resource/static/document/features.md"


def call(tool, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments}


def complete(ref, name, value):
    return "completion/complete", {"ref": ref, "argument": {"name": name, "value": value}}


EVERYTHING = [
    call("echo", message="héllo"),
    call("get-sum", a=2, b=0.5),
    call("get-tiny-image"),
    call("get-annotated-message", messageType="error", includeImage=True),
    call("get-structured-content", location="Chicago"),
    call("get-resource-links", count=2),
    ("resources/read", {"uri": DOCUMENT}),
    ("prompts/get", {"name": "simple-prompt"}),
    ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Lyon"}}),
    complete({"type": "ref/prompt", "name": "completable-prompt"}, "department", "E"),
    complete({"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}, "resourceId", "7"),
]


def requests_to(server, files):
    """Requests whose answers do not vary from one call to the next."""
    return {
        "filesystem": [
            call("read_text_file", path=files / "docs/guide.txt"),
            call("directory_tree", path=files / "docs"),
            call("read_text_file", path=files / "docs/missing.txt"),
        ],
        "git": [call("git_status", repo_path=files), call("git_show", repo_path=files, revision="HEAD")],
        "time": [
            call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
            call("convert_time", source_timezone="UTC", time="noon", target_timezone="Asia/Tokyo"),
        ],
        "library": [
            call("find", title="emma"),
            call("find", title="ulysses"),
            ("resources/read", {"uri": "library://hours"}),
            ("resources/read", {"uri": "library://books/dune"}),
            ("prompts/get", {"name": "review", "arguments": {"title": "dune"}}),
            complete({"type": "ref/prompt", "name": "review"}, "title", "d"),
        ],
    }.get(server, EVERYTHING)


def comparable(value):
    """Without `_meta`, where the gateway puts its label, and without what differs by revision or is a default.

    `execution` is left out too, since the gateway itself runs a tool as a task if its server requires that.
    """
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    left_out = {"_meta", "resultType", "ttlMs", "cacheScope", "execution"}
    kept = {name: member for name, member in value.items() if name not in left_out}
    return {name: comparable(member) for name, member in kept.items() if (name, member) != ("isError", False)}


def view(sdk, server, files):
    lists = LISTS if server.startswith(("everything", "library")) else {"tools": "tools/list"}
    seen = {member: {each["name"]: each for each in sdk.listed(method, member)} for member, method in lists.items()}
    seen["results"] = [sdk.request(method, **params) for method, params in requests_to(server, files)]
    return comparable(seen)


@pytest.mark.parametrize(
    "server", ["everything", "everything-http", "everything-sse", "filesystem", "git", "time", "library"]
)
def test_a_server_looks_the_same_through_the_gateway(sdk, gateway, staff, servers, files, server):
    with sdk.connected(servers[server]) as own_greeting:
        direct = view(sdk, server, files)
    with sdk.connected(f"{gateway.url}/mcp/{server}", staff) as greeting:
        through = view(sdk, server, files)

    assert direct["tools"]
    assert not direct["results"][0].get("isError")
    assert greeting["revision"] == sdk.revision
    assert (own_greeting["instructions"] or "").strip() in greeting["instructions"]
    if server == "everything":
        del direct["tools"]["get-env"]  # A rule forbids it.
    for part in direct:
        assert through[part] == direct[part]
