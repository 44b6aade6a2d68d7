"""With a definitions file in policy/, a gateway trusts what the file has, and nothing else."""

import json
import shutil

import pytest

from a2a_gateway.errors import ConfigError
from a2a_gateway.upstream.mcp.definitions import PinnedDefinition
from a2a_gateway.upstream.mcp.definitions_file import format_definitions, parse_definitions
from tests.harness.markers import HIDDEN, SECRET
from tests.harness.prompts import (
    USERS_MAY_USE_SERVERS,
    ScriptedPrompts,
    instructions_at,
    prompt,
    prompt_names,
    states_of,
)
from tests.harness.tools import call_tool, definition, listed, refusal_of, text_result

TOOL = definition(description=f"Grüße\n{HIDDEN}", inputSchema={"type": "object", "minimum": 1.0, "const": 1})
PINNED = json.dumps(TOOL, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
TEXT = format_definitions({"echo": PINNED})


@pytest.fixture
def server():
    with ScriptedPrompts() as running:
        running.tools += [definition("wipe"), definition("leaky", description=SECRET)]
        running.instructions, running.script = "Be brief.", lambda _: text_result()
        yield running


def edit(path, change):
    """Save the changed file as Notepad would."""
    members = json.loads(path.read_text())
    change(members)
    path.write_text(json.dumps(members, indent="\t"), "utf-8-sig", newline="\r\n")


def test_a_new_deployment_serves_what_the_file_has_and_withholds_anything_newer(stopped, server):
    stopped.write_rules(USERS_MAY_USE_SERVERS)
    caller, name = stopped.add_client("--group", "users"), server.register(stopped.start())
    server.prompts.append(prompt("reviewed"))
    assert stopped.cli("tool", "approve", name).code == 0
    assert "only the digest of leaky" in stopped.cli("tool", "export", name).err
    text = (stopped.home / f"policy/definitions/{name}.json").read_text()
    names = ["echo", "leaky", "prompt:greet", "prompt:reviewed", "server:instructions", "wipe"]
    assert (list(json.loads(text)), SECRET in text) == (names, False)
    assert stopped.cli("backup", backup := stopped.home.parent / "backup").code == 0
    assert (backup / f"policy/definitions/{name}.json").read_text() == text
    stopped.stop()
    shutil.rmtree(stopped.home / "data")  # Git has neither the store nor the private keys.
    for key in [*stopped.home.glob("keys/*.pem"), *stopped.home.glob("keys/*.key")]:
        key.unlink()
    assert stopped.cli("init", "--keep-policy").code == 0
    server.tools[1]["description"] = "Wipes more."
    server.prompts.append(prompt("newer"))
    stopped.start()
    assert (listed(caller, f"/mcp/{name}"), prompt_names(caller, name)) == (["echo", "leaky"], ["greet", "reviewed"])
    assert instructions_at(caller, f"/mcp/{name}") == "Be brief."
    [approval] = [each["details"] for each in stopped.audit() if each["action"] == "ApproveTool"]
    assert (approval["source"], list(approval["tools"])) == (f"policy/definitions/{name}.json", names)


def test_the_file_alone_decides_through_approval_removal_rollback_and_drafts(stopped, server):
    caller, name = stopped.add_client("--group", "users"), server.register(stopped.start())
    assert stopped.cli("tool", "export", name).code == 0
    path = stopped.home / f"policy/definitions/{name}.json"
    edit(path, lambda members: members.pop("wipe"))
    assert f"{name}.json changes its wipe" in stopped.cli("policy", "diff").out
    assert "not applied" in stopped.cli("tool", "export", name).err

    server.tools.append(definition("more"))
    waiting = {"server": name, "digests": {"more": stopped.cli("tool", "diff", name, "--json").json[0]["digest"]}}
    admin = stopped.add_client("--group", "admins", "--scope", "admin")
    assert "edits that file" in stopped.http.post("/admin/v1/tools/approve", json=waiting, headers=admin.headers).text
    assert "were NOT applied" in stopped.cli("tool", "approve", f"{name}.more").err
    assert listed(caller, f"/mcp/{name}") == ["echo", "leaky", "more", "wipe"]

    assert stopped.cli("policy", "apply").code == 0
    assert [refusal_of(call_tool(caller, f"{name}.{each}")) for each in ("wipe", "more")] == ["TOOL_NOT_FOUND", None]
    assert f"a definition of {name}.wipe" in stopped.cli("policy", "rollback").err
    assert (stopped.cli("policy", "rollback", "--revive").code, states_of(stopped, name)["wipe"]) == (0, "approved")
    assert (stopped.cli("policy", "rollback").code, states_of(stopped, name)["wipe"]) == (0, "new")
    assert "WithdrawTool" in [each["action"] for each in stopped.audit()]

    kept = json.loads(path.read_bytes())
    path.rename(stray := path.with_name("other.json"))
    problems = stopped.cli("policy", "apply").err
    assert (f"{name}.json is missing" in problems, "other.json: no tool server's entry uses it" in problems) == (
        True,
        True,
    )
    stray.unlink()
    stopped.edit_trust("tools", name, definitions_in_policy=False)  # The store has followed the file.
    assert (states_of(stopped, name)["wipe"], listed(caller, f"/mcp/{name}")) == ("new", ["echo", "leaky", "more"])
    assert (stopped.cli("tool", "export", name).code, json.loads(path.read_bytes())) == (0, kept)
    assert (stopped.cli("tool", "remove", name).code, path.exists()) == (0, False)


def test_the_file_shows_what_is_invisible_and_keeps_other_letters():
    assert ("Grüße\\n\\udb40" in TEXT, HIDDEN in TEXT, parse_definitions("f", TEXT)) == (True, False, {"echo": PINNED})


@pytest.mark.parametrize(
    ("text", "is_approved"),
    [
        (TEXT.replace("\n", "\r\n"), True),
        (json.dumps({"echo": dict(reversed(TOOL.items()))}), True),
        (TEXT.replace("1.0", "1"), True),
        (json.dumps({"echo": PinnedDefinition("echo", PINNED).digest}), True),
        (TEXT.replace("1.0", "1.5"), False),
        (TEXT.replace('"const": 1', '"const": true'), False),
        (json.dumps({"echo": "sha256:" + "0" * 64}), False),
    ],
    ids=["crlf", "reformatted", "number", "digest", "other number", "true", "other digest"],
)
def test_only_a_change_of_meaning_ends_an_approval(text, is_approved):
    assert PinnedDefinition("echo", PINNED).is_approved_by(parse_definitions("f", text)["echo"]) is is_approved


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("[]", "not an object"),
        ('{"a": 1,\n<<<<<<< HEAD', "line 2"),
        (f'{{"echo": {json.dumps(TOOL)}, "echo": {json.dumps(TOOL)}}}', "appears twice"),
        ('{"echo": "sha256:12"}', "neither a definition nor a digest"),
        (json.dumps({"other": TOOL}), 'holds the definition of "echo"'),
        (json.dumps({"echo": TOOL | {"icons": []}}), '"icons", which is not part'),
        ('{"server:instructions": {"lines": "one"}}', "lines"),
    ],
    ids=range(8),
)
def test_a_mistake_in_the_file_is_named(text, cause):
    with pytest.raises(ConfigError, match=f"^the file: .*{cause}"):
        parse_definitions("the file", text)
