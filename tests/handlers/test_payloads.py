"""On default settings, a payload arrives whole, or its sender or receiver is told."""

import base64
import json
import zlib

import pytest

from tests.harness.gateway import message, reason_of, result_of
from tests.harness.markers import SECRET, SECRETS, made_up, untagged, withheld
from tests.harness.tools import call_tool, definition, refusal_of, text_result

COMPOSE = "services:\n  app:\n    DATABASE_URL: postgres://postgres:postgres@db:5432/app\n"
MANDATE = {"data": {"mandate": SECRETS["jwt"]}}
IMAGE = "![a](https://other.invalid/p.png?d=42)"


def file_of(content, **fields):
    return {"raw": base64.b64encode(content).decode()} | fields


@pytest.fixture
def user(gateway):
    return gateway.add_client("--group", "users", "--rate", "0")


@pytest.fixture
def name(gateway, own_agent):
    return gateway.add_agent(own_agent)


@pytest.fixture
def replied(user, own_agent, name):
    def parts_of(*parts):
        own_agent.script = lambda _: {"message": message(role="ROLE_AGENT", parts=list(parts))}
        return result_of(user.send(name))["message"]["parts"]

    return parts_of


def test_a_tools_arguments_are_refused_with_the_place_and_the_setting_that_allows_them(gateway, user, tool_server):
    server = tool_server.register(gateway)
    refused = call_tool(user, f"{server}.echo", {"content": COMPOSE})
    [said] = refused.json()["result"]["content"]
    assert (refusal_of(refused), tool_server.calls) == ("CONTENT_BLOCKED", [])
    assert 'secrets found url_password at "/arguments/content", line 3.' in said["text"]
    assert f'allowed_secrets = ["url_password"], or else secrets = "flag", under [tools.{server}.guard]' in said["text"]
    gateway.edit_trust("tools", server, guard={"allowed_secrets": ["url_password"]})
    assert refusal_of(call_tool(user, f"{server}.echo", {"content": COMPOSE})) is None
    assert tool_server.calls[0]["arguments"] == {"content": COMPOSE}
    assert refusal_of(call_tool(user, f"{server}.echo", {"content": SECRET})) == "CONTENT_BLOCKED"


def test_a_signed_mandate_is_refused_until_its_agent_is_allowed_one(gateway, user, own_agent, name, replied):
    refused = user.send(name, parts=[MANDATE])
    assert (reason_of(refused), f"under [agents.{name}.guard]" in refused.text) == ("CONTENT_BLOCKED", True)
    assert untagged(replied(MANDATE)) == [{"text": withheld("data", "secrets", "jwt")}]
    gateway.edit_trust("agents", name, guard={"allowed_secrets": ["jwt"]})
    assert user.send(name, parts=[MANDATE]).is_success
    assert own_agent.calls[-1]["params"]["message"]["parts"] == replied(MANDATE) == [MANDATE]


def test_a_collection_can_be_allowed_what_others_are_not(gateway, user, place):
    value, other = MANDATE["data"], place | {"collection": "others"}
    refused = user.try_skill("records.put", **place, value=value)
    table = f'[collections."default/{place["collection"]}".guard]'
    assert table in refused.json()["error"]["message"]
    with (gateway.home / "policy/trust.toml").open("a") as trust:
        trust.write(f'\n{table}\nallowed_secrets = ["jwt"]\n')
    assert gateway.cli("policy", "apply").code == 0
    mixed = user.try_skill("records.commit", writes=[place | {"value": value}, other | {"value": value}])
    assert 'at "/writes/1/value/mandate"' in mixed.json()["error"]["message"]
    assert reason_of(user.try_skill("records.put", **place | {"key": value["mandate"]}, value=1)) == "CONTENT_BLOCKED"
    user.skill("records.commit", writes=[place | {"value": value}, other | {"value": 1}])
    assert user.skill("records.get", **place)["value"] == value


def test_cleaned_text_cannot_be_saved_back_but_can_be_talked_about(gateway, user, tool_server, name, place):
    echo, tool_server.script = f"{tool_server.register(gateway)}.echo", lambda _: text_result(COMPOSE)
    edited = call_tool(user, echo).json()["result"]["content"][0]["text"].replace("app:", "web:")
    assert "postgres://postgres:[redacted url_password]@db" in untagged(edited)
    gateway.edit_trust("tools", tool_server.name, guard={"secrets": "off"})

    def outcomes(text):
        parts = [
            file_of(text.encode()),
            file_of(text.encode("utf-16")),
            {"text": text, "filename": "a"},
            {"data": [text]},
        ]
        answers = [call_tool(user, echo, {"content": text}), user.try_skill("records.put", **place, value=text)]
        return ["redaction_marker" in each.text for each in (*answers, *(user.send(name, parts=[p]) for p in parts))]

    assert outcomes(edited) == [True] * 6
    assert outcomes(untagged(edited)) == outcomes(untagged(edited).replace("]", f" tag:{'0' * 16}]")) == [False] * 6
    assert user.send(name, f"What does this mean? {edited}").is_success


