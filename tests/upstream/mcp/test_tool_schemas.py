import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, covered_by, digest_of_all, read_tools
from tests.harness.tools import definition

SERVER = RegisteredToolServer("t", ToolServerEntry.model_construct(url="http://127.0.0.1/"))
TEXT = {"type": "string"}


def tool(name="echo", output=None, **properties):
    listed = definition(name, inputSchema={"type": "object", "properties": properties}, outputSchema=output)
    return read(listed)


def read(listed):
    return read_tools(SERVER, [listed], {}, [], Limits())[listed["name"]]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "integer", "maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"type": "string", "required": True, "nullable": True}, None, 1),
        ({"type": "array", "items": [TEXT, {"type": "integer"}]}, ["a", 1], ["a", "b"]),
        ({"type": "object", "properties": None, "required": None}, {}, 1),
    ],
)
def test_a_schema_of_an_older_draft_is_checked_and_shown_as_declared(schema, good, bad):
    found = tool(a=schema)
    is_valid = found.validators["inputSchema"].validator.is_valid
    assert (is_valid({"a": good}), is_valid({"a": bad}), found.unchecked) == (True, False, ())
    assert found.shown["inputSchema"]["properties"] == {"a": schema}


@pytest.mark.parametrize("schema", [{"type": "str"}, {"pattern": "(?<"}, {"$ref": "#/$defs/Gone"}, "string", None])
def test_an_argument_with_a_broken_schema_is_alone_in_not_being_checked(schema):
    found = tool(a=schema, b=TEXT)
    is_valid = found.validators["inputSchema"].validator.is_valid
    assert (is_valid({"a": 1, "b": ""}), is_valid({"b": 1}), found.unchecked[0]) == (True, False, 'the arguments "a"')


@pytest.mark.parametrize("schema", [{}, {"$schema": "urn:own", "type": "object"}, {"properties": None, "required": 1}])
def test_callers_are_shown_an_input_schema_that_clients_accept(schema):
    shown = read(definition(inputSchema=schema)).shown["inputSchema"]
    assert (shown["type"], shown.keys() & {"properties", "required"}) == ("object", set())


def test_an_invalid_output_schema_is_pinned_and_neither_shown_nor_checked():
    broken, good = tool(output={"$ref": "#/$defs/Gone"}), tool(output={"type": "object"})
    places = [["outputSchema" in each for each in (t.definition, t.shown, t.validators)] for t in (broken, good)]
    assert (places, "its results" in broken.unchecked[0]) == ([[True, False, False], [True] * 3], True)


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        (TEXT | {"x-mcp-header": "Zone"}, None),
        (TEXT | {"x-mcp-header": "region"}, "the same x-mcp-header"),
        ({"properties": {"c": TEXT | {"x-mcp-header": "REGION"}}}, "the same x-mcp-header"),
        (TEXT | {"x-mcp-header": "a b"}, "not a header's name"),
        ({"type": "number", "x-mcp-header": "Zone"}, "no string, integer or boolean"),
        ({"items": TEXT | {"x-mcp-header": "Zone"}}, "`properties` alone"),
        ({"$ref": "other.json"}, "outside itself"),
    ],
)
def test_a_tool_is_refused_where_mcp_asks_for_it(second, problem):
    found = tool(a=TEXT | {"x-mcp-header": "Region"}, b=second).problem
    assert problem in found if problem else found is None


def test_a_first_digest_of_the_tools_with_valid_schemas_approves_those_and_no_other():
    plain, loose = tool("plain"), tool("loose", a={"type": "str"})
    marked = tool("marked", a={"type": "number", "x-mcp-header": "A"})
    stored = "sha256:38e4317018ddb8477de66417c46ede0de45de79f13ef2aeb6b1459e0dcd0844a"
    assert covered_by(stored, [plain, loose, marked]) == [plain]
    assert covered_by(digest_of_all([plain, loose, marked]), [plain, loose, marked]) == [plain, loose]
    assert covered_by(stored, [tool("plain", a=TEXT), loose, marked]) == []
