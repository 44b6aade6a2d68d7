"""Prints what observing one call to an agent costs the event loop: python -m tests.telemetry.cost_per_call"""

import logging
import tempfile
import time
import timeit
from contextlib import closing

from a2a_gateway.audit.records import Record
from a2a_gateway.config.settings import LogSettings, Settings
from a2a_gateway.telemetry.logs import JsonLogFormatter
from a2a_gateway.telemetry.observation import GateObservation
from a2a_gateway.telemetry.otel import OtelTracer
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import read_traceparent
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from tests.telemetry.collector import Collector

DECISION = Record(
    kind="decision", outcome="allow", action="SendMessage", principal="a", principal_uid="b", resource="c"
)
RESULT = Record(kind="result", outcome="ok")


def microseconds(observer):
    def call():
        observation = GateObservation(observer, DECISION.id, read_traceparent([f"00-{'1' * 32}-{'2' * 16}-01"]))
        with observation:
            observation.note(DECISION)
            observation.note_permitted(streams=False)
            with UpstreamObservation(("agent", "pricing"), "SendMessage") as hop:
                hop.note_response()
            observation.note(RESULT)

    return round(min(timeit.repeat(call, number=200, repeat=9, timer=time.thread_time)) / 200 * 1e6)


if __name__ == "__main__":
    with tempfile.TemporaryFile("w") as log, Collector() as collector, closing(OtelTracer(collector.url)) as tracer:
        (handler := logging.StreamHandler(log)).setFormatter(JsonLogFormatter())
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        print("metrics:", microseconds(Telemetry(Settings(), None)), "µs")
        print("with a JSON line:", microseconds(Telemetry(Settings(log=LogSettings(format="json")), None)), "µs")
        print("with two spans:", microseconds(Telemetry(Settings(), tracer)), "µs")