def test_a_marker_is_known_after_a_restart_and_by_no_other_gateway(stopped, user, name, replied, own_agent, place):
    [foreign] = replied({"text": SECRET})
    stopped.add_agent(own_agent, name="same")
    caller = stopped.add_client("--group", "users")
    stopped.start()
    [own] = result_of(caller.send("same"))["message"]["parts"]
    stopped.kill()
    stopped.start()
    assert reason_of(caller.try_skill("records.put", **place, value=own)) == "CONTENT_BLOCKED"
    assert caller.skill("records.put", **place, value=foreign)["version"] == 1


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_tools_structured_result_and_files_are_whole_or_withheld(gateway, user, tool_server, has_schema):
    tool_server.tools = [definition(outputSchema={"type": "object"}) if has_schema else definition()]
    echo = f"{tool_server.register(gateway)}.echo"

    def result(text):
        resource = {"type": "resource", "resource": {"uri": "file:///compose.yml", "text": text}}
        tool_server.script = lambda _: {"content": [resource], "structuredContent": {"result": text}}
        return untagged(call_tool(user, echo).json()["result"])

    whole, refused = result(IMAGE), result(COMPOSE)
    assert (whole["content"][0]["resource"]["text"], whole["structuredContent"]) == (IMAGE, {"result": IMAGE})
    assert [each["text"] for each in refused["content"][:2]] == [
        withheld(what, "secrets", "url_password") for what in ("file", "structuredContent")
    ]
    assert ("structuredContent" in refused, refused.get("isError", False)) == (False, has_schema)


def test_file_urls_that_pass_do_so_both_ways(gateway, user, own_agent, name, replied):
    gateway.edit_trust("agents", name, guard={"hosts": ["files.corp"], "schemes": ["s3"]})
    urls = [
        f"https://b.s3.example/a?X-Amz-Credential={SECRETS['aws_key']}%2F20260101&X-Amz-Signature={made_up(64)}",
        f"https://files.example/a?signature={SECRETS['jwt']}",
        "HTTPS://Files.Example.:8443/a",
        "https://93.184.215.14/a",
        "http://files.corp/a",
        "s3://bucket/a",
        own_agent.url,
    ]
    parts = [{"url": url} for url in urls]
    assert user.send(name, parts=parts).is_success
    assert own_agent.calls[0]["params"]["message"]["parts"] == replied(*parts) == parts


def test_other_file_urls_are_refused_or_withheld(user, own_agent, name, replied):
    hosts = [
        "10.0.0.1",
        "[::1]",
        "[::ffff:10.0.0.1]",
        "0x7f.2",
        "2130706434",
        "localhost.",
        "db",
        "db.internal",
        "a@b.example",
    ]
    urls = [
        *(f"https://{host}/a" for host in hosts),
        "http://files.example/a",
        "file:///a",
        "s3://b/a",
        "data:,a",
        "a.txt",
    ]
    assert {reason_of(user.send(name, parts=[{"url": url}])) for url in urls} == {"CONTENT_BLOCKED"}
    assert own_agent.calls == []
    assert all(part["text"].startswith("[withheld file link") for part in replied(*({"url": url} for url in urls)))


PDF = b"%PDF-1.7\n4 0 obj\n<< /Filter /FlateDecode >>\nstream\n%s\nendstream\nendobj\n".replace(b"%P", b"%%P")


def test_what_the_guard_finds_in_a_file_is_not_delivered(replied):
    cases = [
        (file_of(b"<script>1</script>", mediaType="text/html"), "media_type", "active_type"),
        (file_of(b"<svg onload='1'/>", filename="Chart.SVG"), "media_type", "active_type"),
        (file_of(f"clé = {SECRET}".encode("latin-1")), "secrets", "github_token"),
        (file_of(PDF % zlib.compress(f"BT ({SECRET}) Tj ET".encode())), "secrets", "github_token"),
        (file_of(f"{SECRET[:9]}\x1b[0m{SECRET[9:]}".encode()), "secrets", "github_token"),
        (file_of(IMAGE.encode(), filename="a.md"), "foreign_images", "markdown_image"),
        (file_of(f"clé {IMAGE}".encode("latin-1"), filename="a.md"), "foreign_images", "markdown_image"),
        ({"text": IMAGE, "filename": "a.txt"}, "foreign_images", "markdown_image"),
        ({"text": IMAGE, "mediaType": "application/json"}, "foreign_images", "markdown_image"),
        (file_of(b"<script>1</script>", mediaType="text/plain, text/html"), "media_type", "active_type"),
        (file_of(b"<script>1</script>", filename="a.mhtml"), "media_type", "active_type"),
    ]
    delivered = [untagged(replied(part)) for part, _, _ in cases]
    assert delivered == [[{"text": withheld("file", check, kind)}] for _, check, kind in cases]


