import contextlib
import sys
import tomllib
from pathlib import Path

import pytest

from tests.harness.gateway import Gateway, wait_until
from tests.harness.tools import call_tool, refusal_of

PROGRAM = Path(__file__).parent / "untidy_program.py"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("programs"), limits={"message_bytes": 100_000}) as own:
        own.write_rules("permit (principal, action, resource is Tool);")
        for name in ("data", "conf"):
            (own.home / name).with_suffix(".txt").touch()
        command = [sys.executable, PROGRAM, "data.txt", "--config=conf.txt", "x" * 300]
        with contextlib.chdir(own.home):
            assert own.cli("tool", "add", "p", "--ask", "roots", "--no-pin", "data.txt", "--", *command).code == 0
        own.caller = own.add_client()
        yield own.start()
        assert "Traceback" not in own.log


def facts(gateway):
    return call_tool(gateway.caller, "p.do").json()["result"]["structuredContent"]


def test_it_runs_where_it_was_added_with_the_files_that_it_names_pinned(gateway):
    pinned = tomllib.loads((gateway.home / "policy/trust.toml").read_text())["tools"]["p"]["sha256"]
    assert (list(pinned)[1:], facts(gateway)["folder"]) == (
        [str(PROGRAM), str(gateway.home / "conf.txt")],
        str(gateway.home),
    )


@pytest.mark.parametrize("asked", [{"depth": 100}, {"size": 500_000}], ids=str)
def test_a_bad_reply_fails_its_own_call_and_the_program_goes_on(gateway, asked):
    before = facts(gateway)
    assert (refusal_of(call_tool(gateway.caller, "p.do", asked)), facts(gateway)) == ("INVALID_AGENT_RESPONSE", before)


@pytest.mark.parametrize("asked", [{"noise": 200_000}, {"question": 200_000}], ids=str)
def test_what_a_failed_call_goes_on_to_ask_reaches_no_other(gateway, asked):
    failed, later = (call_tool(gateway.caller, "p.do", each, capabilities={"roots": {}}) for each in (asked, {}))
    assert (refusal_of(failed), "structuredContent" in later.json()["result"]) == ("INVALID_AGENT_RESPONSE", True)


def test_a_request_is_not_lost_behind_much_progress(gateway):
    def call(**more):
        return call_tool(gateway.caller, "p.do", {"steps": 500}, capabilities={"roots": {}}, **more).json()["result"]

    assert "structuredContent" in call(requestState=call()["requestState"], inputResponses={"1": {"roots": []}})


def test_it_may_finish_its_work_when_it_is_stopped(gateway):
    before = facts(gateway)
    (gateway.home / "data.txt").write_text("")
    gateway.edit_trust("tools", "p", env={"NEW": "1"})
    assert (wait_until((gateway.home / "data.txt").read_text), facts(gateway)["pid"] != before["pid"]) == (
        "flushed",
        True,
    )


def test_a_mistyped_tool_is_named(gateway):
    assert 'offers no tool "doo"' in gateway.cli("tool", "diff", "p.doo").err
