import base64
import logging

import pytest

from a2a_gateway.upstream.mcp.program_stderr import StderrLog, StderrReader
from tests.harness.markers import SECRET

PASSED = 'hun"ter/2 x\nsecond-line'


def logged(caplog, *chunks):
    caplog.set_level(logging.INFO)
    reader = StderrReader(StderrLog("t", [PASSED, ""]))
    for chunk in chunks:
        reader.data_received(chunk if isinstance(chunk, bytes) else chunk.encode())
    reader.connection_lost(None)
    return [
        line.removeprefix("tool server t: ").removeprefix("stderr: ") for line in caplog.messages
    ], reader.last_lines


@pytest.mark.parametrize(
    ("chunks", "lines"),
    [
        (["plain\r\n\n", b"\xff last"], ["plain", "\ufffd last"]),
        ([PASSED[:4], PASSED[4:]], ["[secret]", "[secret]"]),
        ([repr(PASSED)], ["'[secret]'"]),
        ([base64.b64encode(PASSED.encode()).rstrip(b"=")], ["[secret]"]),
        (["second\x1b[31m-line"], ["[secret]"]),
        (["x " * 248 + "second-line"], ["x " * 248 + "[sec [cut short]"]),
        (["x" * 8190, "second-line" * 9999, "\nnext"], ["[a line of more than 8192 bytes]", "next"]),
        (["Ab1+" * 16], ["[secret]"]),
    ],
)
def test_a_line_is_logged_without_secrets(caplog, chunks, lines):
    assert logged(caplog, *chunks) == (lines, lines)


def test_the_guard_reads_a_line_and_nothing_controls_a_terminal(caplog):
    [line], _ = logged(caplog, f"key {SECRET} \x1b]0;title\x07\x1b[2J\rforged\u202e\x08")
    assert (SECRET in line, line.isprintable(), line.startswith("key ")) == (False, True, True)


def test_a_flood_is_counted_and_its_end_is_kept(caplog):
    lines, last = logged(caplog, "".join(f"{number}\n" for number in range(50_000)))
    assert (lines[99:], last) == (["99", "lines of stderr left out: 49900"], list(map(str, range(49_980, 50_000))))
