import json
import os

import pytest

from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import Gateway
from tests.harness.tools import ScriptedTools
from tests.telemetry.collector import Collector


class Watched(Gateway):
    """A gateway with JSON logs and spans."""

    strangers_per_minute = 5

    def lines(self, **wanted):
        lines = map(json.loads, self.log.splitlines())
        return [line for line in lines if wanted.items() <= line.items()]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with Collector() as collector, ScriptedAgent() as agent, ScriptedTools() as tools:
        limits = {"anonymous_records_per_minute": Watched.strangers_per_minute}
        otel = {"enabled": True, "endpoint": collector.url}
        with Watched(tmp_path_factory.mktemp("watched"), limits=limits, log={"format": "json"}, otel=otel) as gateway:
            gateway.collector, gateway.agent, gateway.tools = collector, agent, tools
            gateway.write_rules(USERS_MAY_DO_ANYTHING, "users")
            gateway.add_agent(agent, name="scripted")
            tools.register(gateway)
            gateway.user = gateway.add_client("--group", "users", "--rate", "0")
            variables = {"OTEL_BSP_SCHEDULE_DELAY": "20", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue,malformed hunter2"}
            yield gateway.start(env=os.environ | variables | {"NO_PROXY": "127.0.0.1"})
