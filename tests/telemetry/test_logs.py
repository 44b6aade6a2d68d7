import asyncio
import json
import logging
import sys

import pytest

from a2a_gateway.config.settings import LogSettings, Settings
from a2a_gateway.telemetry.logs import JsonLogFormatter, TextLogFormatter
from a2a_gateway.telemetry.observation import OAuthObservation
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks


def record(text="hello", **fields):
    return logging.makeLogRecord({"msg": text, "levelname": "INFO", "name": "a2a_gateway.test"} | fields)


def observation():
    return OAuthObservation(Telemetry(Settings(), None), "the-id", None)


@pytest.mark.parametrize(
    ("settings", "logs_calls"),
    [({}, False), ({"calls": True}, True), ({"format": "json"}, True), ({"format": "json", "calls": False}, False)],
)
def test_calls_are_logged_by_default_only_in_json(settings, logs_calls):
    assert LogSettings(**settings).logs_calls is logs_calls


def test_an_exception_stays_on_one_line_and_loses_its_text():
    secret = "hunter2"
    try:
        try:
            raise KeyError(secret)
        except KeyError as error:
            raise ValueError(secret) from error
    except ValueError:
        line = JsonLogFormatter().format(record("one\ntwo\u2028\ud800", exc_info=sys.exc_info()))
    assert (line.isascii(), len(line.splitlines()), secret in line) == (True, 1, False)
    logged = json.loads(line)
    assert (logged["message"], logged["exception"]) == ("one\ntwo\u2028\ud800", "ValueError")
    assert "\nKeyError\n" in logged["stack"]


def test_a_call_in_text_is_one_line_and_other_lines_gain_nothing():
    with observation():
        call = TextLogFormatter().format(record("call", facts={"resource": "a\nb"}))
        other = TextLogFormatter().format(record())
    assert call.endswith("Z INFO call decision_id=the-id resource=a\\nb")
    assert other.endswith("Z INFO hello")


def test_background_work_does_not_keep_a_requests_id():
    ids = []

    async def log():
        ids.append(json.loads(JsonLogFormatter().format(record())).get("decision_id"))

    async def request():
        with observation():
            await asyncio.create_task(log())
            (shared := BackgroundRefresher(log, BackgroundTasks())).begin()
            await shared.settle()
            outliving = asyncio.create_task(log())
        await outliving

    asyncio.run(request())
    assert ids == ["the-id", None, None]