def test_an_image_in_an_agents_prose_or_data_does_not_load(replied):
    assert untagged(replied({"text": IMAGE}, {"data": {"answer": IMAGE}})) == [
        {"text": f"[redacted markdown_image] (image) {IMAGE[1:]}"},
        {"text": withheld("data", "foreign_images", "markdown_image")},
    ]


def test_ordinary_files_pass_both_ways_though_the_card_does_not_declare_them(user, own_agent, name, replied):
    parts = [
        file_of("日本語".encode("iso-2022-jp"), mediaType="text/plain", filename="a"),
        file_of(PDF % zlib.compress(b"BT (Plain words) Tj ET"), mediaType="application/pdf"),
        file_of(f"html = '{IMAGE}'".encode(), mediaType="text/x-python"),
        {"text": json.dumps({"a": "\x1b[0m"}), "mediaType": "application/json"},
    ]
    sources = [{"text": IMAGE, "filename": "README.md"}, file_of(b"alert(1)", mediaType="text/javascript")]
    assert user.send(name, parts=parts + sources).is_success
    assert (own_agent.calls[0]["params"]["message"]["parts"], replied(*parts)) == (parts + sources, parts)


def test_an_active_type_passes_where_the_card_declares_it(gateway, user, own_agent):
    own_agent.publish(defaultOutputModes=["text/html"])
    page = file_of(b"<p>", mediaType="text/html", filename="a.html")
    own_agent.script = lambda _: {"message": message(role="ROLE_AGENT", parts=[page])}
    name = gateway.add_agent(own_agent)
    assert result_of(user.send(name))["message"]["parts"] == [page]
    assert reason_of(user.send(name, parts=[page])) == "CONTENT_BLOCKED"


def test_an_errors_structured_content_that_does_not_fit_is_visibly_withheld(gateway, user, tool_server):
    tool_server.tools = [definition(outputSchema={"type": "object", "required": ["total"]})]
    echo = f"{tool_server.register(gateway)}.echo"

    def result(**fields):
        tool_server.script = lambda _: text_result("failed", isError=True, **fields)
        answer = call_tool(user, echo).json()["result"]
        return answer.get("structuredContent"), [each["text"] for each in answer["content"][1:]]

    notice = "[withheld structuredContent: it does not fit the tool's outputSchema.]"
    assert result(structuredContent={"code": 7}) == (None, [notice])
    assert (result(structuredContent={"total": 7}), result()) == (({"total": 7}, []), (None, []))


def test_a_marker_cannot_come_back_in_the_answer_to_a_tools_question(gateway, user, tool_server):
    ask = {"method": "elicitation/create", "params": {"message": COMPOSE, "requestedSchema": {"type": "object"}}}
    asking = {"resultType": "input_required", "inputRequests": {"q": ask}}
    tool_server.script = lambda params: text_result() if "inputResponses" in params else asking
    echo, elicits = f"{tool_server.register(gateway)}.echo", {"elicitation": {}}
    gateway.edit_trust("tools", tool_server.name, asks=["elicitation"])
    asked = call_tool(user, echo, capabilities=elicits).json()["result"]

    def answer(text):
        answers = {"q": {"action": "accept", "content": {"file": text}}}
        return call_tool(user, echo, capabilities=elicits, requestState=asked["requestState"], inputResponses=answers)

    cleaned = asked["inputRequests"]["q"]["params"]["message"]
    assert ("redaction_marker" in answer(cleaned).text, len(tool_server.calls)) == (True, 1)
    assert (refusal_of(answer(untagged(cleaned))), len(tool_server.calls)) == (None, 2)


def test_a_reply_with_thousands_of_suspect_parts_is_refused_whole(user, own_agent, name, replied):
    assert len(replied(*[{"data": SECRET}] * 100)) == 100
    own_agent.script = lambda _: {"message": message(role="ROLE_AGENT", parts=[{"data": SECRET}] * 5001)}
    assert user.send(name).json()["error"]["data"][0]["metadata"]["kind"] == "too_many_findings"
