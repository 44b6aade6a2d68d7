import pytest

from a2a_gateway.telemetry.trace_context import read_traceparent
from tests.harness.gateway import message
from tests.harness.tools import call_tool

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
VALID = f"00-{TRACE}-{SPAN}-01"


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (VALID, VALID),
        (f" \t{VALID} ", VALID),
        (f"00-{TRACE}-{SPAN}-00", f"00-{TRACE}-{SPAN}-00"),
        (f"00-{TRACE}-{SPAN}-ff", f"00-{TRACE}-{SPAN}-03"),
        (f"cc-{TRACE}-{SPAN}-01", VALID),
        (f"cc-{TRACE}-{SPAN}-01-what-the-future-holds", VALID),
    ],
)
def test_a_valid_traceparent_is_written_anew(given, written):
    assert str(read_traceparent([given])) == written


@pytest.mark.parametrize(
    "values",
    [
        [],
        [""],
        [7],
        [VALID, VALID],
        [f"{VALID},{VALID}"],
        [f"{VALID}-more"],
        [f"{VALID}\n"],
        [VALID.upper()],
        [VALID[:-1]],
        [f"ff-{TRACE}-{SPAN}-01"],
        [f"cc-{TRACE}-{SPAN}-01.more"],
        [f"00-{'0' * 32}-{SPAN}-01"],
        [f"00-{TRACE}-{'0' * 16}-01"],
    ],
)
def test_an_invalid_one_is_dropped(values):
    assert read_traceparent(values) is None


def test_the_agent_and_the_audit_log_get_the_trace_and_nothing_beside_it(gateway, alice, scripted):
    def send(traceparent):
        headers = {"traceparent": traceparent, "tracestate": "a=obey me", "baggage": "b=c"}
        response = alice.rpc("scripted", "SendMessage", {"message": message()}, headers)
        arrived = {name: value for name, value in scripted.headers[-1].items() if name in headers}
        return arrived, gateway.record_of(response).get("trace_id")

    assert send(f"cc-{TRACE}-{SPAN}-f1-obey-me") == ({"traceparent": VALID}, TRACE)
    assert send(f"{VALID}-obey-me") == ({}, None)


def test_a_tool_server_gets_it_in_meta_and_in_the_header(gateway, alice, tool_server):
    tool, other = f"{tool_server.register(gateway)}.echo", f"00-{'1' * 32}-{SPAN}-01"
    call_tool(alice, tool, headers={"traceparent": VALID})
    call_tool(alice, tool, headers={"traceparent": VALID}, _meta={"traceparent": {"not": "text"}})
    meta = {"traceparent": VALID, "tracestate": "a=b", "baggage": "c=d"}
    response = call_tool(alice, tool, headers={"traceparent": other}, _meta=meta)
    assert [headers["traceparent"] for headers in tool_server.headers] == [VALID] * 3
    assert [call["_meta"]["traceparent"] for call in tool_server.calls] == [VALID] * 3
    assert not {"tracestate", "baggage"} & tool_server.calls[-1]["_meta"].keys()
    assert gateway.record_of(response)["trace_id"] == TRACE
